"""Statistics that no finite return can overflow. None marks what is undefined, as one seed's error is."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

RESAMPLES = 2000
HEADROOM = 2.0**32  # sums are taken this much smaller; a power of two changes no digit


def average(values: Iterable[float]) -> float:
    return statistics.fmean([value / HEADROOM for value in values]) * HEADROOM


def mean(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return average(defined) if defined else None


def standard_error(values: Sequence[float]) -> float | None:
    if len(values) < 2:
        return None
    return statistics.stdev(value / HEADROOM for value in values) / math.sqrt(len(values)) * HEADROOM


def difference(first: float, second: float, unit: float) -> float:
    """(first - second) / unit."""
    return (first / 2 - second / 2) / unit * 2


def over_seeds(values: Iterable[float | None]) -> dict[str, Any]:
    defined = [value for value in values if value is not None]
    return {"mean": mean(defined), "standard_error": standard_error(defined), "seeds": len(defined)}


def interquartile(scores: np.ndarray) -> dict[str, Any]:
    """The interquartile mean of scores [seeds, games], with a 95% interval from a bootstrap that redraws
    the seeds within each game (Agarwal et al., 2021)."""
    from scipy.stats import trim_mean  # slow to import, and reading a run does not need it

    if not scores.size:
        return {"mean": None, "interval": None}
    (seeds, games), small = scores.shape, scores / HEADROOM
    drawn = small[np.random.default_rng(0).integers(seeds, size=(RESAMPLES, seeds, games)), np.arange(games)]
    interval = np.percentile(trim_mean(drawn.reshape(RESAMPLES, -1), 0.25, axis=1), [2.5, 97.5])
    return {
        "mean": float(trim_mean(small.ravel(), 0.25)) * HEADROOM,
        "interval": (interval * HEADROOM).tolist() if seeds > 1 else None,
    }
