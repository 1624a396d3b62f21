"""Isolated forgetting F and zero-shot transfer Z (section 4.2). None marks what is undefined."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tokwm_jax.analysis.aggregate import mean
from tokwm_jax.analysis.runs import MODES, Evaluation, RunLogs
from tokwm_jax.core import limits
from tokwm_jax.core.errors import InputError

Matrix = list[list[float | None]]


def margins(cells: Matrix) -> dict[str, Any]:
    """A matrix with the means of Tables 5-12. The overall mean is over cells, not over row means."""
    return {
        "cells": cells,
        "row_means": [mean(row) for row in cells],
        "column_means": [mean(column) for column in zip(*cells, strict=True)],
        "mean": mean(cell for row in cells for cell in row),
    }


def applicable(sequence: Sequence[str], name: str, cycle: int = 0) -> list[list[bool]]:
    """Which cells the matrix of "forgetting" or "transfer" has in a cycle, as `changes` lays it out."""
    return [
        [
            trained != game and (cycle > 0 or task > sequence.index(game)) == (name == "forgetting")
            for task, trained in enumerate(sequence)
        ]
        for game in dict.fromkeys(sequence)
    ]


def changes(
    returns: Matrix, peaks: Sequence[float], sequence: Sequence[str], cycle: int = 0
) -> tuple[Matrix, Matrix]:
    """F and Z, with a row for each distinct game and a column for each task trained.

    `returns[i][j]` is game i's after j tasks, from j = 0. `peaks[i]` is its largest absolute return.
    After cycle 0 every game has been learned, so every change is forgetting, and none is transfer.
    """
    forgetting: Matrix = []
    transfer: Matrix = []
    for game, row, peak in zip(dict.fromkeys(sequence), returns, peaks, strict=True):
        learned = sequence.index(game)
        forgetting.append([None] * len(sequence))
        transfer.append([None] * len(sequence))
        for task, trained in enumerate(sequence):
            before, after = row[cycle * len(sequence) + task :][:2]
            if before is None or after is None or peak == 0 or trained == game:
                continue
            if cycle or task > learned:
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
    if table.ndim != 2 or table.shape[1] != len(table) + 1 or (np.abs(table) > limits.RETURN).any():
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


def _drops(
    run: RunLogs, returns: Matrix, peaks: Sequence[float], cycle: int | None = None
) -> Iterator[float]:
    """Each game's falls from its first just-trained score to every later boundary; or, for one cycle, from
    its latest just-trained score to that cycle's boundaries."""
    length = len(run.games)
    for game, row, unit in zip(dict.fromkeys(run.games), returns, peaks, strict=True):
        trained = [done for done in range(1, len(row)) if run.games[(done - 1) % length] == game]
        if cycle is None:
            pairs = [(row[trained[0]], later) for later in row[trained[0] + 1 :]]
        else:
            pairs = [
                (row[max(earlier for earlier in trained if earlier < done)], row[done])
                for done in range(cycle * length + 1, (cycle + 1) * length + 1)
                if done > trained[0] and done not in trained
            ]
        for before, after in pairs:
            if before is not None and after is not None and unit:
                yield (before - after) / unit


def summarise_mode(run: RunLogs, mode: str, peers: Sequence[RunLogs]) -> dict[str, Any]:
    games = list(dict.fromkeys(run.games))
    returns = [[row.mean if row else None for row in _at_boundaries(run, game, mode)] for game in games]
    peaks = [peak(peers, game, mode) for game in games]
    forgetting, transfer = map(margins, changes(returns, peaks, run.games))
    cycles = [margins(changes(returns, peaks, run.games, cycle)[0]) for cycle in range(run.config["cycles"])]
    return {
        "forgetting": forgetting["mean"],
        "transfer": transfer["mean"],
        "worst_drop": max(_drops(run, returns, peaks), default=None),
        "returns": returns,
        "normalised": [
            [row.normalised if row else None for row in _at_boundaries(run, game, mode)] for game in games
        ],
        "forgetting_matrix": forgetting,
        "transfer_matrix": transfer,
        "by_cycle": [
            {
                "forgetting": matrix["mean"],
                "worst_drop": max(_drops(run, returns, peaks, cycle), default=None),
                "forgetting_matrix": matrix,
            }
            for cycle, matrix in enumerate(cycles)
        ],
    }


def untrained_scores(run: RunLogs, game: str) -> dict[str, Any]:
    """Of a game that is only scored. It enters no mean over games, nor F or Z."""
    boundaries = _at_boundaries(run, game, "agnostic")
    random = next(iter(run.select(game, "random")), None)
    return {"random": _score(random), "start": _score(boundaries[0]), "final": _score(boundaries[-1])}


def summarise(run: RunLogs, peers: Sequence[RunLogs] = ()) -> dict[str, Any]:
    """All of a run's figures, as `report --json` prints them. `peers` give the normalisers in its place."""
    games = list(dict.fromkeys(run.games))
    main = (run.modes or MODES)[0]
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
    return {
        "folder": str(run.folder),
        "agent": run.config.get("agent"),
        "seed": run.config.get("seed"),
        "games": games,
        "sequence": run.games,
        "cycles": run.config["cycles"],
        "steps_per_game": run.config["steps_per_game"],
        "budgets": run.config.get("budgets", []),
        "online_steps": run.boundaries[-1],
        "last_step": run.evaluations[-1].step,
        "finished": run.finished,
        "holes": [hole._asdict() for hole in run.holes],
        "smoke": run.is_smoke,
        "pretrained": run.pretrained,
        "pretraining_steps": run.offline_steps,
        "scores_mode": main,
        "scores": results,
        "untrained": {game: untrained_scores(run, game) for game in run.untrained},
        "modes": {mode: summarise_mode(run, mode, peers or [run]) for mode in run.modes},
    }
