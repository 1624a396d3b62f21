"""Statistics over seeds. None marks what is undefined, as one seed's error is."""

import statistics
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.stats import trim_mean

RESAMPLES = 2000


def over_seeds(values: Iterable[float | None]) -> dict[str, Any]:
    defined = [value for value in values if value is not None]
    return {
        "mean": statistics.fmean(defined) if defined else None,
        "standard_error": statistics.stdev(defined) / len(defined) ** 0.5 if len(defined) > 1 else None,
        "seeds": len(defined),
    }


def interquartile(scores: np.ndarray) -> dict[str, Any]:
    """The interquartile mean of scores [seeds, games], with a 95% interval from a bootstrap that redraws
    the seeds within each game (Agarwal et al., 2021)."""
    if not scores.size:
        return {"mean": None, "interval": None}
    seeds, games = scores.shape
    drawn = scores[np.random.default_rng(0).integers(seeds, size=(RESAMPLES, seeds, games)), np.arange(games)]
    interval = np.percentile(trim_mean(drawn.reshape(RESAMPLES, -1), 0.25, axis=1), [2.5, 97.5])
    return {
        "mean": float(trim_mean(scores.ravel(), 0.25)),
        "interval": interval.tolist() if seeds > 1 else None,
    }
