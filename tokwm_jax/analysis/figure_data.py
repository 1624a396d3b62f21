"""The numbers that the figures draw, and the same as records for CSV."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tokwm_jax.analysis import completeness, study_tables
from tokwm_jax.analysis.aggregate import half_width, over_seeds
from tokwm_jax.analysis.arms import Arms, precedence
from tokwm_jax.analysis.runs import MODES, RunLogs


class Point(NamedTuple):
    step: int
    games_trained: float
    mean: float
    standard_error: float | None
    seeds: int
    half_width: float | None  # of the 95% interval


def drawn(arms: Arms) -> Arms:
    """The runs that the tables count, the method's first. An arm that has none shows how far it has come."""
    counted, shown = completeness.counted(arms)[0], {}
    for name in sorted(arms, key=lambda name: precedence(name, arms[name][0].config.get("agent"))):
        shown[name] = counted[name] or [run for run in arms[name] if run.games == arms[name][0].games]
    return shown


def _first_mode(runs: Sequence[RunLogs]) -> str:
    return (runs[0].modes or MODES)[0]


def curve(runs: Sequence[RunLogs], game: str) -> list[Point]:
    """Where every seed has an evaluation. Time is counted in games, so that different budgets line up."""
    mode = _first_mode(runs)
    seeds = [{run.games_trained(row): row for row in run.select(game, mode)} for run in runs]
    points = []
    for time, row in seeds[0].items():
        if len(means := [seed[time].mean for seed in seeds if time in seed]) == len(seeds):
            found = over_seeds(means, [run.lineage for run in runs])
            figures = found["mean"], found["standard_error"], found["seeds"], half_width(found)
            points.append(Point(row.step, time, *figures))
    return points


def curve_records(arms: Arms) -> list[list[Any]]:
    rows = [
        [name, _first_mode(runs), game, *point]
        for name, runs in drawn(arms).items()
        for game in dict.fromkeys(runs[0].games)
        for point in curve(runs, game)
    ]
    return [["arm", "mode", "game", *Point._fields], *rows]


def run_records(name: str, run: RunLogs) -> list[list[Any]]:
    rows = [
        [name, row.mode, row.game, row.step, row.mean, row.error, len(row.returns)] for row in run.evaluations
    ]
    return [["arm", "mode", "game", "step", "mean", "standard_error", "episodes"], *rows]


def matrix(figures: Mapping[str, Any], name: str, cycle: int) -> dict[str, Any] | None:
    """One arm's in one mode, unless it has fewer cycles. `name` is "forgetting" or "transfer"."""
    if cycle >= len(figures["by_cycle"]):
        return None
    return (figures["by_cycle"][cycle] if cycle else figures)[f"{name}_matrix"]


def matrix_records(comparison: Mapping[str, Any], name: str, cycle: int) -> list[list[Any]]:
    rows: list[list[Any]] = [["arm", "mode", "game", "trained", "position", "mean", "seeds"]]
    for arm_name, arm in study_tables.arms_of(comparison):
        for mode, figures in arm["modes"].items():
            if found := matrix(figures, name, cycle):
                rows += [
                    [arm_name, mode, game, trained, position, cell, len(arm["seeds"])]
                    for game, cells in zip(dict.fromkeys(arm["sequence"]), found["cells"], strict=True)
                    for position, (trained, cell) in enumerate(zip(arm["sequence"], cells, strict=True), 1)
                    if cell is not None
                ]
    return rows
