"""Plane suffixes for stored slice indices that refer to another plane than the one that the reader now selects."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from endec.data.cache_keys import compute_cache_key
from endec.io.geometry import FRAME_AXIS, PLANES
from endec.io.read_errors import UnreadableError, wrap_read_errors
from endec.io.reader import decode_volume_data
from endec.migrations import split_v2
from endec.runtime.disk_cache import get_or_compute_json


def _append_stored_plane(path: str) -> str:
    """Return `path` with the suffix of the plane in which earlier readers sliced it, if that has changed."""
    try:
        with wrap_read_errors(path):
            volume = decode_volume_data(path)
    except UnreadableError:
        return path
    geometry = volume.geometry
    if not geometry.has_spacing or (volume.metadata.format == "DICOM" and not geometry.has_orientation):
        return path
    stored_axis = FRAME_AXIS
    if geometry.frame_grid is None:
        stored_axis = split_v2.select_slice_axis(geometry.source_shape, geometry.affine)
    if stored_axis == geometry.axes[0]:
        return path
    return f"{path}#{PLANES[np.abs(geometry.affine[:3, stored_axis]).argmax()]}"


def append_stored_planes(paths: pd.Series, has_slice_index: pd.Series) -> pd.Series:
    """Return `paths` with a plane suffix for each volume whose slice indices an earlier reader wrote differently."""
    volume_paths = paths[has_slice_index].unique().tolist()
    if not volume_paths:
        return paths
    path_by_volume = get_or_compute_json(
        f"planes-{compute_cache_key(volume_paths, volume_paths)}",
        lambda: {path: _append_stored_plane(path) for path in volume_paths},
    )
    return paths.mask(has_slice_index, paths.map(path_by_volume))


def restore_manifest_planes(
    samples: pd.DataFrame, header: list[str], get_column: Callable[[int], list[str]]
) -> pd.DataFrame:
    """Apply `append_stored_planes` to `samples` if their manifest is the split.csv of an earlier release."""
    reader_fields = get_column(header.index("reader")) if "reader" in header else []
    if "digest" not in header or not split_v2.has_earlier_reader(reader_fields):
        return samples
    return samples.assign(path=append_stored_planes(samples.path, samples["slice"].notna()))
