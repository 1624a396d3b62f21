"""Whole pipelines, from pixels, learn games that cannot be played blind."""

import json

import pytest

from tests.helpers import learn
from tokwm_jax.analysis import metrics, runs


@pytest.mark.release
def test_the_pipeline_learns_the_game_that_pays_only_on_its_terminal_step(tmp_path):
    changes = {"seed": 7, "games": "probe:shoot", "steps_per_game": 12_000, "pretrain.model.updates": 800}
    changes |= {"evaluation.every": 0, "evaluation.episodes": 128}
    overrides = [f"--config.{key}={value}" for key, value in changes.items()]
    learn("--config", "probe", "--workdir", tmp_path, *overrides)

    summary = metrics.summarise(runs.read(tmp_path))
    scores = summary["scores"]["probe:shoot"]
    assert scores["just_trained"]["mean"] >= 90 and summary["modes"]["agnostic"]["returns"][0][-1] >= 90
    assert scores["blindfolded"]["mean"] < 40 and scores["random"]["mean"] < 40
    validation = json.loads((tmp_path / "pretrain" / "validation.json").read_text())["games"]["probe:shoot"]
    assert validation["done_f1"] > 0.95
    for head in ("reward", "done"):
        assert 0.8 < validation[f"{head}_rate_predicted"] / validation[f"{head}_rate_real"] < 1.25


@pytest.mark.release
@pytest.mark.parametrize(
    "arguments",
    [
        "--config=tests/narrow_paper.py",
        "--config=probe --config.agent=examples.own_agent:make",
        "--config=probe --config.model.kind=examples.own_model:make",
    ],
)
def test_the_papers_networks_and_the_examples_learn_to_catch(arguments, tmp_path):
    short = ["--config.games=probe:catch", "--config.steps_per_game=9600", "--config.evaluation.every=0"]
    learn(*arguments.split(), *short, "--workdir", tmp_path)
    scores = metrics.summarise(runs.read(tmp_path))["scores"]["probe:catch"]
    assert scores["just_trained"]["mean"] > 7.5 and scores["blindfolded"]["mean"] < 4.5  # chance is 2.5
