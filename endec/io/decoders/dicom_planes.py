"""The position and orientation of DICOM frames in the patient coordinate system."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from endec.io.decoders.dicom_attributes import get_frame_attributes, get_number, get_numbers
from endec.io.decoders.dicom_contrast import FrameContrast
from endec.io.frame_grid import FrameGrid
from endec.io.geometry import LPS_TO_RAS

_AXIAL_DIRECTION_COSINES = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)
_DIRECTION_COSINE_TOLERANCE = 0.02
_POSITION_TOLERANCE_MM = 0.01
_UNKNOWN_CONTRAST = FrameContrast()


@dataclass(frozen=True)
class ImagePlane:
    """The plane of one frame in LPS coordinates; attributes that the header lacks are None.

    Attributes:
        direction_cosines: The unit vectors along which the column index and then the row index increase.
        position: The coordinates of the first pixel in millimeters.
        pixel_spacing: The distances between rows and between columns in millimeters.
        instance_number: The scanner's sequence number of the file in its series.
        thickness: The slice thickness in millimeters.
        contrast: The attributes that distinguish the frame from others in the same plane.
    """

    direction_cosines: tuple[float, ...] | None = None
    position: tuple[float, ...] | None = None
    pixel_spacing: tuple[float, ...] | None = None
    instance_number: float = 0
    thickness: float | None = None
    contrast: FrameContrast = _UNKNOWN_CONTRAST

    @classmethod
    def from_dataset(cls, dataset: Any, frame_index: int = 0) -> Self:
        """Read the plane of one frame, treating degenerate cosines and non-positive spacings as absent."""
        orientation_attributes = get_frame_attributes(dataset, frame_index, "PlaneOrientationSequence")
        direction_cosines = get_numbers(orientation_attributes, "ImageOrientationPatient", 6)
        if direction_cosines and not np.cross(direction_cosines[:3], direction_cosines[3:]).any():
            direction_cosines = None
        spacing_attributes = get_frame_attributes(dataset, frame_index, "PixelMeasuresSequence")
        pixel_spacing = get_numbers(spacing_attributes, "PixelSpacing", 2)
        if pixel_spacing and min(pixel_spacing) <= 0:
            pixel_spacing = None
        position_attributes = get_frame_attributes(dataset, frame_index, "PlanePositionSequence")
        position = get_numbers(position_attributes, "ImagePositionPatient", 3)
        thickness = get_number(spacing_attributes, "SliceThickness")
        return cls(
            direction_cosines,
            position,
            pixel_spacing,
            instance_number=get_number(dataset, "InstanceNumber") or 0,
            thickness=thickness if thickness and thickness > 0 else None,
            contrast=FrameContrast.from_dataset(dataset, frame_index),
        )

    @property
    def _effective_cosines(self) -> tuple[float, ...]:
        """The direction cosines, which default to those of an axial plane."""
        return self.direction_cosines or _AXIAL_DIRECTION_COSINES

    @property
    def normal(self) -> np.ndarray:
        """The normal vector of the plane."""
        return np.cross(self._effective_cosines[:3], self._effective_cosines[3:])

    def has_same_orientation(self, other: ImagePlane) -> bool:
        """Return whether both planes have the same direction cosines within a tolerance."""
        cosine_pairs = zip(self._effective_cosines, other._effective_cosines, strict=True)
        return all(abs(cosine - other_cosine) < _DIRECTION_COSINE_TOLERANCE for cosine, other_cosine in cosine_pairs)

    def compute_affine(self, slice_step: np.ndarray | None = None) -> np.ndarray:
        """Compute the RAS affine of a stack that starts at this plane and advances by `slice_step` or the normal."""
        cosines = np.array(self._effective_cosines)
        row_spacing, column_spacing = self.pixel_spacing or (1, 1)
        lps_affine = np.eye(4)
        lps_affine[:3, 0] = cosines[:3] * column_spacing
        lps_affine[:3, 1] = cosines[3:] * row_spacing
        lps_affine[:3, 2] = self.normal if slice_step is None else slice_step
        lps_affine[:3, 3] = self.position or (0, 0, 0)
        return LPS_TO_RAS @ lps_affine


def compute_offsets(planes: Sequence[ImagePlane]) -> np.ndarray:
    """Compute the coordinate of each of the parallel `planes` along their normal, in millimeters."""
    return np.array([plane.position for plane in planes]) @ planes[0].normal


def group_by_position(planes: Sequence[ImagePlane]) -> list[list[int]] | None:
    """Group the indices of parallel `planes` by position, in ascending order along their normal.

    Returns:
        The groups, or None if a position is missing or all positions are equal.
    """
    if any(plane.position is None for plane in planes):
        return None
    offsets = compute_offsets(planes)
    order = np.argsort(offsets, kind="stable")
    group_starts = np.flatnonzero(np.diff(offsets[order]) > _POSITION_TOLERANCE_MM) + 1
    if not group_starts.size:
        return None
    return [indices.tolist() for indices in np.split(order, group_starts)]


def fit_frame_grid(planes: Sequence[ImagePlane]) -> FrameGrid | None:
    """Fit a regular grid to `planes` that are sorted by position, or return None if they are equidistant."""
    thicknesses = [plane.thickness for plane in planes]
    return FrameGrid.from_offsets(compute_offsets(planes), np.array(thicknesses) if all(thicknesses) else None)
