"""What a score is set against: whole games, a whole blindfold, and one scale for `best`."""

import json

import numpy as np
import pytest

from tokwm_jax.analysis import aggregate
from tokwm_jax.cli.main import main
from tokwm_jax.core import scores
from tokwm_jax.core.types import EnvOptions, Step, Task
from tokwm_jax.protocol import best
from tokwm_jax.protocol.evaluate import FOR_BLINDFOLD, Match


def test_a_pong_that_is_cut_short_gets_no_human_normalised_score(tmp_path, capsys):
    run = [
        "--config=smoke",
        "--config.agent=random",
        "--config.games=Pong,probe:catch",
        f"--workdir={tmp_path / 'a'}",
    ]
    assert (
        main(["continual", *run, "--config.evaluation.max_steps=60", "--config.evaluation.controls=no"]) == 0
    )
    rows = [json.loads(line) for line in (tmp_path / "a" / "evaluations.jsonl").read_text().splitlines()]
    assert {(row["game"], *row["cut"]) for row in rows} == {
        ("Pong", True, True),
        ("probe:catch", False, False),
    }

    assert main(["evaluate", str(tmp_path / "a"), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["games"]
    assert found["Pong"]["normalised"] is None and found["probe:catch"]["normalised"] is not None
    assert main(["report", str(tmp_path), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    pong, catch = report["runs"][0]["modes"]["agnostic"]["normalised"]
    assert pong == [None] * 3 and report["arms"]["a"]["modes"]["agnostic"]["final"]["mean"] == catch[-1]
    assert "cut most episodes of Pong" in str(report["omissions"])


def test_most_means_more_than_half():
    assert scores.normalised("Krull", 1598, [True, False]) == 0
    assert scores.normalised("Krull", 1598, [True, True, False]) is None


class Clock:
    """Shows the time, in two bytes, for 1,200 steps."""

    def __init__(self, options):
        self.time = -1

    def reset(self):
        return self.step(None)

    def step(self, actions, ids=None):
        self.time += 1
        flags = (np.array([x]) for x in (self.time == 0, self.time == 1200, self.time == 1200))
        return Step(np.uint8([divmod(self.time, 256)]), np.zeros(1), *flags)


def test_the_blindfold_sees_a_whole_episode_before_any_of_it_again():
    options, task, row = EnvOptions(1, 0, 0, 9999, False), Task(0, False, None), np.zeros(1, int)
    sighted = Match(Clock(options), task, record=FOR_BLINDFOLD)
    blind = Match(Clock(options), task, blindfold=sighted)
    for time in range(1200):
        sighted.show(time, row)
        sighted.advance(row)
    shown = [blind.show(time, row) for time in (1000, 1199, 1200)]
    assert [(step.frame[0] @ [256, 1], step.first[0]) for step in shown] == [(1000, 0), (1199, 0), (0, 1)]


def rows(*steps):
    return [
        {"step": step, "game": game, "returns": [score]}
        for step, games in enumerate(steps)
        for game, score in games.items()
    ]


def test_raw_points_do_not_outweigh_a_normalised_score_for_best():
    """Losing 0.9 of catch is worse than gaining a tenth of the range of a game that counts in thousands."""
    start = {"probe:catch": 0, "gym:Big": 0}
    first, second = {"probe:catch": 10, "gym:Big": 9000}, {"probe:catch": 1, "gym:Big": 10_000}
    assert (
        best.step_of(rows(start, first, second)) == 1 and best.step_of(rows(start, second, first, first)) == 2
    )
    assert best.step_of(rows({"gym:Big": -5}, {"gym:Big": 0}, {"gym:Big": -1})) == 1


def test_the_interquartile_means_interval_needs_five_seeds_and_covers_what_it_says():
    """A seed's three games share its luck, and the true value is 0."""
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(300, 5, 1)) + 0.5 * rng.normal(size=(300, 5, 3))
    assert aggregate.interquartile(draws[0, :4])["interval"] is None
    intervals = np.array([aggregate.interquartile(each)["interval"] for each in draws])
    assert 0.91 < np.mean((intervals[:, 0] < 0) & (intervals[:, 1] > 0)) < 0.99


def test_a_figure_over_seeds_has_students_interval():
    """For three seeds it is 4.303 standard errors each way, and not 2."""
    found = aggregate.over_seeds([0, 3, 6])
    assert found["interval"] == pytest.approx([3 - 4.303 * 3**0.5, 3 + 4.303 * 3**0.5], abs=1e-3)
    assert aggregate.over_seeds([1])["interval"] is None
