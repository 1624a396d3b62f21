"""Whole runs on patch tokens, through the commands."""

import json
import shutil

import numpy as np
import pytest

import tokwm_jax
from tests.helpers import same, stop_in_training
from tokwm_jax.cli.main import main
from tokwm_jax.envs import games, minatar
from tokwm_jax.method import pretrained
from tokwm_jax.protocol import episodes
from tokwm_jax.runs import saved
from tokwm_jax.runs.config import resolve
from tokwm_jax.runtime import interrupt

pytestmark = pytest.mark.slow

SEEN, UNSEEN = "minatar:breakout", "minatar:freeway"
SMALL = {
    "games": f"{SEEN},{UNSEEN}",
    "pretrain.games": SEEN,
    "steps_per_game": 128,
    "pretrain.steps_per_game": 512,
    "pretrain.model.updates": 2,
    **dict.fromkeys(
        ("pretrain.model.optimiser", "adapt.optimiser", "imagine.optimiser"), "adamw"
    ),  # to compile
    "model.layers": 1,
    "policy.hidden": 32,
    "model.history": 3,
    "imagine.batch": 8,
    "imagine.horizon": 2,
    "evaluation.episodes": 1,
    "evaluation.max_steps": 10,
    "evaluation.controls": False,
}


def train(folder, *more):
    settings = [f"--config.{key}={value}" for key, value in SMALL.items()]
    return main(["continual", "--config=quick", f"--workdir={folder}", *settings, *more])


def weights(folder):
    return json.loads((folder / "run.json").read_text())["weights_sha256"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("grid")
    assert train(made) == 0
    return made


@pytest.mark.slow
def test_the_models_forgetting_is_scored_on_one_recording_of_each_game(folder, tmp_path, capsys):
    def losses(run):
        assert main(["diagnose", str(run), "--forgetting", "--steps=64", "--json", f"--out={tmp_path}"]) == 0
        after = json.loads(capsys.readouterr().out)["after"]
        assert [list(each["games"]) for each in after] == [[SEEN], [SEEN, UNSEEN]]
        return [each["games"][SEEN]["nats"] for each in after]

    first, second = losses(folder)
    assert 0 < first != second
    copy = shutil.copytree(folder, tmp_path / "unchanged")
    shutil.rmtree(copy / "checkpoints" / "after_game_2")
    shutil.copytree(copy / "checkpoints" / "after_game_1", copy / "checkpoints" / "after_game_2")
    assert losses(copy) == pytest.approx([first, first])
    (copy / "run.json").unlink()
    assert main(["diagnose", str(copy), "--forgetting"]) == 2 and "finished run" in capsys.readouterr().err


def test_a_game_that_pretraining_never_saw_gets_exact_codes_and_the_old_ones_stay(folder):
    before, after = tokwm_jax.load_run(folder, "after_game_1"), tokwm_jax.load_run(folder)
    seen, unseen = (
        games.load(x).make(resolve("quick").env.options(1, 0)).reset().frame[0] for x in (SEEN, UNSEEN)
    )
    assert (before.tokenize(seen) == after.tokenize(seen)).all()
    errors = [np.abs(run.decode(run.tokenize(unseen)) - unseen.astype(int)).max() for run in (before, after)]
    assert errors[0] > 50 and errors[1] <= 1


def test_a_run_stopped_after_its_dictionary_grew_ends_as_an_unbroken_one(folder, tmp_path, monkeypatch):
    stop_in_training(monkeypatch, minatar.MinAtarPool, envs=8, step=26)
    assert [train(tmp_path, f"--pretrained={folder}") for _ in range(2)] == [interrupt.UNFINISHED, 0]
    assert 160 <= json.loads((tmp_path / "run.json").read_text())["resumed_at"][0] < 256
    assert weights(tmp_path) == weights(folder)


def test_the_policy_can_learn_from_real_play_alone(folder, tmp_path):
    assert (
        train(tmp_path, f"--pretrained={folder}", "--config.imagine.batch=0", "--config.imagine.real.batch=4")
        == 0
    )
    logged = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    assert "policy/imagined_reward" not in logged and logged["policy/grad_norm"] > 0


def test_an_export_stands_for_the_checkpoint_and_the_pretraining(folder, tmp_path, capsys):
    command = ["export", str(folder), "--checkpoint=after_game_1", f"--out={tmp_path / 'out'}"]
    assert [main(command) for _ in range(2)] == [0, 2]
    exported, kept = saved.load(tmp_path / "out"), saved.load(folder, "after_game_1")
    assert exported.step == 128 and same(exported.params, kept.params)
    assert same(*(pretrained.load(x, kept.config).weights for x in (tmp_path / "out", folder)))
    assert (
        main(["continual", f"--workdir={tmp_path / 'out'}"]) == 2
        and "is an export" in capsys.readouterr().err
    )


def test_recorded_play_is_pretrained_on_and_charged(folder, tmp_path):
    assert (
        main(["evaluate", str(folder), f"--games={SEEN}", "--episodes=4", f"--record={tmp_path / 'play'}"])
        == 0
    )
    settings = [f"--config={folder / 'config.json'}", f"--workdir={tmp_path}"]
    assert main(["pretrain", *settings, f"--data={tmp_path / 'play'}"]) == 0
    recorded = sum(len(found.episode.frames) for found in episodes.read(tmp_path / "play"))
    assert pretrained.load(tmp_path, saved.load(folder).config).steps == recorded <= 44


def test_tensorboard_gets_the_settings_and_a_clip_of_each_game_at_each_evaluation(folder):
    (events,) = (path.read_bytes() for path in folder.glob("tensorboard/metrics/events*"))
    assert events.count(b"GIF89a") == 2 * 3 and b'"kind": "patches"' in events


def test_a_baseline_with_lateral_layers_runs_on_small_frames(tmp_path):
    assert train(tmp_path, "--config.agent=progress_compress", "--config.ewc.batches=1") == 0
    assert saved.load(tmp_path).params["base"]["params"]["layer1"]["kernel"].shape == (3, 3, 32, 16)
