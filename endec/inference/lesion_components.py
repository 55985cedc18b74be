"""The lesions of a volume: 3D connected components, found with only three probability maps in memory at a time."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse

_VOLUME_MASK_THRESHOLD = 0.65  # Above `MASK_THRESHOLD`, so that faint regions do not connect separate lesions.
_CENTER_SLICE_WEIGHT = 0.6
_ADJACENT_SLICE_WEIGHT = 0.2
_MAX_VOXEL_PROBABILITY = 0.999  # Keeps the weight of a voxel finite.
_MIN_COMPONENT_WEIGHT_RATIO = 0.25  # Relative to the heaviest connected component.


class Lesions(NamedTuple):
    """The major connected components of a volume of S slices.

    Attributes:
        predicted_mask: The (S, size, size) boolean mask of all of them.
        main_lesion_areas: The (S,) pixel count of the heaviest one on each slice. All are 0 if there is none.
    """

    predicted_mask: np.ndarray
    main_lesion_areas: np.ndarray


class _Regions(NamedTuple):
    """The R 2D connected components of all slices, in the order of the slices and of `ndimage.label`.

    Attributes:
        slice_indices: The (R,) index of each region's slice.
        weights: The (R,) sum of the voxel weights of each region.
        areas: The (R,) pixel count of each region.
        edges: The (2, E) indices of the pairs of regions that overlap on adjacent slices.
    """

    slice_indices: np.ndarray
    weights: np.ndarray
    areas: np.ndarray
    edges: np.ndarray


def _smooth_across_slices(probability_maps: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield the weighted mean of each map and its two neighbors. The first and last maps are their own neighbors."""
    maps = (probability_map.astype(np.float64) for probability_map in probability_maps)
    current_map = next(maps, None)
    previous_map = current_map
    while current_map is not None and previous_map is not None:
        next_map = next(maps, None)
        neighbor_sum = previous_map + (current_map if next_map is None else next_map)
        yield (_CENTER_SLICE_WEIGHT * current_map + _ADJACENT_SLICE_WEIGHT * neighbor_sum).astype(np.float32)
        previous_map = current_map
        current_map = next_map


def _find_regions(probability_maps: Iterable[np.ndarray], candidate_mask: np.ndarray) -> _Regions:
    """Threshold `probability_maps` into the zeroed (S, size, size) `candidate_mask`, and measure its 2D regions."""
    slice_indices: list[int] = []
    weights: list[float] = []
    areas: list[int] = []
    edges = [np.empty((2, 0), int)]
    previous_indices = np.empty(0, int)
    for slice_index, probability_map in enumerate(probability_maps):
        is_tumor = probability_map >= _VOLUME_MASK_THRESHOLD
        if not is_tumor.any():
            continue
        candidate_mask[slice_index] = is_tumor
        labels, region_count = ndimage.label(is_tumor)
        region_indices = labels + (len(slice_indices) - 1)
        if slice_indices and slice_indices[-1] == slice_index - 1:
            overlap = is_tumor & candidate_mask[slice_index - 1]
            edges.append(np.unique([previous_indices[overlap], region_indices[overlap]], axis=1))
        voxel_weights = -np.log1p(-np.minimum(probability_map[is_tumor], _MAX_VOXEL_PROBABILITY))
        weights.extend(np.bincount(labels[is_tumor], voxel_weights)[1:])
        areas.extend(np.bincount(labels[is_tumor])[1:])
        slice_indices.extend([slice_index] * region_count)
        previous_indices = region_indices
    return _Regions(np.array(slice_indices, int), np.array(weights), np.array(areas, int), np.hstack(edges))


def _compute_component_weights(regions: _Regions, min_slice_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the 3D component of each region, and each component's weight: 0 if it spans under `min_slice_count`."""
    region_count = len(regions.slice_indices)
    graph = sparse.coo_array((np.ones(regions.edges.shape[1]), regions.edges), shape=(region_count, region_count))
    _, component_indices = sparse.csgraph.connected_components(graph, directed=False)
    component_slice_pairs = np.unique([component_indices, regions.slice_indices], axis=1)
    slice_counts = np.bincount(component_slice_pairs[0])
    weights = np.bincount(component_indices, regions.weights)
    return component_indices, np.where(slice_counts >= min_slice_count, weights, 0)


def find_lesions(probability_maps: Iterable[np.ndarray], shape: tuple[int, ...], min_slice_count: int) -> Lesions:
    """Find the major components that span `min_slice_count` slices, in the maps of a volume of `shape`."""
    if min_slice_count > 1:  # Smoothing fills a lesion's faint slices, and removes regions that only one slice has.
        probability_maps = _smooth_across_slices(probability_maps)
    predicted_mask = np.zeros(shape, bool)
    main_lesion_areas = np.zeros(len(predicted_mask), int)
    regions = _find_regions(probability_maps, predicted_mask)
    if not len(regions.slice_indices):
        return Lesions(predicted_mask, main_lesion_areas)

    component_indices, component_weights = _compute_component_weights(regions, min_slice_count)
    is_major = component_weights[component_indices] > _MIN_COMPONENT_WEIGHT_RATIO * component_weights.max()
    for slice_index in np.unique(regions.slice_indices[~is_major]):
        labels, _ = ndimage.label(predicted_mask[slice_index])
        is_major_by_label = np.insert(is_major[regions.slice_indices == slice_index], 0, False)
        predicted_mask[slice_index] = is_major_by_label[labels]
    is_main = is_major & (component_indices == component_weights.argmax())
    np.add.at(main_lesion_areas, regions.slice_indices[is_main], regions.areas[is_main])
    return Lesions(predicted_mask, main_lesion_areas)
