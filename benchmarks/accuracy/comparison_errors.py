"""Measure the false positive rate and interval coverage of `endec.compare` on simulated models.

The models' errors are clustered by patient. The simulation takes a few minutes.
"""

import argparse

import numpy as np
import pandas as pd

from benchmarks.result_files import save_result
from endec.metrics.significance import SIGNIFICANCE_LEVEL, compute_pairwise_differences

_PATIENT_AND_SEED_COUNTS = [(25, 1), (60, 1), (60, 3), (300, 1), (300, 3)]
_CLASS_COUNT = 4
_MEAN_SLICES_PER_PATIENT = 6

# A slice is classified correctly if its margin is positive. The margin is a sum of these normal effects.
_MEAN_MARGIN = 1.5
_PATIENT_STD = 1
_PATIENT_BY_CONFIGURATION_STD = 0.8
_PATIENT_BY_SEED_STD = 0.4
_SEED_STD = 0.3
_SLICE_STD = 0.7
_EFFECT_SIZE = 0.7  # The additional margin of the better configuration.

# Rows of the table that `compute_pairwise_differences` returns.
_ACCURACY_ROW = 0
_FIRST_RECALL_ROW = 2


def simulate_comparison(
    rng: np.random.Generator, patient_count: int, seed_count: int, effect_size: float, resample_count: int
) -> pd.DataFrame:
    """Simulate and compare two configurations, for which some patients are difficult in both and some in only one."""
    slice_counts = rng.geometric(1 / _MEAN_SLICES_PER_PATIENT, patient_count)
    patients = np.repeat(np.arange(patient_count), slice_counts)
    targets = patients % _CLASS_COUNT
    patient_margins = rng.normal(_MEAN_MARGIN, _PATIENT_STD, patient_count)
    predictions = {}
    for name, margin_shift in {"a": effect_size, "b": 0}.items():
        margins = patient_margins + margin_shift + rng.normal(0, _PATIENT_BY_CONFIGURATION_STD, patient_count)
        margins = margins + rng.normal(0, _PATIENT_BY_SEED_STD, (seed_count, patient_count))
        if seed_count > 1:  # With one seed, the comparison is between two fixed models.
            margins += rng.normal(0, _SEED_STD, (seed_count, 1))
        is_correct = rng.normal(margins[:, patients], _SLICE_STD) > 0
        incorrect_classes = (targets + rng.integers(1, _CLASS_COUNT, is_correct.shape)) % _CLASS_COUNT
        predictions[name] = np.where(is_correct, targets, incorrect_classes)
    return compute_pairwise_differences(targets, predictions, patients, resample_count=resample_count)


def compute_error_rates(
    patient_count: int, seed_count: int, trial_count: int, resample_count: int = 500
) -> dict[str, float]:
    """Compute the false positive rates for equal configurations, and the interval coverage for unequal ones."""
    rng = np.random.default_rng(0)
    null_trials = [simulate_comparison(rng, patient_count, seed_count, 0, resample_count) for _ in range(trial_count)]
    effect_trials = [
        simulate_comparison(rng, patient_count, seed_count, _EFFECT_SIZE, resample_count) for _ in range(trial_count)
    ]
    true_differences = np.mean([trial.difference for trial in effect_trials], axis=0)
    is_covered = [(trial.low <= true_differences) & (true_differences <= trial.high) for trial in effect_trials]
    coverage = np.mean(is_covered, axis=0)
    is_accuracy_significant = [trial.p[_ACCURACY_ROW] < SIGNIFICANCE_LEVEL for trial in null_trials]
    return {
        "patients": patient_count,
        "seeds": seed_count,
        "accuracy_called_different": float(np.mean(is_accuracy_significant)),
        "anything_supported": float(np.mean([trial.supported.any() for trial in null_trials])),
        "accuracy_covered": float(coverage[_ACCURACY_ROW]),
        "recall_covered": float(coverage[_FIRST_RECALL_ROW:].mean()),
    }


def main() -> None:
    """Run the simulation and save `comparison_errors.json`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    args = parser.parse_args()
    cases = [
        compute_error_rates(patient_count, seed_count, args.trials)
        for patient_count, seed_count in _PATIENT_AND_SEED_COUNTS
    ]
    save_result("comparison_errors", {"trials": args.trials, "cases": cases})


if __name__ == "__main__":
    main()
