import numpy as np
import pandas as pd
import pytest
from scipy import stats

from endec.metrics.bootstrap import MIN_GROUP_COUNT, bootstrap_confidence_interval, bootstrap_group_totals

IS_CORRECT = pd.Series(np.arange(400) % 5 > 0)  # An accuracy of 0.8, with a standard error of 0.02.
GROUPS = pd.Series(range(400))


def test_confidence_interval_matches_normal_approximation():
    expected = [0.8 - 1.96 * 0.02, 0.8 + 1.96 * 0.02]
    assert bootstrap_confidence_interval(IS_CORRECT, GROUPS) == pytest.approx(expected, abs=0.006)


def test_confidence_interval_ignores_duplicates_within_groups():
    values = IS_CORRECT.repeat(7).reset_index(drop=True)
    groups = GROUPS.repeat(7).reset_index(drop=True)
    assert bootstrap_confidence_interval(values, groups) == bootstrap_confidence_interval(IS_CORRECT, GROUPS)


def test_confidence_interval_has_width_when_all_groups_are_correct():
    interval = bootstrap_confidence_interval(pd.Series([True] * 10), GROUPS.head(10))
    assert interval == pytest.approx([0.6915, 1], abs=1e-3)


def test_confidence_interval_is_none_with_too_few_groups():
    assert bootstrap_confidence_interval(IS_CORRECT, GROUPS % (MIN_GROUP_COUNT - 1)) is None


def test_bootstrap_group_totals_matches_scipy():
    group_values = np.random.default_rng(0).integers(9, size=37).astype(float)
    expected = stats.bootstrap((group_values,), np.sum, n_resamples=450, method="percentile", random_state=0)
    np.testing.assert_array_equal(bootstrap_group_totals(group_values, 450), expected.bootstrap_distribution)
