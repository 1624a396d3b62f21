"""Isolated forgetting F and zero-shot transfer Z (section 4.2). None marks what is undefined."""

import statistics
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tokwm_jax.analysis.runs import MODES, Evaluation, RunLogs
from tokwm_jax.core import scores
from tokwm_jax.core.errors import InputError

Matrix = list[list[float | None]]


def mean(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return statistics.fmean(defined) if defined else None


def margins(cells: Matrix) -> dict[str, Any]:
    """A matrix with the means of Tables 5-12. The overall mean is over cells, not over row means."""
    return {
        "cells": cells,
        "row_means": [mean(row) for row in cells],
        "column_means": [mean(column) for column in zip(*cells, strict=True)],
        "mean": mean(cell for row in cells for cell in row),
    }


def changes(returns: Matrix, peaks: Sequence[float], sequence: Sequence[str]) -> tuple[Matrix, Matrix]:
    """F and Z, with a row for each distinct game and a column for each task trained.

    `returns[i][j]` is game i's after j tasks, from j = 0. `peaks[i]` is its largest absolute return.
    """
    forgetting: Matrix = []
    transfer: Matrix = []
    for game, row, peak in zip(dict.fromkeys(sequence), returns, peaks, strict=True):
        learned = sequence.index(game)
        forgetting.append([None] * len(sequence))
        transfer.append([None] * len(sequence))
        for task, trained in enumerate(sequence):
            before, after = row[task], row[task + 1]
            if before is None or after is None or peak == 0 or trained == game:
                continue
            if task > learned:
                forgetting[-1][task] = (before - after) / peak
            else:
                transfer[-1][task] = (after - before) / peak
    return forgetting, transfer


class Changes(NamedTuple):
    """Section 4.2. The matrices are [game, game trained], with NaN where a cell is undefined."""

    forgetting: float | None
    transfer: float | None
    forgetting_matrix: np.ndarray
    transfer_matrix: np.ndarray


def forgetting_and_transfer(returns: ArrayLike, peaks: ArrayLike | None = None) -> Changes:
    """F and Z from `returns` [N, N + 1]: each game's before any training, and after each game.

    `peaks` [N] are the normalisers: by default each row's largest absolute return. NaN is a missing return.
    """
    try:
        table = np.array(returns, float)
        scale = np.array(np.nan_to_num(np.abs(table)).max(-1) if peaks is None else peaks, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"returns and peaks must be arrays of numbers: {error}") from error
    if table.ndim != 2 or table.shape[1] != len(table) + 1 or np.isinf(table).any():
        raise InputError(
            f"returns must be finite and [N, N + 1], starting before training; got {list(table.shape)}"
        )
    if scale.shape != (len(table),) or not (np.isfinite(scale) & (scale >= 0)).all():
        raise InputError(f"peaks must be {len(table)} numbers, none below 0")
    cells = [[None if np.isnan(value) else value for value in row] for row in table.tolist()]
    found = changes(cells, scale.tolist(), [str(game) for game in range(len(table))])
    return Changes(
        *(margins(matrix)["mean"] for matrix in found), *(np.array(matrix, float) for matrix in found)
    )


def _at_boundaries(run: RunLogs, game: str, mode: str) -> list[Evaluation | None]:
    rows = {row.tasks_done: row for row in run.select(game, mode) if row.boundary}
    return [rows.get(done) for done in range(run.tasks + 1)]


def _score(row: Evaluation | None) -> dict[str, Any] | None:
    return row and {"mean": row.mean, "standard_error": row.error, "episodes": len(row.returns)}


def peak(runs: Sequence[RunLogs], game: str, mode: str) -> float:
    """The normaliser of F and Z: the largest absolute mean return."""
    return max((abs(row.mean) for run in runs for row in run.select(game, mode)), default=0.0)


def _summarise_mode(run: RunLogs, games: list[str], mode: str, peers: Sequence[RunLogs]) -> dict[str, Any]:
    returns = [[row.mean if row else None for row in _at_boundaries(run, game, mode)] for game in games]
    peaks = [peak(peers, game, mode) for game in games]
    forgetting, transfer = map(margins, changes(returns, peaks, run.games))
    return {
        "forgetting": forgetting["mean"],
        "transfer": transfer["mean"],
        "returns": returns,
        "normalised": [
            [None if score is None else scores.normalised(game, score) for score in row]
            for game, row in zip(games, returns, strict=True)
        ],
        "forgetting_matrix": forgetting,
        "transfer_matrix": transfer,
    }


def summarise(run: RunLogs, peers: Sequence[RunLogs] = ()) -> dict[str, Any]:
    """All of a run's figures, as `report --json` prints them. `peers` give the normalisers in its place."""
    games = list(dict.fromkeys(run.games))
    modes = [mode for mode in MODES if any(row.mode == mode for row in run.evaluations)]
    main = modes[0] if modes else MODES[0]
    results = {}
    for game in games:
        learned, boundaries = run.games.index(game) + 1, _at_boundaries(run, game, main)
        results[game] = {
            **{
                control: _score(next(iter(run.select(game, control)), None)) for control in ("random", "held")
            },
            "blindfolded": _score(_at_boundaries(run, game, "blindfolded")[learned]),
            "just_trained": _score(boundaries[learned]),
            "final": _score(boundaries[-1]),
        }
    by_mode = {mode: _summarise_mode(run, games, mode, peers or [run]) for mode in modes}
    return {
        "folder": str(run.folder),
        "agent": run.config.get("agent"),
        "seed": run.config.get("seed"),
        "games": games,
        "sequence": run.games,
        "cycles": run.config["cycles"],
        "steps_per_game": run.config["steps_per_game"],
        "last_step": run.evaluations[-1].step,
        "finished": bool(modes)
        and all(row[-1] is not None for mode in by_mode.values() for row in mode["returns"]),
        "pretrained": run.pretrained,
        "scores_mode": main,
        "scores": results,
        "modes": by_mode,
    }
