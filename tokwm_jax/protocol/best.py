"""Which of a run's evaluations is its best. No metric depends on it."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from tokwm_jax.core import scores

Row = Mapping[str, Any]  # of `evaluations.jsonl`


def gain(new: Row, old: Row) -> float:
    """In one game's normalised score. Without one, as a share of the larger return, so that no game's raw
    points outweigh the others."""
    means = [statistics.mean(row["returns"]) for row in (new, old)]
    after, before = (
        scores.normalised(row["game"], mean, row.get("cut"))
        for row, mean in zip((new, old), means, strict=True)
    )
    if after is not None and before is not None:
        return after - before
    larger = max(map(abs, means))
    return means[0] / larger - means[1] / larger if larger else 0.0


def step_of(rows: Iterable[Row]) -> int:
    """The rows are one mode's, in order, and each step has every game. A tie keeps the earlier step."""
    by_step: dict[int, dict[str, Row]] = defaultdict(dict)
    for row in rows:
        by_step[row["step"]][row["game"]] = row
    best = min(by_step)
    for step, games in by_step.items():
        if sum(gain(row, by_step[best][game]) for game, row in games.items()) > 0:
            best = step
    return best
