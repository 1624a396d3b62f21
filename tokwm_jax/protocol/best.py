"""Which of a run's evaluations is its best. No metric depends on it."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tokwm_jax.core import scores

Row = Mapping[str, Any]  # of `evaluations.jsonl`


def _unit(game: str, seen: Sequence[float]) -> float:
    """The points in 1 of its normalised score. Without reference scores, from the worst seen to the best."""
    low, high = scores.references(game) or (min(seen), max(seen))
    return high - low or 1.0


def step_of(rows: Iterable[Row]) -> int:
    """The rows are one mode's, in order, and each step has every game. A tie keeps the earlier step.

    Each step is set against the best before it on the scales known by then, so no verdict is taken back.
    """
    by_step: dict[int, dict[str, float]] = defaultdict(dict)
    for row in rows:
        by_step[row["step"]][row["game"]] = statistics.mean(row["returns"])
    best, seen = min(by_step), defaultdict(list)
    for step, means in by_step.items():
        for game, mean in means.items():
            seen[game].append(mean)
        gains = [(mean - by_step[best][game]) / _unit(game, seen[game]) for game, mean in means.items()]
        if sum(gains) > 0:
            best = step
    return best
