"""Against printed tables of Student's t, and against SciPy's own tests."""

import numpy as np
import pytest
from scipy import stats

from tokwm_jax.core import statistics


def test_an_interval_is_students():
    """The standard error of both is 1. Tables give 2.776 for four degrees of freedom and 12.706 for one."""
    assert statistics.margin([-1, -1, -1, -1, 4]) == pytest.approx(2.776, abs=1e-3)
    assert statistics.margin([0, 2]) == pytest.approx(12.706, abs=1e-3)
    assert statistics.margin([1]) is None


def test_above_agrees_with_welchs_and_the_paired_test():
    rng, answers = np.random.default_rng(0), set()
    for _ in range(200):
        ours, others = rng.normal(2, rng.uniform(0.3, 3), 4), rng.normal(0, 1, 4)
        welch, paired = stats.ttest_ind(ours, others[:3], equal_var=False), stats.ttest_rel(ours, others)
        found = statistics.above(ours, others[:3]), statistics.above_in_pairs(ours, others)
        assert found == tuple(test.pvalue < 0.05 and test.statistic > 0 for test in (welch, paired))
        answers.add(found)
    assert len(answers) == 4


def test_one_seed_is_above_nothing_and_scores_that_never_vary_are_compared_as_they_are():
    assert not statistics.above([9], [0, 1]) and not statistics.above_in_pairs([9], [0])
    assert statistics.above([1, 1], [0, 0]) and not statistics.above([1, 1], [1, 1])
