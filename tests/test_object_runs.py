"""Whole runs on objects and scenery, through the commands."""

import json

import numpy as np
import pytest
from PIL import Image

import tokwm_jax
from tests.helpers import python, stop_in_training
from tokwm_jax.cli.main import main
from tokwm_jax.envs import atari
from tokwm_jax.runtime import interrupt

pytestmark = pytest.mark.release

SMALL = {
    "games": "Pong,Boxing",
    "pretrain.games": "Pong",
    "steps_per_game": 1600,
    "pretrain.steps_per_game": 1600,
    "pretrain.model.updates": 4,
    "pretrain.model.batch": 8,
    "model.width": 12,
    "model.hidden": 12,
    "model.active": 4,
    "adapt.rank": 2,
    "adapt.batch": 8,
    "adapt.updates": 1,
    "imagine.batch": 8,
    "imagine.horizon": 2,
    "imagine.updates": 1,
    "evaluation.episodes": 1,
    "evaluation.just_trained_episodes": 0,
    "evaluation.final_episodes": 0,
    "evaluation.max_steps": 40,
    "evaluation.controls": False,
    "clip_steps": 2,
}


def command(folder, *more):
    settings = [f"--config.{key}={value}" for key, value in SMALL.items()]
    return ["continual", "--config=laptop", f"--workdir={folder}", *settings, *more]


def facts(folder):
    return json.loads((folder / "run.json").read_text())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("objects")
    assert main(command(made)) == 0
    return made


def test_a_game_that_pretraining_never_saw_is_drawn_in_its_true_colours_and_the_old_tokens_stay(folder):
    before, after = tokwm_jax.load_run(folder, "after_game_1"), tokwm_jax.load_run(folder)
    seen, unseen = (after.env(game).reset(seed=0)[0] for game in ("Pong", "Boxing"))
    assert (before.tokenize(seen) == after.tokenize(seen)).all()
    wrong = [(run.decode(run.tokenize(unseen)) != unseen).any(-1).mean() for run in (before, after)]
    assert wrong[0] > 0.5 and wrong[1] < 0.03


def test_a_run_stopped_while_its_books_grew_ends_as_an_unbroken_one(folder, tmp_path, monkeypatch):
    stop_in_training(monkeypatch, atari.AtariPool, envs=16, step=150)
    assert [main(command(tmp_path, f"--pretrained={folder}")) for _ in range(2)] == [interrupt.UNFINISHED, 0]
    assert 2400 <= facts(tmp_path)["resumed_at"][0] < 3200
    assert facts(tmp_path)["weights_sha256"] == facts(folder)["weights_sha256"]


def test_it_runs_on_two_devices(folder, tmp_path):
    result = python("-m", "tokwm_jax", *command(tmp_path, f"--pretrained={folder}"), JAX_NUM_CPU_DEVICES="2")
    assert result.returncode == 0, result.stderr
    assert facts(tmp_path)["devices"] == 2 and "drifted" not in result.stderr


def test_it_grows_by_a_game(folder, tmp_path):
    assert main(["continual", f"--from={folder}", f"--workdir={tmp_path}", "--config.games=Freeway"]) == 0
    run = tokwm_jax.load_run(tmp_path)
    frame, _ = run.env("Freeway").reset(seed=0)
    assert (run.decode(run.tokenize(frame)) != frame).any(-1).mean() < 0.05


def test_play_and_diagnose_draw_it(folder, tmp_path):
    assert main(["play", str(folder), "--games=Pong", "--steps=3", f"--video={tmp_path / 'play.gif'}"]) == 0
    with Image.open(tmp_path / "play.gif") as video:
        assert video.n_frames > 1
    assert main(["diagnose", str(folder), "--steps=400", f"--out={tmp_path / 'found'}"]) == 0
    found = json.loads((tmp_path / "found/diagnostics.json").read_text())
    assert found["random"]["Pong"]["sprites_kept"] > 0.8


def test_recorded_play_at_the_consoles_size_is_pretrained_on(folder, tmp_path):
    recording = ["--games=Pong", "--episodes=4", "--max-steps=400", f"--record={tmp_path / 'play'}"]
    assert main(["evaluate", str(folder), *recording]) == 0
    settings = [f"--config={folder / 'config.json'}", f"--workdir={tmp_path}"]
    assert main(["pretrain", *settings, f"--data={tmp_path / 'play'}"]) == 0
    with np.load(next((tmp_path / "play").rglob("*.npz"))) as episode:
        assert episode["frames"].shape[1:] == (210, 160, 3)
