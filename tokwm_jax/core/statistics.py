"""Student's intervals and tests, all at 95% and two-sided."""

import math
from collections.abc import Sequence

import numpy as np

LEVEL = 0.95


def critical(degrees: float) -> float:
    """The half-width of an interval, in standard errors."""
    from scipy import special  # slow to import, and one run's report does not need it

    return float(special.stdtrit(degrees, (1 + LEVEL) / 2))


def _variance_of_mean(values: Sequence[float]) -> float:
    return float(np.var(values, ddof=1)) / len(values)


def margin(values: Sequence[float]) -> float | None:
    """Half the width of the interval for their mean. One value gives none."""
    if len(values) < 2:
        return None
    return critical(len(values) - 1) * math.sqrt(_variance_of_mean(values))


def above(ours: Sequence[float], others: Sequence[float]) -> bool:
    """Welch's test of two independent samples: whether our mean is the higher."""
    if min(len(ours), len(others)) < 2:
        return False
    gap = float(np.mean(ours) - np.mean(others))
    first, second = _variance_of_mean(ours), _variance_of_mean(others)
    if not first + second:
        return gap > 0
    degrees = (first + second) ** 2 / (first**2 / (len(ours) - 1) + second**2 / (len(others) - 1))
    return gap > critical(degrees) * math.sqrt(first + second)


def above_in_pairs(ours: Sequence[float], others: Sequence[float]) -> bool:
    """The paired test, for two figures of each seed, such as an agent's score and its own blindfold's."""
    gaps = [one - other for one, other in zip(ours, others, strict=True)]
    half_width = margin(gaps)
    return half_width is not None and float(np.mean(gaps)) > half_width
