import importlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, f1_score, recall_score

from endec.metrics.significance import apply_holm_correction, compute_pairwise_differences, compute_run_metrics

CLASSES = ["a", "b", "c"]
IMAGE_COUNT = 120
TRUE_LABELS = np.tile(CLASSES, IMAGE_COUNT // len(CLASSES))
SINGLETON_GROUPS = np.arange(IMAGE_COUNT)


def make_predictions(seed, run_count=1, noise_fraction=0.3):
    """Replace a fraction of the true labels with random ones, which include the unknown class `d`."""
    rng = np.random.default_rng(seed)
    shape = (run_count, IMAGE_COUNT)
    return np.where(rng.random(shape) < noise_fraction, rng.choice([*CLASSES, "d"], shape), TRUE_LABELS)


@pytest.fixture(scope="module", params=[1, 3], ids=["one_seed", "three_seeds"])
def simulated_error_rates(request):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(Path(__file__).parents[2])
        simulation = importlib.import_module("benchmarks.accuracy.comparison_errors")
    return simulation.compute_error_rates(
        patient_count=60, seed_count=request.param, trial_count=200, resample_count=100
    )


@pytest.fixture(scope="module")
def identical_model_differences():
    """The comparison of two identical models, on a test set in which the class `c` is a single group."""
    groups = np.where(TRUE_LABELS == "c", -1, SINGLETON_GROUPS)
    predictions = {"x": make_predictions(1), "y": make_predictions(1)}
    return compute_pairwise_differences(TRUE_LABELS, predictions, groups).set_index("measure")


def test_compute_run_metrics_matches_scikit_learn():
    predictions = make_predictions(0)
    expected = [
        accuracy_score(TRUE_LABELS, predictions[0]),
        f1_score(TRUE_LABELS, predictions[0], average="macro", labels=CLASSES),
        *recall_score(TRUE_LABELS, predictions[0], average=None, labels=CLASSES),
    ]
    assert compute_run_metrics(TRUE_LABELS, predictions).iloc[0].tolist() == pytest.approx(expected)


def test_apply_holm_correction_ignores_missing_p_values():
    corrected = apply_holm_correction(pd.Series([0.04, 0.01, np.nan, 0.03, 0.6]))
    assert corrected.tolist() == pytest.approx([0.09, 0.04, np.nan, 0.09, 0.6], nan_ok=True)


def test_pairwise_differences_have_nominal_false_positive_rate(simulated_error_rates):
    assert 0.02 <= simulated_error_rates["accuracy_called_different"] <= 0.08


def test_pairwise_differences_control_familywise_error_rate(simulated_error_rates):
    assert simulated_error_rates["anything_supported"] <= 0.06


def test_pairwise_differences_have_nominal_interval_coverage(simulated_error_rates):
    assert 0.91 <= simulated_error_rates["accuracy_covered"] <= 0.98


def test_pairwise_differences_keep_interval_width_with_duplicate_images():
    repeat_count = 7
    predictions = {"x": make_predictions(1), "y": make_predictions(2)}
    repeated_predictions = {name: np.tile(labels, repeat_count) for name, labels in predictions.items()}
    original = compute_pairwise_differences(TRUE_LABELS, predictions, SINGLETON_GROUPS)
    repeated = compute_pairwise_differences(
        np.tile(TRUE_LABELS, repeat_count), repeated_predictions, np.tile(SINGLETON_GROUPS, repeat_count)
    )
    assert (repeated.high - repeated.low).tolist() == pytest.approx((original.high - original.low).tolist(), rel=0.06)


def test_pairwise_differences_perfect_single_run_is_significant():
    predictions = {"x": TRUE_LABELS[np.newaxis], "y": make_predictions(3, run_count=3, noise_fraction=0.6)}
    assert compute_pairwise_differences(TRUE_LABELS, predictions, SINGLETON_GROUPS).supported[0]


def test_pairwise_differences_outlier_seed_is_not_significant():
    predictions = {
        "x": np.vstack([TRUE_LABELS, make_predictions(1, run_count=2, noise_fraction=0.6)]),
        "y": make_predictions(3, run_count=3, noise_fraction=0.6),
    }
    assert not compute_pairwise_differences(TRUE_LABELS, predictions, SINGLETON_GROUPS).supported.any()


def test_pairwise_differences_identical_models_are_not_significant(identical_model_differences):
    assert identical_model_differences.p["accuracy"] == 1
    assert not identical_model_differences.supported.any()


def test_pairwise_differences_identical_models_have_nonzero_interval(identical_model_differences):
    assert identical_model_differences.low["accuracy"] < 0 < identical_model_differences.high["accuracy"]


def test_pairwise_differences_skip_class_with_too_few_groups(identical_model_differences):
    assert identical_model_differences.p.isna().tolist() == [False, False, False, False, True]


@given(st.integers(0, 999), st.integers(1, 3))
def test_pairwise_differences_are_antisymmetric(seed, run_count):
    x = make_predictions(seed, run_count)
    y = make_predictions(seed + 1)
    groups = SINGLETON_GROUPS // 5
    x_minus_y = compute_pairwise_differences(TRUE_LABELS, {"x": x, "y": y}, groups, resample_count=20)
    y_minus_x = compute_pairwise_differences(TRUE_LABELS, {"y": y, "x": x}, groups, resample_count=20)
    assert np.allclose(x_minus_y.p, y_minus_x.p)
    assert np.allclose(x_minus_y.low, -y_minus_x.high)
    assert (x_minus_y.p <= x_minus_y.p_corrected).all()
