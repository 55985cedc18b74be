"""Stacking of the frames of a DICOM file or series into one volume."""

from dataclasses import replace
from typing import Any

import numpy as np

from endec.io.decoders.dicom import DicomFrame
from endec.io.decoders.dicom_contrast import MAGNITUDE
from endec.io.decoders.dicom_planes import ImagePlane, fit_frame_grid
from endec.io.decoders.dicom_selection import select_stack
from endec.io.frame_grid import FrameGrid
from endec.io.geometry import FRAME_AXIS, VolumeGeometry
from endec.io.image_data import DecodedVolume
from endec.io.limits import check_dimensions
from endec.runtime.text import format_count

# A series with gaps is resliced in another plane only if it lacks at most this fraction of its frames.
_MAX_RESLICED_MISSING_FRACTION = 0.1


def _get_source_shape(frames: list[DicomFrame]) -> tuple[int, int, int]:
    """Return the (x, y, z) shape of the volume that `frames` form."""
    height, width = frames[0].values.shape
    return width, height, len(frames)


def _reorient_and_pad(image: np.ndarray, geometry: VolumeGeometry, output_shape: np.ndarray, fill: Any) -> np.ndarray:
    """Reorient `image` (H, W) with `geometry`, and pad it symmetrically to `output_shape` with `fill`."""
    oriented = geometry.extract_slices(image.T[..., None])[0]
    total_padding = output_shape - oriented.shape
    leading_padding = total_padding // 2
    return np.pad(oriented, np.column_stack([leading_padding, total_padding - leading_padding]), constant_values=fill)


def _reorient_frames(frames: list[DicomFrame]) -> list[DicomFrame]:
    """Bring each frame into canonical orientation separately, pad all to one shape, and discard their planes."""
    geometries = [
        VolumeGeometry.from_affine(_get_source_shape([frame]), frame.plane.compute_affine(), FRAME_AXIS)
        for frame in frames
    ]
    output_shape = np.max([geometry.shape[1:] for geometry in geometries], axis=0)
    reoriented_frames = []
    for frame, geometry in zip(frames, geometries, strict=True):
        background_value = frame.values.max() if frame.is_inverted else frame.values.min()
        values = _reorient_and_pad(frame.values, geometry, output_shape, background_value)
        padding_mask = frame.padding_mask
        if padding_mask is not None:
            padding_mask = _reorient_and_pad(padding_mask, geometry, output_shape, fill=True)
        plane = ImagePlane(instance_number=frame.plane.instance_number)
        reoriented_frames.append(replace(frame, values=values, padding_mask=padding_mask, plane=plane))
    return reoriented_frames


def _build_geometry_from_positions(frames: list[DicomFrame], keep_plane: bool) -> VolumeGeometry:
    """Build the geometry of `frames` that are sorted by position, on a regular grid that contains them all."""
    first_plane = frames[0].plane
    has_spacing = first_plane.pixel_spacing is not None
    has_orientation = first_plane.direction_cosines is not None
    frame_grid = fit_frame_grid([frame.plane for frame in frames])
    width, height, plane_count = _get_source_shape(frames)
    can_reslice = has_spacing and has_orientation and not keep_plane
    if frame_grid is not None:
        plane_count = frame_grid.size
        can_reslice &= frame_grid.is_on_grid and len(frames) >= (1 - _MAX_RESLICED_MISSING_FRACTION) * plane_count
    displacement = np.array(frames[-1].plane.position) - np.array(first_plane.position)
    geometry = VolumeGeometry.from_affine(
        (width, height, plane_count),
        first_plane.compute_affine(displacement / (plane_count - 1)),
        slice_axis=None if can_reslice else FRAME_AXIS,
        has_spacing=has_spacing,
        has_orientation=has_orientation,
    )
    return replace(geometry, frame_grid=frame_grid)


def _build_geometry_without_positions(frames: list[DicomFrame]) -> VolumeGeometry:
    """Build the geometry of `frames` that have no distinct positions, preserving their order."""
    first_plane = frames[0].plane
    geometry = VolumeGeometry.from_affine(
        _get_source_shape(frames),
        first_plane.compute_affine(),
        slice_axis=FRAME_AXIS,
        has_spacing=first_plane.pixel_spacing is not None and len(frames) == 1,
        has_orientation=first_plane.direction_cosines is not None,
    )
    return replace(geometry, axis_signs=(1, *geometry.axis_signs[1:]))


def _get_slice_paths(frames: list[DicomFrame], geometry: VolumeGeometry) -> tuple[str, ...]:
    """Return the file of each slice, or an empty tuple for a single file or a resliced series."""
    paths = tuple(frame.path for frame in frames)
    if len(set(paths)) == 1 or geometry.axes[0] != FRAME_AXIS:
        return ()
    return paths[:: geometry.axis_signs[0]]


def _stack_images(images: list[np.ndarray], frame_grid: FrameGrid | None) -> np.ndarray:
    """Stack `images` (H, W) in (x, y, z) order; each plane of `frame_grid` gets the nearest image."""
    if frame_grid is not None:
        images = [images[index] for index in frame_grid.nearest_frames]
    return np.stack(images).T


def _stack_padding_masks(frames: list[DicomFrame], frame_grid: FrameGrid | None) -> np.ndarray | None:
    """Stack the padding masks of `frames` in (x, y, z) order, or return None if no frame has one."""
    if all(frame.padding_mask is None for frame in frames):
        return None
    empty_mask = np.zeros(frames[0].values.shape, bool)
    masks = [empty_mask if frame.padding_mask is None else frame.padding_mask for frame in frames]
    return _stack_images(masks, frame_grid)


def stack_frames(frames: list[DicomFrame], *, keep_plane: bool = False) -> DecodedVolume:
    """Stack the frames of a file or series into a volume with the same geometry as its NIfTI conversion.

    With `keep_plane`, the slices are the frames even if they are thin enough to be resliced axially.
    """
    if not all(frame.plane.has_same_orientation(frames[0].plane) for frame in frames):
        frames = _reorient_frames(frames)
    frame_count = len(frames)
    selection = select_stack([frame.plane for frame in frames])
    if selection is not None:
        frames = [frames[index] for index in selection.indices]
    if selection is None or len(frames) == 1:
        frames = sorted(frames, key=lambda frame: frame.plane.instance_number)
        geometry = _build_geometry_without_positions(frames)
    else:
        geometry = _build_geometry_from_positions(frames, keep_plane)

    first_frame = frames[0]
    frame_grid = geometry.frame_grid
    check_dimensions(*reversed(geometry.source_shape))
    volume = DecodedVolume(
        values=_stack_images([frame.values for frame in frames], frame_grid),
        geometry=geometry,
        metadata=replace(
            first_frame.metadata,
            slice_paths=_get_slice_paths(frames, geometry),
            messages=() if selection is None else selection.messages,
            has_other_stacks=len(frames) < frame_count,
            is_incomplete=selection is not None and selection.missing_count > 0,
        ),
        padding_mask=_stack_padding_masks(frames, frame_grid),
        # The windows of a volume are ignored: they differ between slices, and its NIfTI conversion has none.
        window_max=first_frame.window_max if len(frames) == 1 else None,
        is_inverted=first_frame.is_inverted,
    )
    component = first_frame.plane.contrast.component
    if component != MAGNITUDE:
        volume = volume.with_message(f"the image shows the {component} component of the signal, not the magnitude")
    if frame_grid is not None and frame_grid.missing_count:
        missing_slices = format_count(frame_grid.missing_count, "slice")
        volume = volume.with_defect(f"the series is incomplete: it has gaps of {missing_slices} in total")
    return volume
