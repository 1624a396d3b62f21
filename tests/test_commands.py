"""The commands on real Atari games, as processes: finished, killed, moved and resumed."""

import json
import shutil
import signal

import pytest

from tests import killed
from tests.helpers import python
from tokwm_jax.cli.main import main
from tokwm_jax.runtime import checkpoint

pytestmark = pytest.mark.slow

SMOKE = ("continual", "--config", "smoke", "--config.env.renew_every=48")
SMOKE += ("--config.games=MsPacman,probe:shoot", "--config.evaluation.max_steps=30")


def read(path):
    return json.loads(path.read_text())


def contents(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "première partie"
    result = python("-m", "experiments.continual", *SMOKE[1:], "--workdir", folder)
    assert result.returncode == 0, result.stderr
    assert (
        "learns nothing" in result.stderr
        and "\r" not in result.stderr
        and "Isolated forgetting" in result.stdout
    )
    return folder


def test_a_finished_run_folder(unbroken):
    config, run = read(unbroken / "config.json"), read(unbroken / "run.json")
    assert [config[key] for key in ("format", "seed", "agent", "steps_per_game")] == [2, 0, "tokwm", 64]
    assert (run["devices"], run["resumed_at"], run["online_steps"]) == (1, [], 128)
    assert run["setups"][0]["libraries"]["jax"] and run["setups"][0]["device"] == "cpu"
    assert run["pretrained"]["sha256"] == checkpoint.digest(
        checkpoint.read(unbroken / "pretrain" / "pretrained").arrays
    )
    assert list(read(unbroken / "pretrain" / "validation.json")["games"]) == config["games"]
    for name in (
        "pretrain/reconstructions.png",
        "report/curves.png",
        "tensorboard/metrics/events*",
        "checkpoints/best",
    ):
        assert list(unbroken.glob(name))
    report = json.loads(python("-m", "experiments.report", unbroken, "--json").stdout)
    assert report["finished"] and list(report["modes"]) == ["aware", "agnostic"]


def test_table_2_the_tokenizer_is_bit_identical_through_both_later_stages(unbroken):
    trained = checkpoint.Checkpoints(unbroken / "pretrain" / "checkpoints" / "tokenizer").latest().arrays
    final = checkpoint.read(unbroken / "checkpoints" / "after_game_2").arrays
    names = [name.removeprefix("params/") for name in trained if name.startswith("params/")]
    assert "codebook" in names
    assert all((trained[f"params/{name}"] == final[f"tokenizer/{name}"]).all() for name in names)


def test_diagnose_works_from_the_folder_alone(unbroken, tmp_path, capsys):
    before, command = contents(unbroken), ["diagnose", str(unbroken), "--out", str(tmp_path)]
    assert main([*command, "--steps", "160", "--checkpoint", "after_game_1", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["step"] == 64 and read(tmp_path / "diagnostics.json") == found | {"format": 2}
    for player in ("random", "agent"):
        assert list(found[player]) == ["MsPacman", "probe:shoot"]
        assert found[player]["MsPacman"]["transitions"] == 152  # less each environment's first row
        assert (tmp_path / f"dreams_{player}.png").exists() and (tmp_path / f"tokens_{player}.png").exists()
    assert list(found["verdict"]["MsPacman"]["links"]) == ["tokens", "actions", "rewards", "dreams", "policy"]
    assert found["verdict"]["MsPacman"]["first_failure"] == "tokens"  # after one epoch of a tiny VQ-VAE
    assert "return_imagined" in found["agent"]["MsPacman"] and contents(unbroken) == before
    for wrong, message in (
        (["--checkpoint", "after_game_3"], "after_game_2"),
        (["--steps", "8"], "at least 40"),
    ):
        assert main([*command, *wrong]) == 2 and message in capsys.readouterr().err
    assert main(["diagnose", str(unbroken / "pretrain")]) == main(["diagnose", str(tmp_path)]) == 2


def test_a_finished_run_is_left_alone_and_a_changed_setting_is_named(unbroken, capsys):
    before = contents(unbroken)
    assert (
        main([*SMOKE, "--workdir", str(unbroken)])
        == main(["pretrain", *SMOKE[1:], "--workdir", str(unbroken)])
        == 0
    )
    assert main([*SMOKE, "--workdir", str(unbroken), "--config.imagine.horizon=5"]) == 2
    assert "imagine.horizon is 4 there and 5 here" in capsys.readouterr().err
    assert main([*SMOKE, "--workdir", str(unbroken), "--pretrained", "nowhere"]) == 2
    assert contents(unbroken) == before


def test_a_run_killed_in_every_stage_ends_exactly_as_an_unbroken_one(unbroken, tmp_path, capsys):
    kills = [
        ("SIGKILL", "runtime.dataset:zlib.compress", 300),  # collecting the second game
        ("SIGUSR1", "runtime.logs:MetricsLog.add", 9),  # training the tokenizer
        ("SIGTERM", "runtime.logs:MetricsLog.add", 30),  # training the model
        ("SIGKILL", "protocol.scorer:play", 2),  # evaluating
        ("SIGINT", "method.agent:WorldModelAgent.learn", 2),  # in the middle of a game
        ("SIGKILL", "runtime.files:remove_folder", 3),  # saving
        (
            "SIGKILL",
            "protocol.driver:Driver._new_collector",
            3,
        ),  # switching games: after the restore and a renewal
    ]
    folder = tmp_path / "0"
    for index, (name, target, call) in enumerate(kills, 1):
        seconds = 0 if name == "SIGKILL" else 1000
        command = [*SMOKE, f"--workdir={folder}", f"--config.save_seconds={seconds}"]
        status = killed.here(name, target, call, command, folder)
        assert status == (-9 if name == "SIGKILL" else 128 + getattr(signal, name))
        folder = folder.rename(tmp_path / str(index))
    newest = max((folder / "checkpoints" / "latest").glob("[0-9]*[0-9]"))
    shutil.rmtree(newest / "arrays")

    assert main([*SMOKE, f"--workdir={folder}"]) == 0 and "damaged" in capsys.readouterr().err
    for name in ("evaluations.jsonl", "metrics.jsonl", "pretrain/tokenizer.jsonl", "pretrain/model.jsonl"):
        assert (folder / name).read_text() == (unbroken / name).read_text()
    run, expected = read(folder / "run.json"), read(unbroken / "run.json")
    assert run["weights_sha256"] == expected["weights_sha256"]
    assert run["resumed_at"][:2] == [0, 32] and run["resumed_at"][-1] == 64


@pytest.mark.release
def test_a_shared_pretraining_and_a_resume_on_four_devices(unbroken, tmp_path, capsys):
    arguments = (
        *SMOKE,
        "--config.seed=1",
        "--config.games=probe:catch,probe:shoot",
        "--workdir",
        tmp_path / "run",
    )
    assert killed.here("SIGTERM", killed.LEARNING, 2, [*arguments, "--pretrained", unbroken]) == 143

    assert main([*map(str, arguments)]) == 2 and "pass it as --pretrained" in capsys.readouterr().err
    arrays, facts = checkpoint.read(unbroken / "pretrain" / "pretrained")
    checkpoint.write(
        tmp_path / "pretrained", arrays | {"tokenizer/codebook": -arrays["tokenizer/codebook"]}, facts
    )
    assert main([*map(str, arguments), f"--pretrained={tmp_path}"]) == 2
    assert "another pretrained model" in capsys.readouterr().err

    result = python("-m", "tokwm_jax", *arguments, "--pretrained", unbroken, JAX_NUM_CPU_DEVICES="4")
    assert result.returncode == 0, result.stderr
    run = read(tmp_path / "run" / "run.json")
    assert (run["devices"], run["resumed_at"], run["pretrained"]["games"]) == (
        4,
        [32],
        ["MsPacman", "probe:shoot"],
    )


def test_a_model_trained_on_another_tokenizers_tokens_is_refused(unbroken, tmp_path, capsys):
    folder = shutil.copytree(unbroken / "pretrain", tmp_path / "pretrain")
    shutil.rmtree(folder / "pretrained")
    tokenizers = checkpoint.Checkpoints(folder / "checkpoints" / "tokenizer")
    arrays, facts = tokenizers.latest()
    tokenizers.save(arrays | {"params/codebook": -arrays["params/codebook"]}, facts)
    assert main(["pretrain", *SMOKE[1:], "--workdir", str(tmp_path)]) == 2
    assert "tokens from another tokenizer" in capsys.readouterr().err
