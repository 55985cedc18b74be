"""Identifying the 3,064 slices of Jun Cheng's Figshare brain tumor dataset, and their patients, by their pixels.

Most public brain tumor datasets consist largely of these slices, renamed and without the patient IDs. The
fingerprints, patients and labels in this directory derive from that dataset (doi 10.6084/m9.figshare.1512427,
CC BY 4.0). `python -m benchmarks.release.figshare_fingerprints` generates the fingerprints.
"""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from endec.data.duplicates.fingerprint_file import read_fingerprints
from endec.data.duplicates.keypoints import KeypointFeatures, extract_keypoint_features
from endec.data.duplicates.matching import DUPLICATE_THRESHOLD, find_best_matches

FINGERPRINTS_PATH = Path(__file__).with_name("figshare.fingerprints")
PATIENTS_PATH = Path(__file__).with_name("figshare-patients.csv")

_RETRY_COUNT = 2  # The number of further duplicates that are queried if the first one has no match.


@cache
def load_slice_records() -> pd.DataFrame:
    """Load the `patient` and the original `label` of each slice, indexed by its one-based number."""
    return pd.read_csv(PATIENTS_PATH, index_col="figshare_slice")


@cache
def load_figshare_fingerprints() -> np.ndarray:
    """Load the fingerprints of all slices. Row i belongs to slice number i + 1."""
    return read_fingerprints(FINGERPRINTS_PATH).decode_thumbnails()


@cache
def _load_figshare_features() -> KeypointFeatures:
    """Extract the keypoint features of all slices."""
    return extract_keypoint_features(load_figshare_fingerprints())


def match_figshare_slices(features: KeypointFeatures, duplicate_ids: pd.Series | None = None) -> pd.Series:
    """Return, for each image, the number of the Figshare slice that it duplicates, or a missing value.

    If `duplicate_ids` is given, only a few images per ID are queried, and all images of the ID share the result.
    """
    if duplicate_ids is None:
        duplicate_ids = pd.Series(range(len(features.descriptors)))
    slice_numbers = pd.Series(pd.NA, duplicate_ids.index, "Int64")
    duplicate_ranks = duplicate_ids.groupby(duplicate_ids).cumcount()
    for is_query in (duplicate_ranks == 0, duplicate_ranks.between(1, _RETRY_COUNT)):
        query_indices = np.flatnonzero(is_query & slice_numbers.isna())
        matches = find_best_matches(features, _load_figshare_features(), query_indices)
        matches = matches[matches.score >= DUPLICATE_THRESHOLD]
        slice_numbers[matches.a.to_numpy()] = matches.b.to_numpy() + 1
        slice_numbers = slice_numbers.fillna(slice_numbers.groupby(duplicate_ids).transform("first"))
    return slice_numbers


def get_figshare_patients(slice_numbers: pd.Series) -> pd.Series:
    """Map `slice_numbers` to patient numbers. Missing values stay missing."""
    return slice_numbers.map(load_slice_records().patient).astype("Int64")
