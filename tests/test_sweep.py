"""Studies, run here and through a stand-in for SLURM."""

import dataclasses
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.helpers import ROOT
from tokwm_jax.cli import sweep
from tokwm_jax.cli.main import main
from tokwm_jax.core.errors import InputError
from tokwm_jax.runs import slurm, study, workdir
from tokwm_jax.runs.config import resolve
from tokwm_jax.runs.studies import STUDIES

ODD = "it's $(touch x) `y` 50%"


def write_study(tmp_path, arms, **rest):
    content = {"config": "smoke", "seeds": [0, 1], "overrides": {"games": "probe:catch"}, "arms": arms} | rest
    (tmp_path / "study.py").write_text(f"def get_study():\n    return {content!r}\n")
    return ["sweep", str(tmp_path / "study.py"), f"--workdir={tmp_path / 'out'}"]


def states(command, capsys):
    capsys.readouterr()
    assert main([*command, "--status", "--json"]) == 0
    return json.loads(capsys.readouterr().out)["jobs"]


def settings_read_by(job):
    job.prepare()
    (source,) = (word.removeprefix("--config=") for word in job.command if word.startswith("--config"))
    return resolve(source)


def test_an_edited_config_file_cannot_give_an_arms_seeds_different_settings(tmp_path):
    def load(steps, seed):
        (tmp_path / "mine.py").write_text(f"def get_config():\n    return {{'steps_per_game': {steps}}}\n")
        return study.load(tmp_path / "study.py", tmp_path / "out", {}, [], [seed])[-1]

    write_study(tmp_path, {"a": {}}, config="mine.py")
    first = load(64, 0)
    load(6400, 1)
    assert settings_read_by(first).steps_per_game == 64
    workdir.claim(first.folder, dataclasses.asdict(first.config))
    with pytest.raises(InputError, match="steps_per_game is 64 there and 6400 here"):
        load(6400, 1)


def test_each_seed_has_its_own_pretraining_which_its_arms_share(tmp_path):
    write_study(tmp_path, {"a": {}, "b": {"adapt.mode": "heads"}})
    zero, one, *runs = study.load(tmp_path / "study.py", tmp_path / "out", {}, [], [])
    assert (zero.config.seed, one.config.seed) == (0, 1) and [job.needs for job in runs] == [
        zero,
        zero,
        one,
        one,
    ]


@pytest.mark.parametrize("source", ["gpu", "mine.py"])
def test_a_study_that_release_0_2_0_began_keeps_its_preset_and_its_shared_pretraining(source, tmp_path):
    (tmp_path / "mine.py").write_text("import tokwm_jax\nget_config = lambda: tokwm_jax.get_config('gpu')\n")
    write_study(tmp_path, {"a": {}}, config=source, overrides={})
    stored = json.loads((ROOT / "tests" / "stored" / "gpu_0_2_0.json").read_text())
    (tmp_path / "out" / "a" / "seed0").mkdir(parents=True)
    (tmp_path / "out" / "a" / "seed0" / "config.json").write_text(json.dumps(stored["config"]))
    pretraining, old, new = study.load(tmp_path / "study.py", tmp_path / "out", {}, [], [])
    assert new.needs == pretraining and new.config == dataclasses.replace(old.config, seed=1)
    assert not new.config.model.relative_bias and resolve("gpu").model.relative_bias


def test_an_arm_of_ours_that_an_earlier_release_began_goes_on_after_the_study_has_lost_it(tmp_path):
    stored = json.loads((ROOT / "tests" / "stored" / "gpu_0_2_0.json").read_text())
    (tmp_path / "retired" / "seed0").mkdir(parents=True)
    (tmp_path / "retired" / "seed0" / "config.json").write_text(json.dumps(stored["config"]))
    job = study.load(Path("minatar"), tmp_path, {}, ["retired"], [1])[-1]
    assert job.name == "retired/seed1" and list(job.config.games) == stored["config"]["games"]


def test_a_grid_crosses_the_arms_with_its_values(tmp_path):
    write_study(
        tmp_path, {"a": {}, "b": {"adapt.mode": "heads"}}, grid={"adapt": {"rank": [2, 4]}, "cycles": [3]}
    )
    _, *runs = study.load(tmp_path / "study.py", tmp_path / "out", {}, [], [0])
    assert {job.name: (job.config.adapt.mode, job.config.adapt.rank, job.config.cycles) for job in runs} == {
        "a,adapt.rank=2,cycles=3/seed0": ("lora", 2, 3),
        "a,adapt.rank=4,cycles=3/seed0": ("lora", 4, 3),
        "b,adapt.rank=2,cycles=3/seed0": ("heads", 2, 3),
        "b,adapt.rank=4,cycles=3/seed0": ("heads", 4, 3),
    }
    content = {"config": "smoke", "grid": {"games": [["Hero", "Krull"], "ALE/Pong-v5"]}}
    (tmp_path / "study.py").write_text(f"def get_study():\n    return {content!r}\n")
    runs = study.load(tmp_path / "study.py", tmp_path / "out", {}, [], [])[2:]
    assert [job.name for job in runs] == ["games=Hero+Krull/seed0", "games=ALE_Pong-v5/seed0"]


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ([2, 4], "grid must be a dict"),
        ({"adapt.rank": 2}, "adapt.rank must be a list of values, got 2"),
        ({"adapt.rank": [2, 2]}, "gives a,adapt.rank=2 twice"),
        ({"adapt.rnk": [2]}, "did you mean 'adapt.rank'"),
        ({"cycles": [2]}, "the arm 'a' sets cycles, and so does the grid"),
        ({"adapt.rank": list(range(40)), "adapt.batch": list(range(40))}, "at most 1,000 arms"),
    ],
)
def test_a_faulty_grid_is_refused(grid, message, tmp_path, capsys):
    assert (
        main(write_study(tmp_path, {"a": {"cycles": 1}}, grid=grid)) == 2
        and message in capsys.readouterr().err
    )


def test_an_arm_with_a_comma_in_its_name_can_be_chosen(tmp_path, capsys):
    command = write_study(
        tmp_path, {name: {"agent": "random"} for name in ("a", "a, b", "b", "c")}, seeds=[0]
    )
    assert list(states([*command, "--arms", "c,a, b"], capsys)) == ["c/seed0", "a, b/seed0"]
    assert list(states([*command, "--arms", "a", "--arms", "b"], capsys)) == ["a/seed0", "b/seed0"]


@pytest.mark.parametrize("listed, shares", [(None, ["0,2", "1"]), ("5,7", ["5", "7"]), ("", ["", ""])])
def test_jobs_divide_the_gpus_whether_or_not_they_are_listed(listed, shares, tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\nprintf '0\\n1\\n2\\n'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed or "")
    if listed is None:
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    for slot, share in enumerate(shares):
        job = study.Job("", tmp_path / str(slot), ["printenv", "CUDA_VISIBLE_DEVICES"], resolve("smoke"))
        sweep._start(job, slot, 2).communicate()
        assert (job.folder / study.LOG).read_text().strip() == share


def test_jobs_on_one_gpu_take_its_memory_as_they_need_it(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    for slot in range(4):
        command = ["printenv", "CUDA_VISIBLE_DEVICES", "XLA_PYTHON_CLIENT_PREALLOCATE"]
        job = study.Job("", tmp_path / str(slot), command, resolve("smoke"))
        sweep._start(job, slot, 4).communicate()
        assert (job.folder / study.LOG).read_text().split() == ["3", "false"]


@pytest.mark.slow
def test_a_dry_run_totals_what_the_jobs_would_each_report(tmp_path, capsys):
    command = write_study(tmp_path, {"a": {}, "b": {"agent": "random"}})
    assert main([*command, "--dry-run", "--json"]) == 0
    cost = json.loads(capsys.readouterr().out)["cost"]
    alone = ["continual", "--config=smoke", "--config.games=probe:catch", "--dry-run", "--json"]
    assert main([*alone, f"--workdir={tmp_path / 'alone'}"]) == 0
    assert cost["flops"] == 2 * json.loads(capsys.readouterr().out)["flops"] > 0
    assert (cost["pretrainings"], cost["runs"], cost["real_steps"]) == (2, 4, 2 * 256 + 4 * 64)
    assert not (tmp_path / "out").exists()


def test_asked_to_share_arms_and_seeds_have_one_pretraining_unless_it_would_differ(tmp_path):
    arms = {"a": {}, "b": {"adapt": {"mode": "heads"}}, "c": {"model.layers": 2}, "d": {"agent": "impala"}}
    write_study(tmp_path, arms, pretraining_seed=0)
    jobs = study.load(tmp_path / "study.py", tmp_path / "out", {}, [], [])
    one, other, *rest = jobs
    assert [job.name for job in rest] == [f"{arm}/seed{seed}" for seed in (0, 1) for arm in arms]
    assert [job.needs for job in rest] == [one, one, other, None] * 2 and rest[1].config.adapt.mode == "heads"
    assert [job.name for job in study.load(tmp_path / "study.py", tmp_path / "out", {}, ["b"], ["7"])] == [
        one.name,
        "b/seed7",
    ]


@pytest.mark.parametrize("name", STUDIES)
def test_the_shipped_studies_are_valid(name, tmp_path):
    jobs = study.load(Path(name), tmp_path, {}, [], [0])
    runs = [job.config for job in jobs if not job.pretrains]
    assert len(set(runs)) == len(runs) == len(STUDIES[name]()["arms"])


@pytest.mark.parametrize(
    ("arms", "flags", "message"),
    [
        ({"a": {}, "b": {"adapt.mod": "heads"}}, [], "arm b: unknown setting 'adapt.mod'; did you mean"),
        ({"../a": {}}, [], "a name that a folder can have"),
        ({"a": {"seed": 3}}, [], "seed is the sweep's to set"),
        ({"a": {"agent": "nowhere:make"}}, [], "arm a: agent nowhere:make"),
        ({"a": {}, "b": {"agent": "math:sqrt"}}, [], "b/seed0: math:sqrt(config"),
        ({"a": {"adapt.mode": "nowhere:make"}}, [], "arm a: adapt.mode=nowhere:make: cannot import"),
        ({"a": {"games": "gym:Nowhere-v0"}}, [], "Nowhere"),
        ({}, [], "arms must be"),
        ({"one": {}}, ["--arms=on"], "did you mean 'one'?"),
        ({"a": {}}, ["--seeds=-1"], "seed must be at least 0"),
        ({"a": {}}, ["--jobs=0"], "a whole number from 1"),
    ],
)
def test_a_faulty_study_is_refused_before_anything_runs(arms, flags, message, tmp_path, capsys):
    assert main([*write_study(tmp_path, arms), *flags]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


@pytest.mark.parametrize("command", ["pretrain", "continual"])
@pytest.mark.parametrize("job", ["a/seed0", "pretrain/0123abcd/pretrain"])
def test_a_single_run_keeps_out_of_a_studys_folder(command, job, tmp_path, capsys):
    (tmp_path / job).mkdir(parents=True)
    workdir.claim(tmp_path / job, {})
    assert main([command, "--config=smoke", f"--workdir={tmp_path}"]) == 2
    assert "holds a study" in capsys.readouterr().err


def test_arms_may_differ_in_a_users_own_setting(tmp_path):
    tiles = {"tokenizer.kind": "examples.own_tokenizer:make"}
    write_study(
        tmp_path,
        {
            "a": {"extra": {"Name": "Ada"}},
            "b": {"extra.Name": [2]},
            "c": tiles,
            "d": tiles | {"extra.side": 4},
        },
    )
    *pretrainings, a, b, c, d = study.load(tmp_path / "study.py", tmp_path / "out", {}, [], [0])
    assert len(pretrainings) == 3 and a.needs == b.needs and c.needs != d.needs
    assert [settings_read_by(job) for job in (a, b)] == [a.config, b.config]
    assert (a.config.extra, b.config.extra) == (
        {"Name": "Ada"},
        {"Name": [2]},
    )


def test_a_run_that_is_older_than_a_setting_had_its_default(tmp_path):
    write_study(tmp_path, {"a": {}})
    job = study.load(tmp_path / "study.py", tmp_path / "out", {}, [], [0])[-1]
    stored = dataclasses.asdict(job.config)
    del stored["imagine"]["per_game"]
    job.folder.mkdir(parents=True)
    workdir.claim(job.folder, stored)
    study.load(tmp_path / "study.py", tmp_path / "out", {}, [], [0])
    with pytest.raises(InputError, match="per_game is False there and True here"):
        study.load(tmp_path / "study.py", tmp_path / "out", {"imagine.per_game": True}, [], [0])


@pytest.mark.slow
def test_a_sweep_stops_resumes_outlives_a_failure_and_skips_what_is_finished(tmp_path, capsys):
    long = {"agent": "random", "steps_per_game": 4000, "log_every": 1000}
    command = [
        *write_study(tmp_path, {ODD: long, "bad": {"agent": "random", "platform": "tpu"}}, seeds=[0]),
        "--jobs=2",
    ]
    folder = tmp_path / "out" / ODD / "seed0"

    def running():
        return study.Job("", folder, [], None).running

    assert states(command, capsys) == {f"{ODD}/seed0": "not started", "bad/seed0": "not started"}
    for number, status in (signal.SIGTERM, 128 + signal.SIGTERM), (signal.SIGKILL, -signal.SIGKILL):
        process = subprocess.Popen([sys.executable, "-m", "tokwm_jax", *command, "--arms", ODD], cwd=ROOT)
        while process.poll() is None and not (running() and (folder / "checkpoints").exists()):
            time.sleep(0.02)
        process.send_signal(number)
        assert process.wait() == status
        while number == signal.SIGKILL and running():
            time.sleep(0.05)
        assert states(command, capsys)[f"{ODD}/seed0"].startswith("stopped")
    with workdir.locked(folder):
        assert states(command, capsys)[f"{ODD}/seed0"].startswith("running")

    assert main(command) == 1
    found = states(command, capsys)
    assert found[f"{ODD}/seed0"] == "finished" and found["bad/seed0"].startswith("failed: platform")
    assert len(json.loads((folder / "run.json").read_text())["resumed_at"]) >= 1
    log = (folder / study.LOG).read_text()
    assert main([*command, "--arms", ODD]) == 0 and (folder / study.LOG).read_text() == log
    assert (tmp_path / "out" / "report" / "report.html").exists()
    assert main([*command, "--config.steps_per_game=8"]) == 2 and "other settings" in capsys.readouterr().err


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """Stand-ins for sbatch and scontrol, which note their arguments."""
    (tmp_path / "bin").mkdir()
    for name in ("sbatch", "scontrol"):
        (tmp_path / "bin" / name).write_text(
            f'#!/bin/sh\necho "{name} $*" >> {tmp_path}/calls\necho "41;cluster"\n'
        )
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    return tmp_path / "calls"


def test_the_runs_array_waits_for_the_pretrainings(tmp_path, calls):
    command = [
        *write_study(tmp_path, {"a": {}, "b": {"agent": "random"}}, pretraining_seed=0),
        "--slurm",
        "--sbatch=-t 60",
    ]
    assert main([*command, "--dry-run"]) == 0 and not calls.exists()
    last = study.load(tmp_path / "study.py", tmp_path / "out", {}, [], [])[-1]
    workdir.claim(last.folder, dataclasses.asdict(last.config))
    (last.folder / "run.json").touch()
    assert main(command) == 0
    pretraining, waiting, free = calls.read_text().splitlines()
    assert (
        "-t 60" in pretraining and "--dependency=afterok:41 " in waiting and "--dep" not in pretraining + free
    )
    assert "--array=0-1\n#SBATCH --requeue" in Path(waiting.split()[-1]).read_text()
    assert re.findall(r"workdir=\S*/(./seed.)", Path(free.split()[-1]).read_text()) == ["b/seed0"]


def test_an_array_is_split_before_it_passes_slurms_limit(tmp_path, calls, monkeypatch):
    jobs = [study.Job(f"a/seed{seed}", tmp_path, ["run", f"seed{seed}"], None) for seed in range(1002)]
    monkeypatch.setattr(study.Job, "prepare", lambda job: None)
    slurm.submit(jobs, tmp_path, "", dry_run=False)
    first, second = (Path(line.split()[-1]).read_text() for line in calls.read_text().splitlines())
    assert "--array=0-999\n" in first and "--array=0-1\n" in second and "1) run seed1001 " in second


@pytest.mark.parametrize(("number", "requeued"), [(signal.SIGUSR1, True), (signal.SIGTERM, False)])
def test_an_array_task_lets_the_run_save_and_requeues_after_a_warning(number, requeued, tmp_path, calls):
    run = (
        "import signal, sys, time\n"
        "for s in signal.SIGUSR1, signal.SIGTERM:\n"
        "    signal.signal(s, lambda s, _: (time.sleep(0.2), print('saved'), sys.exit(128 + s)))\n"
        "print(sys.argv[1], flush=True); time.sleep(60)"
    )
    (folder := tmp_path / ODD).mkdir()
    jobs = [study.Job("", folder, command, None) for command in (["false"], [sys.executable, "-c", run, ODD])]
    (tmp_path / "task").write_text(slurm.script(jobs))
    place = {"SLURM_ARRAY_JOB_ID": "41", "SLURM_ARRAY_TASK_ID": "1"}
    task, log = subprocess.Popen(["bash", tmp_path / "task"], env=os.environ | place), folder / study.LOG
    while task.poll() is None and not (log.exists() and log.read_text()):
        time.sleep(0.02)
    task.send_signal(number)
    assert task.wait() == 128 + number and log.read_text() == f"{ODD}\nsaved\n"
    assert (calls.exists() and calls.read_text()) == (requeued and "scontrol requeue 41_1\n")
