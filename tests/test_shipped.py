"""The agent inside the package, and the manual's walk-through, which starts from it."""

import csv
import json
import re
import shlex

import numpy as np
import pytest
from PIL import Image

from experiments import score_tables
from tests.helpers import ROOT, same
from tokwm_jax.analysis import runs
from tokwm_jax.cli.export import rounded
from tokwm_jax.cli.main import main
from tokwm_jax.runs import saved
from tokwm_jax.runtime import shipped

FOLDER = shipped.FOLDER / "atari"


def files():
    return {path: path.stat().st_mtime_ns for path in FOLDER.rglob("*") if path.is_file()}


def test_it_is_under_8_mb():
    assert 0 < sum(path.stat().st_size for path in files()) < 8e6


def test_half_rounds_matrices_to_8_significant_bits_and_leaves_the_tokenizer():
    matrix = np.float32([[1 + 2**-7, 1 + 2**-9]])
    params = {"tokenizer": {"colours": matrix}, "policy": {"kernel": matrix, "bias": matrix[0]}}
    found = rounded(params)
    assert found["policy"]["kernel"].tolist() == [[1 + 2**-7, 1]]
    assert same(found | {"policy": found["policy"] | {"kernel": matrix}}, params)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["play", "shipped:atri"], "did you mean 'atari'"),
        (["continual", "--workdir=shipped:atari"], "is an export"),
        (["pretrain", "--config=smoke", "--workdir=shipped:atari"], "is an export"),
    ],
)
def test_mistakes(command, message, capsys):
    assert main(command) == 2 and message in capsys.readouterr().err


@pytest.mark.slow
def test_it_scores_above_its_floors(capsys):
    assert main(["evaluate", "shipped:atari", "--games=StarGunner,MsPacman", "--episodes=4", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["games"]
    for game in "StarGunner", "MsPacman":
        assert found[game]["mean"] > 2 * score_tables.floor(score_tables.summaries("atari"), game)


@pytest.mark.release
def test_the_walk_through_with_smokes_budget(tmp_path, monkeypatch):
    page, before = (ROOT / "docs" / "walkthrough.md").read_text(encoding="utf-8"), files()
    (study,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (tmp_path / "ranks.py").write_text(study.replace('"quick"', '"smoke"'))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tokwm_jax.viewer.window.has_screen", lambda: False)
    monkeypatch.setattr("tokwm_jax.runs.growth.SCORING", ())  # so that the old games' episodes can be short
    brief = {"episodes": 1, "just_trained_episodes": 1, "max_steps": 20, "controls": False}
    smaller = {
        "play": ["--steps=3"],
        "continual": [
            "--config.steps_per_game=128",
            "--config.clip_steps=0",
            *(f"--config.evaluation.{key}={value}" for key, value in brief.items()),
        ],
        "sweep": ["--seeds=0", "--config.games=probe:catch,probe:shoot", "--config.policy.frame_layers=0"],
        "report": [],
    }
    commands = [shlex.split(line)[1:] for line in re.findall(r"^tokwm .*", page, re.MULTILINE)]
    assert [command[0] for command in commands] == list(smaller)
    for command in commands:
        assert main(command + smaller[command[0]]) == 0

    with Image.open("play.gif") as video:
        assert video.n_frames > 1
    old, new = saved.load(FOLDER), saved.load(tmp_path / "runs/seven")
    assert runs.read(tmp_path / "runs/seven").games == [*old.config.games, "Alien"]
    assert all(same(old.params.experts[i].policy, new.params.experts[i].policy) for i in range(6))
    assert new.params.experts[6].played[6] == 128
    assert (old.params.tokenizer["age"][7], new.params.tokenizer["age"][7]) == (0, 128)  # Alien's book
    with (tmp_path / "figures/curves.csv").open() as table:
        assert {"Ours", "Rank 2"} <= {row["label"] for row in csv.DictReader(table)}
    assert (tmp_path / "figures/curves_column.pdf").exists()
    assert files() == before
