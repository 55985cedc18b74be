"""Expansion of volumes into slices that are labeled by their masks."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from scipy.ndimage import binary_dilation

from endec.data.cache_keys import compute_cache_key
from endec.data.exclusion import ExclusionReason, select_included
from endec.data.samples import SampleSet
from endec.io.discovery import is_large_input
from endec.io.foreground import MIN_FOREGROUND_FRACTION, compute_foreground_fractions
from endec.io.mask_files import MASK_READER_VERSION, read_target_mask
from endec.io.read_errors import UnreadableError
from endec.io.reader import read_image
from endec.labels import NORMAL, TUMOR, TUMOR_TYPES
from endec.runtime.disk_cache import get_or_compute_json
from endec.runtime.parallel import map_in_threads
from endec.runtime.progress import track
from endec.runtime.text import format_count

MIN_TUMOR_FRACTION = 0.003  # the fraction of a slice that the mask must cover for the slice to be labeled as a tumor

_IMAGE_EXTENSIONS = (".jpg", ".jpeg", ".png", ".bmp")  # formats that are not read as volumes
_FOREGROUND_STRIDE = 2
_LABEL_MISMATCH_DESCRIPTIONS = {
    ExclusionReason.EMPTY_MASK: "a tumor label but an empty mask",
    ExclusionReason.NORMAL_WITH_MASK: "the label normal but a non-empty mask",
}

# The foreground fractions and the tumor fractions of the slices, as JSON. Empty if an embedded mask is missing.
type SliceAreas = list[list[float]]
type Measurement = SliceAreas | str  # a string is the error message for an unreadable image or mask
type SampleRow = dict[Any, Any]


def slice_volumes(sample_set: SampleSet) -> SampleSet:
    """Replace each volume that has a mask or is labeled `normal` by its slices, and validate masks against labels.

    A slice keeps the label of its volume if the mask covers `MIN_TUMOR_FRACTION` of it. It is `normal` if it has enough
    foreground and is at least two slices away from the mask. All other slices are excluded. A row that already selects
    a slice keeps its label, which is validated against that slice of the mask.
    """
    samples = sample_set.table
    may_be_normal_volume = (samples.label == NORMAL) & ~samples.path.str.lower().str.endswith(_IMAGE_EXTENSIONS)
    has_mask = samples["mask"] != ""
    candidates = select_included(samples[(samples["slice"].isna() & may_be_normal_volume) | has_mask])
    if candidates.empty:
        return sample_set
    path_pairs = list(zip(candidates.path, candidates["mask"], strict=True))
    unique_pairs = list(dict.fromkeys(path_pairs))
    measurement_by_pair = dict(zip(unique_pairs, _measure_inputs(unique_pairs), strict=True))
    measurement_by_index: dict[Hashable, Measurement] = {
        row_index: measurement_by_pair[pair] for row_index, pair in zip(candidates.index, path_pairs, strict=True)
    }

    rows_per_input = [
        _expand_row(row, measurement_by_index[row_index]) if row_index in measurement_by_index else [row]
        for row_index, row in samples.to_dict("index").items()
    ]
    sliced_samples = pd.DataFrame([row for rows in rows_per_input for row in rows]).astype(samples.dtypes)
    rows_per_volume = [rows for rows in rows_per_input if len(rows) > 1]
    return sample_set.with_table(sliced_samples).with_messages(
        _format_slicing_message(rows_per_volume), *_format_mismatch_messages(sliced_samples)
    )


def compute_slice_exclusions(foreground_fractions: np.ndarray, tumor_fractions: np.ndarray) -> np.ndarray:
    """Return the `ExclusionReason` value of each slice of a volume, or "" for an included slice."""
    is_tumor = tumor_fractions >= MIN_TUMOR_FRACTION
    is_near_mask = binary_dilation(tumor_fractions > 0)  # a slice next to the mask may contain unannotated tumor
    min_foreground = MIN_FOREGROUND_FRACTION * foreground_fractions.max()
    is_background = (foreground_fractions < min_foreground) | (foreground_fractions == 0)
    return np.select(
        [is_tumor, is_near_mask, is_background],
        ["", ExclusionReason.TUMOR_BOUNDARY.value, ExclusionReason.BACKGROUND_SLICE.value],
        default="",
    )


def _measure_inputs(path_pairs: list[tuple[str, str]]) -> list[Measurement]:
    """Measure each pair of image and mask path, or load the result from the cache. Cached errors are retried."""

    def measure_all() -> list[Measurement]:
        """Measure `path_pairs` in threads."""
        results = map_in_threads(_measure_input, path_pairs, is_large=lambda path_pair: is_large_input(path_pair[0]))
        return list(track(results, "Reading masks and volumes", len(path_pairs)))

    cache_key = compute_cache_key(
        (MASK_READER_VERSION, path_pairs), [path for path_pair in path_pairs for path in path_pair]
    )
    measurements = get_or_compute_json(f"areas-{cache_key}", measure_all)
    return [
        _measure_input(path_pair) if isinstance(measurement, str) else measurement
        for path_pair, measurement in zip(path_pairs, measurements, strict=True)
    ]


def _measure_input(path_pair: tuple[str, str]) -> Measurement:
    """Compute the slice areas of an image path and its mask path, which may be ""."""
    image_path, mask_path = path_pair
    try:
        stack = read_image(image_path)
    except UnreadableError as error:
        return error.reason
    if mask_path == image_path and not stack.has_embedded_mask:  # a MATLAB file without `tumorMask`
        return []
    tumor_fractions = np.zeros(len(stack.slices))
    if mask_path:
        try:
            tumor_fractions = read_target_mask(mask_path, stack).mean(axis=(1, 2))
        except UnreadableError as error:
            return f"its mask {error}"
    foreground_fractions = np.ones(1)
    if len(tumor_fractions) > 1:
        foreground_fractions = compute_foreground_fractions(stack.slices, stride=_FOREGROUND_STRIDE)
    return [foreground_fractions.tolist(), tumor_fractions.tolist()]


def _expand_row(row: SampleRow, measurement: Measurement) -> list[SampleRow]:
    """Return the rows that replace `row`: one per slice for a volume, else one."""
    if isinstance(measurement, str):
        return [row | {"exclusion_reason": ExclusionReason.UNREADABLE.value, "error_message": measurement}]
    if not measurement:
        return [row | {"mask": ""}]
    foreground_fractions, tumor_fractions = np.array(measurement)
    if not pd.isna(row["slice"]):
        if row["slice"] >= len(tumor_fractions):
            return [row]  # the image cache reports the invalid index
        tumor_fractions = tumor_fractions[[row["slice"]]]
    mismatch_reason = _find_label_mismatch(row["label"], has_tumor=tumor_fractions.any())
    if len(tumor_fractions) == 1:
        return [row | {"exclusion_reason": mismatch_reason}]

    rows = []
    for slice_index, slice_reason in enumerate(compute_slice_exclusions(foreground_fractions, tumor_fractions)):
        exclusion_reason = mismatch_reason or str(slice_reason)
        label = row["label"] if exclusion_reason or tumor_fractions[slice_index] else NORMAL
        rows.append(row | {"slice": slice_index, "exclusion_reason": exclusion_reason, "label": label})
    return rows


def _find_label_mismatch(label: str, *, has_tumor: bool) -> str:
    """Return the `ExclusionReason` value if the mask contradicts `label`, else ""."""
    if label == NORMAL and has_tumor:
        return ExclusionReason.NORMAL_WITH_MASK.value
    if label in (TUMOR, *TUMOR_TYPES) and not has_tumor:
        return ExclusionReason.EMPTY_MASK.value
    return ""


def _format_slicing_message(rows_per_volume: list[list[SampleRow]]) -> str:
    """Describe how many slices were included and excluded, or return "" if there is no volume."""
    if not rows_per_volume:
        return ""
    slices = pd.DataFrame([row for rows in rows_per_volume for row in rows])
    is_normal = select_included(slices).label == NORMAL
    boundary_count = (slices.exclusion_reason == ExclusionReason.TUMOR_BOUNDARY).sum()
    background_count = (slices.exclusion_reason == ExclusionReason.BACKGROUND_SLICE).sum()
    return (
        f"Sliced {format_count(len(rows_per_volume), 'volume')} into {format_count((~is_normal).sum(), 'tumor slice')} "
        f"and {format_count(is_normal.sum(), 'normal slice')}. Excluded: {format_count(boundary_count, 'slice')} at a "
        f"tumor boundary and {background_count:,} with little or no foreground."
    )


def _format_mismatch_messages(samples: pd.DataFrame) -> list[str]:
    """Describe the inputs whose masks contradict their labels."""
    messages = []
    for reason, description in _LABEL_MISMATCH_DESCRIPTIONS.items():
        paths = samples.path[samples.exclusion_reason == reason]
        if len(paths):
            counts = format_count(paths.nunique(), "input")
            if len(paths) > paths.nunique():
                counts = f"{format_count(len(paths), 'slice')} of {counts}"
            messages.append(f"Excluded: {counts} with {description}, such as {paths.iloc[0]}.")
    return messages
