"""The reader, which converts any supported file, DICOM series or array to uint8 slices in canonical orientation."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from endec.io import files
from endec.io.background import find_gray_background
from endec.io.channels import select_channel
from endec.io.decoders import arrays, dicom, matlab, pillow, volume_files
from endec.io.decoders.dicom_stacking import stack_frames
from endec.io.discovery import InputSource, resolve_series
from endec.io.image_data import DecodedVolume, SliceStack
from endec.io.intensity import to_uint8
from endec.io.limits import check_dimensions
from endec.io.margins import find_content_bounds
from endec.io.read_errors import UnreadableError, wrap_read_errors
from endec.runtime.text import format_count

READER_VERSION = 3  # increment whenever any file decodes to different pixels, to invalidate the caches

FileErrorHandler = Callable[[UnreadableError], None]


def decode_series_frames(series: InputSource, on_file_error: FileErrorHandler | None) -> list[dicom.DicomFrame]:
    """Decode the frames of the readable files of a DICOM series."""
    frames: list[dicom.DicomFrame] = []
    for path in series.file_paths:
        try:
            with wrap_read_errors(path):
                frames += dicom.decode_frames(files.read_decompressed(path), path)
        except UnreadableError as error:
            if on_file_error is None:
                raise UnreadableError(series.path, str(error)) from error
            on_file_error(error)
        if frames:
            check_dimensions(len(series.file_paths), *frames[0].values.shape)
    if not frames:
        raise ValueError("no file of the DICOM series is readable")
    return frames


def _decode_series(series: InputSource, on_file_error: FileErrorHandler | None) -> DecodedVolume:
    """Decode the files of a DICOM series and stack their frames."""
    frames = decode_series_frames(series, on_file_error)
    volume = stack_frames(frames).with_message(*series.report.messages)
    metadata = replace(
        volume.metadata,
        has_other_stacks=bool(series.report.unselected_paths),
        is_incomplete=volume.metadata.is_incomplete or series.report.is_incomplete,
    )
    volume = replace(volume, metadata=metadata)
    file_count = len(series.file_paths)
    unreadable_count = file_count - len({frame.path for frame in frames})
    if unreadable_count:
        unreadable_files = format_count(unreadable_count, "unreadable file")
        volume = volume.with_defect(f"the series is incomplete: it has {unreadable_files} among {file_count:,}")
    return volume


def _decode_file(path: str, decode_chroma: bool) -> DecodedVolume:
    """Decode one file, identifying its format by its content if the format has a signature."""
    if files.get_extension(path) in volume_files.FORMAT_BY_EXTENSION and files.read_bytes(path, 1):
        return volume_files.decode_volume_file(path)
    content = files.read_decompressed(path)
    if not content:
        raise ValueError("the file is empty")
    if volume_files.is_nifti(content):
        return volume_files.decode_volume_file(path)
    if dicom.is_dicom(content):
        return stack_frames(dicom.decode_frames(content, path))
    if matlab.is_matlab(content):
        return matlab.decode_matlab(content)
    return pillow.decode_image_file(content, decode_chroma=decode_chroma)


def _select_plane(volume: DecodedVolume, plane: str) -> DecodedVolume:
    """Slice `volume` in `plane`, which is one of `PLANES`."""
    geometry = volume.geometry.with_plane(plane)
    if geometry.axes[0] == volume.geometry.axes[0]:
        return volume
    return replace(volume, geometry=geometry, metadata=replace(volume.metadata, slice_paths=()))


def decode_volume_data(
    source: str | InputSource,
    *,
    on_file_error: FileErrorHandler | None = None,
    channel: int | None = None,
    keep_channels: bool = False,
) -> DecodedVolume:
    """Decode a file or DICOM series without scaling or reorienting its values.

    Args:
        source: A path, or an input from `discover_inputs`.
        on_file_error: As for `read_image`.
        channel: As for `read_image`.
        keep_channels: Return all channels of a 4D or color source in `channels`, instead of selecting one.
    """
    plane = ""
    if isinstance(source, str):
        path, plane = files.split_plane_suffix(source)
        source = resolve_series(path) if files.is_series_path(path) else InputSource.from_file(path)
    if source.error_message:
        raise ValueError(source.error_message)
    if source.is_series:
        volume = _decode_series(source, on_file_error)
    else:
        volume = _decode_file(source.path, decode_chroma=channel is not None)
    if plane:
        volume = _select_plane(volume, plane)
    return volume if keep_channels else select_channel(volume, channel)


def _scale_slices(volume: DecodedVolume) -> np.ndarray:
    """Reorient `volume` and scale it to uint8 slices (S, H, W), with black padding and background."""
    geometry = volume.geometry
    values = geometry.extract_slices(volume.values)
    if volume.padding_mask is None:
        padding_mask = find_gray_background(values)
    else:
        padding_mask = geometry.extract_slices(volume.padding_mask)
    slices = to_uint8(values, padding_mask, volume.window_max)
    if volume.is_inverted:
        slices = 255 - slices
    return slices if padding_mask is None else slices * ~padding_mask


def to_slice_stack(volume: DecodedVolume) -> SliceStack:
    """Reorient `volume`, scale it to uint8, and crop the margin of a 2D image that has no anatomical orientation."""
    geometry = volume.geometry
    slices = _scale_slices(volume)
    if len(slices) == 1 and not geometry.has_orientation:
        content_bounds = find_content_bounds(slices[0])
        if content_bounds is not None:
            rows, columns = content_bounds
            slices = slices[:, rows, columns].copy()
            geometry = replace(geometry, crop=content_bounds)
    return SliceStack(slices=slices, geometry=geometry, **vars(volume.metadata))


def read_image(
    source: str | InputSource, on_file_error: FileErrorHandler | None = None, *, channel: int | None = None
) -> SliceStack:
    """Read a 2D image, a volume or a DICOM series.

    Args:
        source: A path, or an input from `discover_inputs`.
        on_file_error: Receives the error of each unreadable file of a series, whose remaining files are then read.
            If None, one unreadable file makes the series unreadable.
        channel: The zero-based channel to read from a 4D volume or a color image.

    Raises:
        UnreadableError: If `source` is missing, corrupt, unsupported or too large.
    """
    path = source if isinstance(source, str) else source.path
    with wrap_read_errors(path):
        return to_slice_stack(decode_volume_data(source, on_file_error=on_file_error, channel=channel))


def read_array(source: Any, name: str = "array", *, channel: int | None = None) -> SliceStack:
    """Read a NumPy array, a tensor, a Pillow image or a nibabel image; `name` identifies it in errors."""
    with wrap_read_errors(name):
        if isinstance(source, Image.Image):
            volume = pillow.decode_pillow_image(source)
        elif hasattr(source, "dataobj"):  # a nibabel image, recognized without importing nibabel
            volume = volume_files.decode_nibabel_image(source)
        else:
            volume = arrays.decode_array(source)
        return to_slice_stack(select_channel(volume, channel))
