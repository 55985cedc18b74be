"""Matching duplicates that were resized, recompressed, brightened, flipped, rotated, shifted, padded or cropped."""

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from endec.data.duplicates.alignment import AlignmentResult, align_and_score
from endec.data.duplicates.candidate_search import find_candidate_pairs
from endec.data.duplicates.keypoints import KeypointFeatures

DUPLICATE_THRESHOLD = 0.85  # The minimum similarity of two duplicates of one image.
NEAR_DUPLICATE_THRESHOLD = 0.7  # The similarity from which two images share a split, whatever their patient IDs are.
ADJACENT_SLICE_THRESHOLD = 0.4  # The minimum similarity of adjacent slices, which must also be prealigned.

_EARLY_EXIT_SIMILARITY = 0.92  # A match with this similarity ends the search for a better one.
_MAX_CANDIDATE_COUNT = 4  # Per image.
_CONVERGED_IMAGE_FRACTION = 0.98  # The search ends when a pass leaves this fraction of its images unmerged.

_Match = tuple[int, int, float]  # Two row indices and their similarity.


def find_similar_pairs(features: KeypointFeatures) -> pd.DataFrame:
    """Return the row indices `a` and `b` and the `score` of enough similar pairs to connect all related images.

    Not every similar pair is listed. The duplicates of an image receive all of its votes, so the search is repeated
    with one representative of each set of duplicates.
    """
    indices = np.arange(len(features.descriptors))
    duplicate_sets = DisjointSet(indices.tolist())
    matches: list[_Match] = []
    scored_pairs: set[tuple[int, int]] = set()
    while True:
        for pair in find_candidate_pairs(features, indices, None, _MAX_CANDIDATE_COUNT):
            first_index, second_index = sorted(pair)
            if (first_index, second_index) in scored_pairs or duplicate_sets.connected(first_index, second_index):
                continue
            scored_pairs.add((first_index, second_index))
            alignment = align_and_score(features, first_index, features, second_index)
            if _is_related(alignment):
                matches.append((first_index, second_index, alignment.score))
            if alignment.score >= DUPLICATE_THRESHOLD:
                duplicate_sets.merge(first_index, second_index)
        if duplicate_sets.n_subsets >= _CONVERGED_IMAGE_FRACTION * len(indices):
            return _build_match_table(matches)
        indices = np.array([min(duplicates) for duplicates in duplicate_sets.subsets()])


def find_best_matches(
    queries: KeypointFeatures, references: KeypointFeatures, query_indices: np.ndarray | None = None
) -> pd.DataFrame:
    """Return the index `a` of each query that has a match, the index `b` of its best reference, and their `score`.

    `query_indices` restricts the search to those queries.
    """
    if query_indices is None:
        query_indices = np.arange(len(queries.descriptors))
    best_scores: dict[int, float] = {}
    best_references: dict[int, int] = {}
    for query_index, reference_index in find_candidate_pairs(queries, query_indices, references, _MAX_CANDIDATE_COUNT):
        best_score = best_scores.get(query_index, 0)
        if best_score >= _EARLY_EXIT_SIMILARITY:
            continue
        alignment = align_and_score(queries, query_index, references, reference_index)
        if _is_related(alignment) and alignment.score > best_score:
            best_scores[query_index] = alignment.score
            best_references[query_index] = reference_index
    return _build_match_table([(index, best_references[index], best_scores[index]) for index in sorted(best_scores)])


def _is_related(alignment: AlignmentResult) -> bool:
    """Return whether `alignment` indicates near-duplicates or adjacent slices."""
    threshold = ADJACENT_SLICE_THRESHOLD if alignment.is_prealigned else NEAR_DUPLICATE_THRESHOLD
    return alignment.score >= threshold


def _build_match_table(matches: list[_Match]) -> pd.DataFrame:
    """Build a table with the columns `a`, `b` and `score`, whose types are fixed even if it is empty."""
    return pd.DataFrame(np.array(matches, [("a", np.int64), ("b", np.int64), ("score", np.float64)]))
