"""Approximate nearest neighbor search for the image pairs that are worth registering, in about linear time.

Each keypoint votes for the images that contain its nearest descriptors. A hierarchical k-means tree divides the
descriptors into buckets, and they are compared only within a bucket. That loses some votes, but a duplicate receives
far more than it needs.

A keypoint index is `image_index * KEYPOINT_COUNT` plus the position of the keypoint in its image.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from endec.data.duplicates.keypoints import DESCRIPTOR_LENGTH, KEYPOINT_COUNT, KeypointFeatures
from endec.runtime.parallel import map_in_threads

_MAX_BUCKET_SIZE = 1024  # Reference descriptors.
_MAX_CLUSTER_COUNT = 48  # Per node of the tree.
_SAMPLES_PER_CLUSTER = 64
_KMEANS_ITERATION_COUNT = 4
_ASSIGNMENT_CHUNK_SIZE = 8192
_VOTES_PER_KEYPOINT = 2
_MIN_VOTE_COUNT = 2


class _Bucket(NamedTuple):
    """The sorted keypoint indices of similar query and reference descriptors."""

    query_indices: np.ndarray
    reference_indices: np.ndarray


def find_candidate_pairs(
    queries: KeypointFeatures, query_indices: np.ndarray, references: KeypointFeatures | None, max_count: int
) -> list[list[int]]:
    """Pair each image in `query_indices` with up to `max_count` images of `references`, the most voted pair first.

    If `references` is None, the images in `query_indices` are paired with each other.
    """
    is_self_search = references is None
    query_keypoints = _get_keypoint_indices(queries, query_indices)
    if references is None:
        references = queries
        reference_keypoints = query_keypoints
    else:
        reference_keypoints = _get_keypoint_indices(references, np.arange(len(references.descriptors)))
    reference_count = len(references.descriptors)
    query_descriptors = queries.descriptors.reshape(-1, DESCRIPTOR_LENGTH)
    reference_descriptors = references.descriptors.reshape(-1, DESCRIPTOR_LENGTH)

    def collect_votes(bucket: _Bucket) -> np.ndarray:
        """Return the votes in `bucket`, each encoded as `query_image * reference_count + reference_image`."""
        bucket_descriptors = reference_descriptors[bucket.reference_indices].T.astype(np.float32)
        reference_images = bucket.reference_indices // KEYPOINT_COUNT
        votes = []
        for chunk in np.array_split(bucket.query_indices, len(bucket.query_indices) // _MAX_BUCKET_SIZE + 1):
            similarities = query_descriptors[chunk].astype(np.float32) @ bucket_descriptors
            query_images = chunk // KEYPOINT_COUNT
            if is_self_search:
                _mask_self_matches(similarities, query_images, reference_images)
            for _ in range(_VOTES_PER_KEYPOINT):
                nearest_indices = similarities.argmax(axis=1)
                similarities[np.arange(len(chunk)), nearest_indices] = -np.inf
                votes.append(query_images * reference_count + reference_images[nearest_indices])
        return np.concatenate(votes)

    root = _Bucket(query_keypoints, reference_keypoints)
    buckets = _iter_buckets(root, query_descriptors, reference_descriptors, np.random.default_rng(0))
    votes = np.concatenate([np.empty(0, np.int64), *map_in_threads(collect_votes, buckets)])

    encoded_pairs, vote_counts = np.unique(votes, return_counts=True)
    has_enough_votes = vote_counts >= _MIN_VOTE_COUNT
    query_images, reference_images = np.divmod(encoded_pairs[has_enough_votes], reference_count)
    pairs = pd.DataFrame({"a": query_images, "b": reference_images, "votes": vote_counts[has_enough_votes]})
    if is_self_search:
        pairs = pairs[pairs.a != pairs.b]
    top_pairs = pairs.sort_values("votes", ascending=False, kind="stable").groupby("a").head(max_count)
    return top_pairs[["a", "b"]].to_numpy().tolist()


def _get_keypoint_indices(features: KeypointFeatures, image_indices: np.ndarray) -> np.ndarray:
    """Return the keypoint indices of the nonzero descriptors of the images at `image_indices`."""
    is_selected = np.isin(np.arange(len(features.descriptors)), image_indices)
    return np.flatnonzero(features.descriptors.any(axis=2) & is_selected[:, None])


def _mask_self_matches(similarities: np.ndarray, query_images: np.ndarray, reference_images: np.ndarray) -> None:
    """Set `similarities` to -inf where both keypoints belong to the same image.

    This is many times faster than a broadcast comparison, because `reference_images` is sorted.
    """
    starts = np.searchsorted(reference_images, query_images)
    stops = np.searchsorted(reference_images, query_images, side="right")
    for offset in range((stops - starts).max()):
        row_indices = np.flatnonzero(starts + offset < stops)
        similarities[row_indices, starts[row_indices] + offset] = -np.inf


def _iter_buckets(
    node: _Bucket, query_descriptors: np.ndarray, reference_descriptors: np.ndarray, rng: np.random.Generator
) -> Iterator[_Bucket]:
    """Divide `node` recursively by k-means, and yield the leaves that have both queries and references."""
    query_indices, reference_indices = node
    if not len(query_indices) or not len(reference_indices):
        return
    if len(reference_indices) <= _MAX_BUCKET_SIZE:
        yield node
        return

    cluster_count = min(_MAX_CLUSTER_COUNT, 2 * len(reference_indices) // _MAX_BUCKET_SIZE + 1)
    sampled_indices = rng.choice(reference_indices, _SAMPLES_PER_CLUSTER * cluster_count)
    centroids = _fit_centroids(reference_descriptors[sampled_indices].astype(np.float32), cluster_count)
    reference_clusters = _partition_by_centroid(reference_descriptors, reference_indices, centroids)
    if max(map(len, reference_clusters)) == len(reference_indices):
        # All descriptors are nearly equal, so a subset represents the rest.
        yield _Bucket(query_indices, reference_indices[:_MAX_BUCKET_SIZE])
        return

    if query_indices is reference_indices:
        query_clusters = reference_clusters
    else:
        query_clusters = _partition_by_centroid(query_descriptors, query_indices, centroids)
    for child in map(_Bucket, query_clusters, reference_clusters, strict=True):
        yield from _iter_buckets(child, query_descriptors, reference_descriptors, rng)


def _fit_centroids(descriptors: np.ndarray, cluster_count: int) -> np.ndarray:
    """Fit `cluster_count` unit centroids to the float32 `descriptors` by spherical k-means."""
    centroids = descriptors[:cluster_count].astype(np.float32)
    for _ in range(_KMEANS_ITERATION_COUNT):
        assignments = (descriptors @ centroids.T).argmax(axis=1)
        centroids = np.eye(cluster_count, dtype=np.float32)[assignments].T @ descriptors
        centroids /= np.maximum(np.linalg.norm(centroids, axis=1, keepdims=True), 1)
    return centroids


def _partition_by_centroid(descriptors: np.ndarray, indices: np.ndarray, centroids: np.ndarray) -> list[np.ndarray]:
    """Partition `indices`, in their order, by the centroid that is nearest to each one's descriptor."""
    chunks = np.array_split(indices, len(indices) // _ASSIGNMENT_CHUNK_SIZE + 1)
    assignments = np.concatenate(
        [(descriptors[chunk].astype(np.float32) @ centroids.T).argmax(axis=1) for chunk in chunks]
    )
    order = np.argsort(assignments.astype(np.uint8), kind="stable")  # NumPy sorts uint8 by radix sort.
    boundaries = np.bincount(assignments, minlength=len(centroids)).cumsum()[:-1]
    return np.split(indices[order], boundaries)
