"""What release 0.1.0 stored opens whole, and computes what it computed then."""

import dataclasses
import json
import shlex
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tokwm_jax
from tests.helpers import ROOT, python, same, tiny
from tokwm_jax.cli.main import main
from tokwm_jax.core.types import Step
from tokwm_jax.envs import games
from tokwm_jax.method import pretrained
from tokwm_jax.method.networks import Networks
from tokwm_jax.method.pretraining import Pretrainer
from tokwm_jax.protocol.collect import collect_random
from tokwm_jax.runs import saved, study
from tokwm_jax.runs.config import resolve
from tokwm_jax.runtime import checkpoint
from tokwm_jax.runtime.dataset import Dataset

STORED = ROOT / "tests" / "stored" / "format1"
EXPECTED = json.loads((STORED / "expected.json").read_text())
RUNS = ("vqvae", "sprites", "clear", "stopped")


def frames_of(name):
    return np.load(STORED / "frames.npz")[EXPECTED[name]["game"].replace(":", "_")]


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_tokens_actions_and_dreams(name):
    run, expected, frames = tokwm_jax.load_run(STORED / name), EXPECTED[name], frames_of(name)
    player = run.player(expected["game"], seed=5)
    assert run.step == expected["step"] and [player.act(frame) for frame in frames] == expected["actions"]
    if name != "clear":
        assert run.tokenize(frames).tolist() == expected["tokens"]
        dream = run.imagine(expected["game"], frames[0], horizon=4, seed=2)
        assert dream.tokens.tolist() == expected["dream_tokens"]
        assert_allclose(dream.values, expected["values"], rtol=1e-3)

    # These policies are nearly uniform, so their actions alone would hide a change in the weights.
    loaded, no = saved.load(STORED / name), np.zeros(4, bool)
    step, key = Step(frames[:4], no.astype("f"), ~no, no, no), np.array([1, 2], np.uint32)
    carry, task = loaded.agent.initial_carry(4), loaded.task(expected["game"])
    extras = loaded.agent.act(loaded.params, carry, step, task, key)[2]
    assert_allclose(extras.value if name == "clear" else extras.log_prob, expected["extras"], atol=1e-5)


def test_exported_weights():
    assert tokwm_jax.load_run(STORED / "vqvae", "after_game_1").step == 64


@pytest.mark.parametrize("name", RUNS)
def test_reports(name, capsys):
    assert main(["report", str(STORED / name), "--json"]) == 0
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
    assert (old.pretrain.model.cooldown, old.pretrain.model.piece, old.imagine.piece) == (0, 0, 0)


@pytest.mark.parametrize(("command", "name"), [("continual", "sprites"), ("pretrain", "pretraining")])
def test_a_finished_folder_needs_no_config(command, name, capsys):
    assert main([command, "--workdir", str(STORED / name)]) == 0
    assert "is finished" in capsys.readouterr().err


@pytest.mark.slow
def test_an_old_pretraining_starts_a_run_that_later_needs_neither_it_nor_its_config(tmp_path):
    config = ["--config", STORED / "sprites" / "config.json", "--pretrained", STORED / "sprites"]
    arguments = ["continual", "--workdir", tmp_path]
    stopped = python(
        "-m", "tests.killed", "SIGTERM", "method.agent:WorldModelAgent.learn", 2, *arguments, *config
    )
    assert stopped.returncode == 143, stopped.stderr
    assert main(list(map(str, arguments))) == 0
    assert main(["export", str(tmp_path), "--half"]) == 0
    assert pretrained.find(tmp_path / "export")
    assert json.loads((tmp_path / "export" / "provenance.json").read_text())["exported"]["half"]
    run = tokwm_jax.load_run(tmp_path)
    assert run.step == 64 and run.tokenize(frames_of("sprites")).tolist() == EXPECTED["sprites"]["tokens"]


def test_the_leaves_keep_the_order_in_which_adams_moments_were_stored():
    """Those are flat, so a renamed leaf would load without complaint into another's moments."""
    for name in ("vqvae", "sprites"):
        arrays = checkpoint.Checkpoints(STORED / name / "checkpoints" / "latest").latest().arrays
        stored = [
            key.split("/")[2:]
            for key in arrays
            if key.startswith(("agent/params/plastic", "agent/params/policy"))
        ]
        params = saved.load(STORED / name).params
        now = checkpoint.named_arrays({"plastic": params.plastic, "policy": params.policy})
        assert [key.split("/") for key in now] == sorted(stored)


@pytest.mark.parametrize("preset", ["probe", "quick", "laptop", "paper"])
def test_an_old_study_goes_on_with_the_presets_and_the_pretraining_that_it_began_with(preset, tmp_path):
    stored = json.loads((STORED / "studies.json").read_text())[preset]
    (tmp_path / "study.py").write_text(
        f"def get_study():\n    return {{'config': {preset!r}, 'arms': {{'a': {{}}}}}}"
    )
    (tmp_path / "a" / "seed0").mkdir(parents=True)
    (tmp_path / "a" / "seed0" / "config.json").write_text(json.dumps(stored["config"]))
    pretraining, old, new = study.load(tmp_path / "study.py", tmp_path, {}, [], [0, 1])
    assert pretraining.name == stored["pretraining"] and new.config == dataclasses.replace(old.config, seed=1)


def test_an_old_sprite_pretraining_goes_on_with_its_own_tokens(tmp_path):
    config = tiny(tokenizer__kind="sprites", tokenizer__codes=442)
    collect_random(
        games.load("probe:catch"), config.env.options(2, 0), 256, tmp_path / "data", np.random.default_rng(0)
    )
    trainer = Pretrainer(config, [Dataset(tmp_path / "data")], tmp_path, 0, 0, None)
    new = trainer.train_tokenizer()
    old = {name: new[name] for name in ("background", "spread", "colours")}
    checkpoint.Checkpoints(tmp_path / "checkpoints" / "model").save(
        {}, {"tokenizer_sha256": checkpoint.digest(old)}
    )
    assert "margin" in new and same(trainer.train_tokenizer(), old)
