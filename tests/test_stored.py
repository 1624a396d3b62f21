"""What release 0.1.0 stored opens whole, and computes what it computed then."""

import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tokwm_jax
from tests.helpers import ROOT, tiny
from tokwm_jax.cli.main import main
from tokwm_jax.core.types import Step
from tokwm_jax.method import pretrained
from tokwm_jax.method.networks import Networks
from tokwm_jax.runs import saved
from tokwm_jax.runtime import checkpoint

STORED = ROOT / "tests" / "stored" / "format1"
EXPECTED = json.loads((STORED / "expected.json").read_text())
RUNS = ("vqvae", "sprites", "clear", "stopped")


def frames_of(name):
    return np.load(STORED / "frames.npz")[EXPECTED[name]["game"].replace(":", "_")]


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
def test_the_stopped_run_goes_on_to_its_end(tmp_path):
    folder = shutil.copytree(STORED / "stopped", tmp_path / "run")
    assert main(["continual", "--config", "smoke", "--workdir", str(folder)]) == 0
    run = json.loads((folder / "run.json").read_text())
    assert (run["resumed_at"], run["online_steps"]) == ([96], 128)
    before, after = ((place / "evaluations.jsonl").read_text() for place in (STORED / "stopped", folder))
    assert after.startswith(before) and len(after.splitlines()) == 18
