"""Statistics over seeds. None marks what is undefined, as one seed's error is."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tokwm_jax.core.statistics import critical

FEWEST_FOR_IQM = 5  # seeds; with fewer, leaving one out says little about a trimmed mean


def mean(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return statistics.fmean(defined) if defined else None


def standard_error(values: Sequence[float]) -> float | None:
    if len(values) < 2:
        return None
    return statistics.stdev(values) / math.sqrt(len(values))


def _interval(centre: float, error: float, seeds: int) -> list[float]:
    half = critical(seeds - 1) * error
    return [centre - half, centre + half]


def half_width(figure: Mapping[str, Any]) -> float | None:
    """What follows the sign ±."""
    return figure["interval"] and (figure["interval"][1] - figure["interval"][0]) / 2


def over_seeds(values: Iterable[float | None], lineages: Sequence[str] | None = None) -> dict[str, Any]:
    """With Student's 95% interval. Runs of one lineage are averaged first, and count as one seed."""
    families = defaultdict(list)
    for index, value in enumerate(values):
        if value is not None:
            families[lineages[index] if lineages else index].append(value)
    samples = [statistics.fmean(family) for family in families.values()]
    centre, error = mean(samples), standard_error(samples)
    interval = None if centre is None or error is None else _interval(centre, error, len(samples))
    return {"mean": centre, "standard_error": error, "seeds": len(samples), "interval": interval}


def interquartile(scores: np.ndarray, lineages: Sequence[str] | None = None) -> dict[str, Any]:
    """The interquartile mean of scores [runs, games] (Agarwal et al., 2021), with Student's 95% interval.

    Its error is the jackknife's over whole seeds, since the games of one run are not independent.
    """
    from scipy.stats import trim_mean  # slow to import, and reading a run does not need it

    if not scores.size:
        return {"mean": None, "interval": None}

    def middle(rows: np.ndarray) -> float:
        return float(trim_mean(rows.ravel(), 0.25))

    family = np.array(lineages or range(len(scores)))
    without = (
        [middle(scores[family != one]) for one in np.unique(family)]
        if len(set(family)) >= FEWEST_FOR_IQM
        else []
    )
    spread, centre = standard_error(without), middle(scores)
    interval = None if spread is None else _interval(centre, spread * (len(without) - 1), len(without))
    return {"mean": centre, "interval": interval}
