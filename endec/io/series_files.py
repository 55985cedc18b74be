"""Reading of individually listed DICOM files with the intensity scale of the series that they form."""

from collections.abc import Iterable
from dataclasses import replace

from endec.io import files
from endec.io.decoders.dicom_headers import DICOM_EXTENSIONS
from endec.io.decoders.dicom_stacking import stack_frames
from endec.io.discovery import InputSource, discover_inputs, has_image_extension
from endec.io.geometry import VolumeGeometry
from endec.io.image_data import SliceStack
from endec.io.margins import find_content_bounds
from endec.io.read_errors import UnreadableError, wrap_read_errors
from endec.io.reader import decode_series_frames, to_slice_stack


def _may_be_dicom_file(path: str) -> bool:
    """Return whether `path` is an existing file whose extension does not name another image format."""
    if has_image_extension(path) and files.get_extension(path) not in DICOM_EXTENSIONS:
        return False
    try:
        with wrap_read_errors(path):
            return files.is_file(path)
    except UnreadableError:
        return False


def find_listed_series(paths: Iterable[str]) -> list[InputSource]:
    """Return the DICOM series that the files among `paths` form, as `predict` assembles them from its arguments."""
    return [source for source in discover_inputs(*filter(_may_be_dicom_file, paths)).inputs if source.is_series]


def read_series_files(series: InputSource) -> dict[str, SliceStack]:
    """Read each file of `series` as a 2D image with the pixels that it has as a slice of the series.

    The result omits the files that must be read alone: unreadable ones, and those whose margin is cropped.
    """
    try:
        with wrap_read_errors(series.path):
            frames = decode_series_frames(series, on_file_error=lambda _: None)
            stack = to_slice_stack(stack_frames(frames, keep_plane=True))
    except UnreadableError:
        return {}
    _, height, width = stack.slices.shape
    geometry = VolumeGeometry((width, height, 1))
    return {
        path: replace(stack, slices=stack.slices[index : index + 1], geometry=geometry, slice_paths=(), messages=())
        for index, path in enumerate(stack.slice_paths)
        if stack.geometry.has_orientation or find_content_bounds(stack.slices[index]) is None
    }
