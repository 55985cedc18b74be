"""The overlap of an audited dataset with the reference dataset of `--against`."""

from dataclasses import dataclass

import pandas as pd

from endec.data.duplicates.duplicate_index import open_duplicate_index
from endec.data.duplicates.figshare_matching import get_figshare_patients
from endec.data.duplicates.keypoints import INPUT_SIZE, extract_keypoint_features
from endec.data.duplicates.matching import DUPLICATE_THRESHOLD, NEAR_DUPLICATE_THRESHOLD, find_best_matches
from endec.data.image_cache import ImageCache, open_image_cache
from endec.data.samples import build_sample_table
from endec.data.sources import is_manifest, read_labeled_dataset
from endec.errors import InvalidValueError
from endec.evaluation.auditing.audit_schema import ReferenceOverlap
from endec.io.discovery import discover_image_paths
from endec.runtime.paths import to_absolute_path


@dataclass(frozen=True)
class CachedDataset:
    """A samples table and its decoded images. A sample's index is its row in the cache."""

    samples: pd.DataFrame
    image_cache: ImageCache


def load_reference_dataset(root: str) -> CachedDataset:
    """Decode the manifest or all images at `root`, which need no labels."""
    root = to_absolute_path(root)
    if is_manifest(root):
        samples = read_labeled_dataset(root).table
    else:
        samples = build_sample_table({"path": path} for path in discover_image_paths(root))
    if samples.empty:
        raise InvalidValueError(f"{root} contains no images.")
    return CachedDataset(samples, open_image_cache(samples, INPUT_SIZE))


def match_reference_dataset(
    included_samples: pd.DataFrame, image_cache: ImageCache, reference: CachedDataset
) -> tuple[pd.DataFrame, ReferenceOverlap]:
    """Return each sample's best near-duplicate in `reference`, as `a`, `b` and `score`, and the overlap counts."""
    best_matches = find_best_matches(
        extract_keypoint_features(image_cache.fingerprints),
        extract_keypoint_features(reference.image_cache.fingerprints),
        included_samples.index.to_numpy(),
    )
    near_duplicates = best_matches[best_matches.score >= NEAR_DUPLICATE_THRESHOLD]
    reference_slices = open_duplicate_index(reference.samples, reference.image_cache).figshare_slices
    reference_patients = get_figshare_patients(reference_slices).dropna()
    has_shared_patient = get_figshare_patients(included_samples.figshare_slice).isin(reference_patients)
    overlap = ReferenceOverlap(
        reference_image_count=reference.image_cache.sample_count,
        unreadable_reference_count=int((reference.image_cache.metadata.error != "").sum()),
        duplicate_count=int((near_duplicates.score >= DUPLICATE_THRESHOLD).sum()),
        near_duplicate_count=len(near_duplicates),
        shared_figshare_patient_count=int(has_shared_patient.sum()),
    )
    return near_duplicates, overlap
