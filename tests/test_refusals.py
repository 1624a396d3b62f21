"""Requests that could only end badly are refused at once, with the cause."""

import json
import shutil
import sys
from unittest.mock import Mock

import numpy as np
import pytest

import tokwm_jax
from tests.test_stored import STORED
from tests.test_sweep import write_study
from tokwm_jax.cli.main import main
from tokwm_jax.core.errors import RunError
from tokwm_jax.runs import extras
from tokwm_jax.runtime import interrupt, tracking
from tokwm_jax.runtime.logs import MetricsLog

RANDOM = ["continual", "--config=smoke", "--config.agent=random", "--config.games=probe:catch"]


@pytest.mark.parametrize(
    "words, message",
    [
        (f"evaluate {STORED / 'vqvae'} --episodes 10000000", "at most 10,000"),
        (f"diagnose {STORED / 'vqvae'} --steps 10000000000", "at most 1,000,000"),
        ("continual --config smoke --config.cycles=1e9", "cycles must be at most 1000"),
        ("continual --config smoke --config.evaluation.episodes=1e7", "must be at most 10000"),
        ("continual --config smoke --config.model.layers=1e6", "must be at most 256"),
        ("sweep probe --jobs 10000000", "at most 1,000"),
    ],
)
def test_absurd_sizes(words, message, capsys):
    assert main(words.split()) == 2 and message in capsys.readouterr().err


def test_a_study_of_ten_million_seeds(tmp_path, capsys):
    assert main(write_study(tmp_path, {"a": {}}, seeds=range(10**7))) == 2
    assert "at most 1,000 seeds" in capsys.readouterr().err


def test_a_report_of_a_billion_cycles(tmp_path, capsys):
    shutil.copy(STORED / "clear" / "evaluations.jsonl", tmp_path)
    config = json.loads((STORED / "clear" / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"cycles": 1e9}))
    assert main(["report", str(tmp_path)]) == 2 and "at most 1,000" in capsys.readouterr().err


def test_a_batch_of_plans_is_not_run_end_to_end():
    run, frame = tokwm_jax.load_run(STORED / "vqvae"), np.zeros((84, 84, 3), np.uint8)
    for frames, actions in (frame, [[0, 1], [1, 0]]), (np.tile(frame, (2, 1, 1, 1, 1)), [0]):
        with pytest.raises(tokwm_jax.InputError, match="one episode's frames and one list of actions"):
            run.imagine(run.games[0], frames, actions)


def test_a_setting_of_ones_own_that_nothing_reads(tmp_path, capsys):
    tiles = {"tokenizer.kind": "examples.own_tokenizer:make", "extra.sied": 4}
    flags = [f"--config.{key}={value}" for key, value in tiles.items()]
    for command in (
        ["pretrain", "--config=smoke", *flags, f"--workdir={tmp_path / 'out'}"],
        [*write_study(tmp_path, {"a": tiles, "b": {"agent": "random"}}), "--arms=a"],
    ):
        assert main(command) == 2 and not (tmp_path / "out").exists()
        assert "reads extra.sied when it is made; they read extra.side" in capsys.readouterr().err


@pytest.mark.parametrize("read", [lambda x: x["a"], lambda x: "a" in x, lambda x: {**x}, lambda x: x.items()])
def test_every_way_of_reading_a_setting_counts(read):
    read(watched := extras.Watched({"a": 1}))
    assert watched.asked == {"a"}


def test_minutes_too_few_to_advance_end_the_loop(tmp_path, monkeypatch, capsys):
    """The time is up at once. The first start still saves step 0."""
    monkeypatch.setattr(interrupt.threading, "Timer", lambda _, call, given: Mock(start=lambda: call(*given)))
    command = [*RANDOM, f"--workdir={tmp_path}"]
    assert [main([*command, "--minutes=1"]) for _ in range(2)] == [75, 2]
    assert "ran out before anything could be saved" in capsys.readouterr().err and main(command) == 0


@pytest.mark.parametrize("loss, exit_code", [(1.0, 0), (float("nan"), 1)])
def test_weights_and_biases_hears_of_a_run_that_diverged(loss, exit_code, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", wandb := Mock())
    try:
        with MetricsLog(tmp_path, "metrics") as log:
            log.tracker = tracking.Tracker("project", tmp_path, {})
            log.add({"loss": loss}, 1)
            log.write(1)
    except RunError:
        assert exit_code
    wandb.init.return_value.finish.assert_called_once_with(exit_code=exit_code)
