"""The duplicate index: the similar pairs and the Figshare matches among cached images, computed once."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from endec.data.cache_keys import compute_cache_key
from endec.data.duplicates.connected_components import find_connected_components
from endec.data.duplicates.figshare_matching import match_figshare_slices
from endec.data.duplicates.keypoints import extract_keypoint_features
from endec.data.duplicates.matching import DUPLICATE_THRESHOLD, find_similar_pairs
from endec.data.exclusion import ExclusionReason
from endec.data.image_cache import ImageCache
from endec.runtime.disk_cache import get_or_build_verified_entry

_CACHE_VERSION = 1  # Increment it whenever the same images would match differently.
_PAIRS_FILE_NAME = "pairs.npy"
_FIGSHARE_SLICES_FILE_NAME = "figshare_slices.npy"
_NO_FIGSHARE_SLICE = 0  # Slice numbers start at 1.
_UNMATCHED_REASONS = (ExclusionReason.BACKGROUND_SLICE, ExclusionReason.TUMOR_BOUNDARY)


class DuplicateIndex(NamedTuple):
    """The result of matching all images of a samples table.

    Attributes:
        pairs: The row indices `a` and `b` and the similarity `score` of the similar pairs.
        figshare_slices: The number of the Figshare slice that each row matches, or a missing value.
    """

    pairs: pd.DataFrame
    figshare_slices: pd.Series


def open_duplicate_index(samples: pd.DataFrame, image_cache: ImageCache) -> DuplicateIndex:
    """Match the images of the entire samples table, or reuse the cache entry for the same pixels at any image size."""
    is_ignored = image_cache.metadata.blank.to_numpy() | samples.exclusion_reason.isin(_UNMATCHED_REASONS).to_numpy()
    ignored_indices = np.flatnonzero(is_ignored).tolist()
    key = compute_cache_key((_CACHE_VERSION, image_cache.metadata.digest.tolist(), ignored_indices))
    build = partial(_build_entry, image_cache=image_cache, ignored_indices=ignored_indices)
    directory = get_or_build_verified_entry(f"duplicates-{key}", build)

    pairs = pd.DataFrame(np.load(directory / _PAIRS_FILE_NAME))
    figshare_slices = pd.Series(np.load(directory / _FIGSHARE_SLICES_FILE_NAME), dtype="Int64")
    return DuplicateIndex(pairs, figshare_slices.mask(figshare_slices == _NO_FIGSHARE_SLICE))


def _build_entry(directory: Path, image_cache: ImageCache, ignored_indices: list[int]) -> None:
    """Match the cached fingerprints with each other and with the Figshare slices, and write both results."""
    features = extract_keypoint_features(image_cache.fingerprints)
    features.descriptors[ignored_indices] = 0  # An image without descriptors matches nothing.
    pairs = find_similar_pairs(features)
    duplicate_pairs = pairs.loc[pairs.score >= DUPLICATE_THRESHOLD, ["a", "b"]].to_numpy()
    duplicate_ids = find_connected_components(image_cache.sample_count, pairs=duplicate_pairs)
    figshare_slices = match_figshare_slices(features, duplicate_ids)

    np.save(directory / _PAIRS_FILE_NAME, pairs.to_records(index=False))
    np.save(directory / _FIGSHARE_SLICES_FILE_NAME, figshare_slices.to_numpy(np.int64, na_value=_NO_FIGSHARE_SLICE))
