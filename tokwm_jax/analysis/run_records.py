"""`runs.csv`: a row for each run, game and mode, for a user's own analysis."""

from collections.abc import Iterator
from typing import Any

from tokwm_jax.analysis import metrics
from tokwm_jax.analysis.arms import Arms, settings_of
from tokwm_jax.analysis.runs import CONTROLS, RunLogs

RUN = ("arm", "seed", "folder", "finished", "pretraining_steps", "online_steps", "training_seconds")
SCORES = ("start", "just_trained", "final", "just_trained_normalised", "final_normalised")
COLUMNS = (*RUN, "game", "mode", *SCORES, "forgetting", "transfer", *CONTROLS)


def _games(run: RunLogs, peers: list[RunLogs]) -> Iterator[list[Any]]:
    summary = metrics.summarise(run, peers)
    for mode, figures in summary["modes"].items():
        for index, game in enumerate(summary["games"]):
            returns, normalised = figures["returns"][index], figures["normalised"][index]
            learned = run.games.index(game) + 1
            scores = returns[0], returns[learned], returns[-1], normalised[learned], normalised[-1]
            changes = (figures[f"{name}_matrix"]["row_means"][index] for name in ("forgetting", "transfer"))
            controls = ((summary["scores"][game][name] or {}).get("mean") for name in CONTROLS)
            yield [game, mode, *scores, *changes, *controls]


def _cell(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list) else value


def records(arms: Arms, pooled: bool) -> list[list[Any]]:
    """Under a header, with a column for each setting in which any two runs differ. With `pooled`, an arm's
    runs share the normaliser of F and Z."""
    every = [settings_of(run) for runs in arms.values() for run in runs]
    keys = dict.fromkeys(key for own in every for key in own)
    different = [key for key in keys if any(own.get(key) != every[0].get(key) for own in every)]
    rows: list[list[Any]] = [[*COLUMNS, *(f"config.{key}" if key in COLUMNS else key for key in different)]]
    for name, runs in arms.items():
        for run in runs:
            identity = name, run.config.get("seed"), str(run.folder), run.finished
            cost = run.offline_steps, run.boundaries[-1], run.training_seconds
            own = list(map(_cell, map(settings_of(run).get, different)))
            rows += [[*identity, *cost, *row, *own] for row in _games(run, runs if pooled else [run])]
    return rows
