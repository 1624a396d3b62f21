"""What releases 0.1.0 and 0.2.0 stored opens whole, and computes what it computed then."""

import collections
import dataclasses
import json
import shlex
import shutil

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import tokwm_jax
from tests import killed
from tests.helpers import ROOT, tiny
from tokwm_jax.cli.main import main
from tokwm_jax.core import optim
from tokwm_jax.core.packed import Packed
from tokwm_jax.core.types import Step
from tokwm_jax.envs import games
from tokwm_jax.method import pretrained
from tokwm_jax.method.networks import Networks
from tokwm_jax.method.pretraining import Pretrainer
from tokwm_jax.protocol.collect import collect_random
from tokwm_jax.runs import growth, saved, study
from tokwm_jax.runs.config import FIELDS, resolve
from tokwm_jax.runtime import checkpoint, files
from tokwm_jax.runtime.dataset import Dataset
from tokwm_jax.stored.settings import MEANINGS

STORED = ROOT / "tests" / "stored" / "format1"
LATER = ROOT / "tests" / "stored" / "format1_0_2_0"
FIRST_RUNS = ("vqvae", "sprites", "clear", "stopped")
LATER_RUNS = ("mixture", "per_game", "rehearsal", "stopped_grid", "grown", "export")
RUNS = FIRST_RUNS + LATER_RUNS
PLACES = {name: (LATER if name in LATER_RUNS else STORED) / name for name in (*RUNS, "pretraining")}
EXPECTED = json.loads((STORED / "expected.json").read_text()) | json.loads(
    (LATER / "expected.json").read_text()
)


def frames_of(name):
    return np.load(PLACES[name].parent / "frames.npz")[EXPECTED[name]["game"].replace(":", "_")]


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_tokens_actions_and_dreams(name):
    run, expected, frames = tokwm_jax.load_run(PLACES[name]), EXPECTED[name], frames_of(name)
    player = run.player(expected["game"], seed=5)
    actions = [player.act(frame) for frame in frames]
    if name in LATER_RUNS:  # whose file has ALE's ids, since MinAtar's actions were numbered otherwise then
        actions = games.load(expected["game"]).ids[actions].tolist()
    assert run.step == expected["step"] and actions == expected.get("actions", expected.get("action_ids"))
    if name != "clear":
        assert run.tokenize(frames).tolist() == expected["tokens"]
        dream = run.imagine(expected["game"], frames[0], horizon=4, seed=2)
        assert dream.tokens.tolist() == expected["dream_tokens"]
        assert_allclose(dream.values, expected["values"], rtol=1e-3)

    # These policies are nearly uniform, so their actions alone would hide a change in the weights.
    loaded, no = saved.load(PLACES[name]), np.zeros(4, bool)
    step, key = Step(frames[:4], no.astype("f"), ~no, no, no), np.array([1, 2], np.uint32)
    carry, task = loaded.agent.initial_carry(4), loaded.task(expected["game"])
    extras = loaded.agent.act(loaded.params, carry, step, task, key)[2]
    extras = extras[0] if type(extras) is tuple else extras  # experts add their surprise
    assert_allclose(extras.value if name == "clear" else extras.log_prob, expected["extras"], atol=1e-5)


def test_exported_weights():
    assert tokwm_jax.load_run(STORED / "vqvae", "after_game_1").step == 64


@pytest.mark.parametrize("name", RUNS)
def test_reports(name, capsys):
    assert main(["report", str(PLACES[name]), "--json"]) == 0
    modes = json.loads(capsys.readouterr().out)["modes"]
    assert {mode: figures["returns"] for mode, figures in modes.items()} == EXPECTED[name]["returns"]


def test_a_pretraining_alone():
    weights = pretrained.load(STORED / "pretraining", tiny()).weights
    assert checkpoint.digest(weights) == EXPECTED["pretraining"]["sha256"]
    tokens = Networks(tiny(), 2).tokenize(weights.tokenizer, frames_of("pretraining"))
    assert tokens.tolist() == EXPECTED["pretraining"]["tokens"]


@pytest.mark.slow
def test_the_stopped_run_goes_on_to_its_end(tmp_path, capsys):
    folder = shutil.copytree(STORED / "stopped", tmp_path / "my run")
    assert main(["continual", "--config", "quick", "--workdir", str(folder)]) == 2
    advised = shlex.split(capsys.readouterr().err.rpartition("with: ")[2])
    assert advised == ["tokwm", "continual", "--workdir", str(folder)] and main(advised[1:]) == 0
    run = json.loads((folder / "run.json").read_text())
    assert (run["resumed_at"], run["online_steps"]) == ([96], 128)
    before, after = ((place / "evaluations.jsonl").read_text() for place in (STORED / "stopped", folder))
    assert after.startswith(before) and len(after.splitlines()) == 18


def test_a_key_that_a_stored_configuration_lacks_means_what_it_did(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    old = resolve(str(STORED / "paper.json"))
    assert resolve(str(tmp_path / "config.json")) == old != resolve("paper")
    assert set(MEANINGS) == set(FIELDS), "a new setting needs its old meaning in stored/meanings.json"
    assert (old.pretrain.model.cooldown, old.pretrain.model.piece, old.imagine.piece) == (0, 0, 0)


@pytest.mark.parametrize(("command", "name"), [("continual", "sprites"), ("pretrain", "pretraining")])
def test_a_finished_folder_needs_no_config(command, name, capsys):
    assert main([command, "--workdir", str(STORED / name)]) == 0
    assert "is finished" in capsys.readouterr().err


@pytest.mark.slow
def test_an_old_pretraining_starts_a_run_that_later_needs_neither_it_nor_its_config(tmp_path):
    config = ["--config", STORED / "sprites" / "config.json", "--pretrained", STORED / "sprites"]
    arguments = ["continual", "--workdir", tmp_path]
    assert killed.here("SIGTERM", killed.LEARNING, 2, [*arguments, *config]) == 143
    assert main(list(map(str, arguments))) == 0
    assert main(["export", str(tmp_path), "--half"]) == 0
    assert pretrained.find(tmp_path / "export")
    assert json.loads((tmp_path / "export" / "provenance.json").read_text())["exported"]["half"]
    run = tokwm_jax.load_run(tmp_path)
    assert run.step == 64 and run.tokenize(frames_of("sprites")).tolist() == EXPECTED["sprites"]["tokens"]


@pytest.mark.parametrize("name", LATER_RUNS[:-1])
def test_adams_moments_go_to_the_leaves_that_they_belonged_to(name):
    arrays = checkpoint.Checkpoints(PLACES[name] / "checkpoints" / "latest").latest().arrays
    found = {key: float(x.sum()) for key, x in arrays.items() if "/nu/" in key}
    assert found == pytest.approx(EXPECTED[name]["second_moments"], rel=1e-5, abs=0)


def test_a_renamed_leaf_keeps_its_moments(tmp_path):
    optimiser = optim.GroupedAdamW({"trunk": (0.1, 0.0)}, clip=1.0)
    old = optimiser.init({"trunk": {"a": np.zeros(2, "f"), "b": np.zeros((1, 3), "f")}})
    checkpoint.write(tmp_path / "saved", jax.tree.map(lambda x: np.arange(x.size).reshape(x.shape), old), {})
    arrays = {
        key.replace("trunk/a", "trunk/z"): x for key, x in checkpoint.read(tmp_path / "saved").arrays.items()
    }
    new = optimiser.init({"trunk": {"z": np.zeros(2, "f"), "b": np.zeros((1, 3), "f")}})
    assert optax.tree.get(checkpoint.fill(new, arrays), "mu")["trunk"].vector.tolist() == [2, 3, 4, 0, 1]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "step"), [("stopped_grid", 32), ("rehearsal", 96), ("stopped_mixture", 96)])
def test_a_run_that_0_2_0_stopped_in_mid_game_goes_on(name, step, tmp_path):
    folder = shutil.copytree(LATER / name, tmp_path / name)
    assert main(["continual", "--workdir", str(folder)]) == 0
    run = json.loads((folder / "run.json").read_text())
    assert (run["resumed_at"], run["online_steps"]) == ([step], 128)


@pytest.mark.slow
def test_a_pretraining_that_0_2_0_stopped_goes_on(tmp_path):
    folder = shutil.copytree(LATER / "stopped_pretraining", tmp_path / "run")
    before = (folder / "pretrain" / "model.jsonl").read_text()
    assert main(["pretrain", "--workdir", str(folder)]) == 0
    after = (folder / "pretrain" / "model.jsonl").read_text()
    assert after.startswith(before) and (len(before.splitlines()), len(after.splitlines())) == (8, 16)


@pytest.mark.slow
def test_a_half_finished_study_goes_on_with_its_pretraining_and_reports_as_one(tmp_path, capsys):
    folder = shutil.copytree(LATER / "study", tmp_path / "study")
    command = ["sweep", str(LATER / "study.py"), "--workdir", str(folder), "--arms=tokwm"]
    assert main([*command, "--config.adapt.rank=3"]) == 2 and "rank is 2 there" in capsys.readouterr().err
    pretraining, done, new = study.load(LATER / "study.py", folder, {}, ["tokwm"], [])
    assert pretraining.finished and done.finished and new.needs == pretraining
    new.prepare()
    assert main(new.command[3:]) == 0
    capsys.readouterr()
    assert main(["report", str(folder), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["arms"]["tokwm"]["seeds"] == [0, 1] and not any("differ" in x for x in found["warnings"])


@pytest.mark.parametrize("lost", ["tokwm", "tokwm pretrain/*/sweep.json", "tokwm/seed0/config.json"])
def test_a_study_that_had_only_pretrained_or_queued_keeps_its_pretraining(lost, tmp_path):
    folder = shutil.copytree(LATER / "study", tmp_path / "study")
    (folder / "tokwm" / "seed0" / "evaluations.jsonl").unlink()
    for path in [path for pattern in lost.split() for path in folder.glob(pattern)]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    for name in "metrics.jsonl", "run.json":
        (folder / "tokwm" / "seed0" / name).unlink(missing_ok=True)
    for _ in range(2):
        pretraining, *runs = study.load(LATER / "study.py", folder, {}, [], [])
        assert pretraining.finished and [job.needs for job in runs] == [pretraining] * 4
        for job in pretraining, *runs:
            job.prepare()


def test_an_old_studys_new_arm_has_the_config_files_value_where_the_begun_arm_changed_it(tmp_path):
    (tmp_path / "mine.py").write_text("get_config = lambda: {'preset': 'smoke', 'imagine.horizon': 9}")
    arms = {"short": {"imagine.horizon": 4, "model.dropout": 0.2}, "long": {}}
    (tmp_path / "study.py").write_text(f"get_study = lambda: {{'config': 'mine.py', 'arms': {arms}}}")
    (tmp_path / "short" / "seed0").mkdir(parents=True)
    shutil.copy(LATER / "mixture" / "config.json", tmp_path / "short" / "seed0")
    _, short, long = study.load(tmp_path / "study.py", tmp_path, {}, [], [])
    assert (short.config.imagine.horizon, long.config.imagine.horizon, long.config.adapt.mode) == (
        4,
        9,
        "mixture",
    )


def test_an_old_run_and_its_export_are_one_ancestor(tmp_path):
    assert main(["export", str(LATER / "stopped_grid"), f"--out={tmp_path / 'export'}"]) == 0
    assert growth.ancestor(tmp_path / "export") == growth.ancestor(LATER / "stopped_grid")


def test_the_moments_of_a_users_adapter_are_cut_in_its_own_order(tmp_path, monkeypatch):
    factors = collections.namedtuple("Factors", "up down")(np.zeros(1, "f"), np.zeros(2, "f"))
    moments = optim.GroupedAdamW({"trunk": (0.1, 0.0)}, clip=1.0).init({"trunk": factors})
    state = {"agent": {"params": {"plastic": {"trunk": factors}}, "training": {"model": moments}}}
    whole = jax.tree.map(
        lambda x: np.arange(3.0) if isinstance(x, Packed) else x,
        state,
        is_leaf=lambda x: isinstance(x, Packed),
    )
    with monkeypatch.context() as patch:
        patch.setattr(files, "FORMAT", 1)
        files.write_json(tmp_path / "config.json", {"adapt": {"mode": "mine:make"}})
        (checkpoints := checkpoint.Checkpoints(tmp_path / "checkpoints" / "latest")).save(whole, {})
    found = optax.tree.get(checkpoint.fill(state, checkpoints.latest().arrays), "mu")["trunk"].unpack()
    assert (found.up.tolist(), found.down.tolist()) == ([0], [1, 2])


def test_nothing_new_is_fitted_with_sprite_tokens(tmp_path, capsys):
    assert main(["continual", f"--config={STORED / 'sprites' / 'config.json'}", f"--workdir={tmp_path}"]) == 2
    assert "use objects" in capsys.readouterr().err and not list(tmp_path.iterdir())


@pytest.mark.parametrize("preset", ["probe", "quick", "laptop", "paper"])
def test_an_old_study_goes_on_with_the_presets_and_the_pretraining_that_it_began_with(preset, tmp_path):
    stored = json.loads((STORED / "studies.json").read_text())[preset]
    (tmp_path / "study.py").write_text(
        f"def get_study():\n    return {{'config': {preset!r}, 'arms': {{'a': {{}}}}}}"
    )
    (tmp_path / "a" / "seed0").mkdir(parents=True)
    (tmp_path / "a" / "seed0" / "config.json").write_text(json.dumps(stored["config"]))
    (begun := tmp_path / stored["pretraining"] / "pretrain").mkdir(parents=True)
    own = {
        key: x
        for key, x in stored["config"].items()
        if key in ("seed", "tokenizer", "conditioner", "model", "env")
    }
    own["pretrain"] = stored["config"]["pretrain"] | {"games": stored["config"]["games"]}
    (begun / "config.json").write_text(json.dumps(own))
    pretraining, old, new = study.load(tmp_path / "study.py", tmp_path, {}, [], [0, 1])
    assert pretraining.name == stored["pretraining"] and new.config == dataclasses.replace(old.config, seed=1)


def test_an_old_sprite_pretraining_goes_on_with_its_own_tokens(tmp_path):
    config = resolve(str(STORED / "sprites" / "config.json"))
    collect_random(
        games.load("probe:catch"), config.env.options(2, 0), 256, tmp_path / "data", np.random.default_rng(0)
    )
    trainer = Pretrainer(config, [Dataset(tmp_path / "data")], tmp_path, 0, 0, None)
    new = trainer.train_tokenizer()
    old = {name: new[name] for name in ("background", "spread", "colours")}
    checkpoint.Checkpoints(tmp_path / "checkpoints" / "model").save(
        {}, {"tokenizer_sha256": checkpoint.digest(old)}
    )
    assert new["margin"] > 0 and trainer.train_tokenizer()["margin"] == 0
