"""Measuring the leakage from training samples into held-out samples."""

import pandas as pd


def find_overlap(held_out: pd.DataFrame, training: pd.DataFrame) -> pd.DataFrame:
    """Return, for each held-out sample, whether `training` contains its image, its group and its known patient.

    The three boolean columns are named after the keys of metrics.json: `copies`, `related` and `patients`.
    """
    return pd.DataFrame(
        {
            "copies": held_out.duplicate_id.isin(training.duplicate_id),
            "related": held_out.group.isin(training.group),
            "patients": held_out.patient.isin(training.patient.dropna()),
        }
    )


def count_overlap(held_out: pd.DataFrame, training: pd.DataFrame) -> dict[str, int]:
    """Count the held-out samples for each column of `find_overlap`."""
    counts = find_overlap(held_out, training).sum()
    return {str(name): int(count) for name, count in counts.items()}
