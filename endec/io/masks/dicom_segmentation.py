"""Decoding of a DICOM segmentation, whose frames may omit empty slices and repeat a slice for each segment."""

import io
from typing import Any

import numpy as np

from endec.io.decoders import dicom
from endec.io.decoders.dicom_attributes import get_frame_attributes, get_number, read_dataset
from endec.io.decoders.dicom_planes import ImagePlane
from endec.io.geometry import VolumeGeometry
from endec.io.limits import check_dimensions
from endec.io.masks.label_map import LabelMap

_FRAME_AXIS = 2
_POSITION_TOLERANCE_MM = 0.01
_DEFAULT_MAXIMUM_FRACTIONAL_VALUE = 255
_MAX_POSITION_ERROR_VOXELS = 0.501


def _get_nominal_spacing(dataset: Any, plane: ImagePlane, image_geometry: VolumeGeometry | None) -> float:
    """Return the distance between adjacent slices in millimeters, which the positions of sparse frames do not show."""
    measures = get_frame_attributes(dataset, 0, "PixelMeasuresSequence")
    declared_spacing = get_number(measures, "SpacingBetweenSlices")
    if declared_spacing:
        return abs(declared_spacing)
    image_spacing = 0.0
    if image_geometry is not None:
        image_spacing = float(np.abs(plane.compute_affine()[:3, 2] @ image_geometry.affine[:3, :3]).max())
    return max(image_spacing, get_number(measures, "SliceThickness") or 0) or 1


def _fit_grid(planes: list[ImagePlane], nominal_spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the affine of a regular grid through `planes`, and the slice index of each of them."""
    positions = np.array([plane.position for plane in planes])
    offsets = positions @ planes[0].normal
    first_plane = planes[offsets.argmin()]
    gaps = np.diff(np.sort(offsets))
    gaps = gaps[gaps > _POSITION_TOLERANCE_MM]
    if not gaps.size:
        return first_plane.compute_affine(first_plane.normal * nominal_spacing), np.zeros(len(planes), int)

    spacing = gaps.min() / max(1, round(gaps.min() / nominal_spacing))
    indices = np.rint((offsets - offsets.min()) / spacing).astype(int)
    affine = first_plane.compute_affine((positions[offsets.argmax()] - first_plane.position) / indices.max())
    origins = np.array([plane.compute_affine()[:, 3] for plane in planes])
    errors = np.linalg.solve(affine, origins.T)[:3].T - np.outer(indices, [0, 0, 1])
    is_parallel = all(plane.has_same_orientation(first_plane) for plane in planes)
    if not is_parallel or np.abs(errors).max() > _MAX_POSITION_ERROR_VOXELS:
        raise ValueError("the frames of the DICOM segmentation are not on one regular grid")
    return affine, indices


def decode_dicom_segmentation(content: bytes, path: str, image_geometry: VolumeGeometry | None) -> LabelMap | None:
    """Decode the union of all segments, or return None if the DICOM file is not a segmentation with positions."""
    dataset = read_dataset(io.BytesIO(content), include_pixels=False)
    if dataset.get("Modality") != "SEG":
        return None
    frames = dicom.decode_frames(content, path)
    planes = [frame.plane for frame in frames]
    if any(plane.position is None for plane in planes):
        return None
    affine, indices = _fit_grid(planes, _get_nominal_spacing(dataset, planes[0], image_geometry))
    threshold = 1.0
    if dataset.get("SegmentationType") == "FRACTIONAL":
        threshold = (get_number(dataset, "MaximumFractionalValue") or _DEFAULT_MAXIMUM_FRACTIONAL_VALUE) / 2

    shape = (int(indices.max()) + 1, *frames[0].values.shape)
    check_dimensions(*shape)
    slices = np.zeros(shape, np.uint8)
    for index, frame in zip(indices, frames, strict=True):
        slices[index] |= frame.values >= threshold
    geometry = VolumeGeometry.from_affine(shape[::-1], affine, _FRAME_AXIS, has_spacing=True, has_orientation=True)
    return LabelMap(slices.T, geometry)
