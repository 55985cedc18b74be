"""The mapping between a source's voxel grid and its slices in canonical orientation."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from endec.io.frame_grid import FrameGrid

# Left-multiplying a direction or an affine by this converts between DICOM's LPS axes and NIfTI's RAS axes.
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
FRAME_AXIS = 2  # z in the (x, y, z) order of a decoded volume
PLANES = ("sagittal", "coronal", "axial")  # indexed by the RAS axis of the slice normal

# Unit vectors in RAS coordinates.
_LEFT, _POSTERIOR, _INFERIOR = -np.eye(3)
# The directions in which the row index and the column index increase, indexed by the RAS axis of the slice normal.
_CANONICAL_DIRECTIONS = (
    (_INFERIOR, _POSTERIOR),  # sagittal
    (_INFERIOR, _LEFT),  # coronal
    (_POSTERIOR, _LEFT),  # axial
)
_THICK_SLICE_SPACING_RATIO = 1.5  # of the largest to the median voxel spacing
_MAX_THIN_SLICE_SPACING_MM = 2.6
_THIN_SLAB_EXTENT_RATIO = 4  # of the median to the smallest extent in millimeters
_CUBIC_MM_PER_ML = 1000


def is_thin_slab(extents: np.ndarray) -> bool:
    """Return whether the smallest of three `extents` is too small for slices across it to show a head."""
    return bool(_THIN_SLAB_EXTENT_RATIO * extents.min() < np.median(extents))


def _select_slice_axis(shape: tuple[int, ...], spacing: np.ndarray, directions: np.ndarray) -> int:
    """Select the axis closest to axial, unless the volume was acquired as few or thick slices in another plane."""
    if min(shape) == 1:
        return int(np.argmin(shape))
    if spacing.max() > max(_MAX_THIN_SLICE_SPACING_MM, _THICK_SLICE_SPACING_RATIO * np.median(spacing)):
        return int(spacing.argmax())
    extents = spacing * shape
    if is_thin_slab(extents):
        return int(extents.argmin())
    return int(np.abs(directions[:, 2]).argmax())


@dataclass(frozen=True, eq=False)
class VolumeGeometry:
    """The transposition, flips and crop that map source voxels, indexed (x, y, z) as in NIfTI, to (S, H, W) slices.

    The defaults describe 2D images and frame stacks: x is the column, y the row and z the frame, without flips.

    Attributes:
        source_shape: The shape of the source voxels.
        affine: The transform from (x, y, z) indices to RAS coordinates in millimeters.
        axes: The source axes along which the slice, row and column indices increase.
        axis_signs: For each of `axes`, -1 if it is flipped and 1 otherwise.
        crop: The rows and columns that remain after removing a margin.
        has_spacing: Whether the source specifies its voxel spacing.
        has_orientation: Whether the source specifies its anatomical orientation.
        nifti_header: The header of a NIfTI source, whose transforms are copied to masks.
        frame_grid: The z indices of the frames of an unevenly spaced series. Only these are slices along z.
    """

    source_shape: tuple[int, ...]
    affine: np.ndarray = field(default_factory=LPS_TO_RAS.copy)
    axes: tuple[int, ...] = (2, 1, 0)
    axis_signs: tuple[int, ...] = (1, 1, 1)
    crop: tuple[slice, slice] = (slice(None), slice(None))
    has_spacing: bool = False
    has_orientation: bool = False
    nifti_header: Any = None
    frame_grid: FrameGrid | None = None

    @classmethod
    def from_affine(
        cls,
        source_shape: tuple[int, ...],
        affine: np.ndarray,
        slice_axis: int | None = None,
        *,
        has_spacing: bool = False,
        has_orientation: bool = False,
        nifti_header: Any = None,
    ) -> Self:
        """Build the geometry of slices in radiological convention along `slice_axis`, which is inferred if None.

        Axial slices have anterior at the top and the patient's left on the right, coronal slices have superior at
        the top, and sagittal slices have anterior on the left.
        """
        spacing = np.linalg.norm(affine[:3, :3], axis=0)
        if not np.isfinite(affine).all() or np.linalg.det(affine[:3, :3]) == 0:
            raise ValueError("the orientation or voxel spacing in the header is singular or not finite")
        directions = affine[:3, :3].T / spacing[:, None]  # row i is the unit vector of source axis i
        if slice_axis is None:
            slice_axis = _select_slice_axis(source_shape, spacing, directions)

        row_axis, column_axis = (axis for axis in range(3) if axis != slice_axis)
        slice_normal = np.cross(directions[row_axis], directions[column_axis])
        row_direction, column_direction = _CANONICAL_DIRECTIONS[int(np.abs(slice_normal).argmax())]
        if abs(directions[row_axis] @ row_direction) < abs(directions[column_axis] @ row_direction):
            row_axis, column_axis = column_axis, row_axis

        projections = (
            max(directions[slice_axis] * [-1, -1, 1], key=abs),  # slices are ordered toward left, posterior or superior
            directions[row_axis] @ row_direction,
            directions[column_axis] @ column_direction,
        )
        return cls(
            source_shape,
            affine,
            axes=(slice_axis, row_axis, column_axis),
            axis_signs=tuple(-1 if projection < 0 else 1 for projection in projections),
            has_spacing=has_spacing,
            has_orientation=has_orientation,
            nifti_header=nifti_header,
        )

    def with_plane(self, plane: str) -> Self:
        """Return a copy that is sliced along the source axis that is closest to the normal of `plane`."""
        slice_axis = int(np.abs(self.affine[PLANES.index(plane), :3] / self.source_spacing).argmax())
        resliced = self.from_affine(self.source_shape, self.affine, slice_axis)
        return replace(self, axes=resliced.axes, axis_signs=resliced.axis_signs)

    def _orient_voxels(self, voxels: np.ndarray) -> np.ndarray:
        """Return a transposed, flipped and cropped view of `voxels` (x, y, z)."""
        slice_sign, row_sign, column_sign = self.axis_signs
        rows, columns = self.crop
        oriented = voxels.transpose(self.axes)[::slice_sign, ::row_sign, ::column_sign]
        return oriented[:, rows, columns]

    def _get_slice_grid(self) -> FrameGrid | None:
        """Return `frame_grid` if the slices are its frames, otherwise None."""
        return self.frame_grid if self.axes[0] == FRAME_AXIS else None

    def _expand_masks(self, slice_masks: np.ndarray) -> np.ndarray:
        """Expand `slice_masks` (S, h, w) to one mask per source plane along the slice axis."""
        slice_grid = self._get_slice_grid()
        if slice_grid is None:
            return slice_masks
        slice_sign = self.axis_signs[0]
        return slice_grid.expand_masks(slice_masks[::slice_sign])[::slice_sign]

    def extract_slices(self, voxels: np.ndarray) -> np.ndarray:
        """Return the (S, H, W) slices of `voxels`, which has the shape `source_shape`; they may be a view."""
        slice_grid = self._get_slice_grid()
        return self._orient_voxels(voxels if slice_grid is None else voxels[..., slice_grid.frame_positions])

    def to_voxels(self, slice_masks: np.ndarray) -> np.ndarray:
        """Place `slice_masks`, which have the shape `shape`, on the source grid (x, y, z)."""
        voxels = np.zeros(self.source_shape, slice_masks.dtype, order="F")
        self._orient_voxels(voxels)[:] = self._expand_masks(slice_masks)
        return voxels

    def measure_volume_ml(self, slice_masks: np.ndarray) -> float | None:
        """Measure the boolean `slice_masks` (S, h, w) of any resolution, or return None if the spacing is unknown."""
        if self.voxel_volume_ml is None:
            return None
        _, height, width = self.shape
        plane_masks = self._expand_masks(slice_masks)
        return float(plane_masks.mean()) * len(plane_masks) * height * width * self.voxel_volume_ml

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape (S, H, W) of the slices."""
        plane_count, height, width = self._orient_voxels(np.broadcast_to(0, self.source_shape)).shape
        slice_grid = self._get_slice_grid()
        return plane_count if slice_grid is None else len(slice_grid.frame_positions), height, width

    @property
    def source_spacing(self) -> np.ndarray:
        """The lengths of the three axis vectors of `affine`."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def is_volume(self) -> bool:
        """Whether there is more than one slice."""
        return self.shape[0] > 1

    @property
    def spacing(self) -> tuple[float, ...] | None:
        """The distances between slices, rows and columns in millimeters, or None if unknown."""
        if not self.has_spacing:
            return None
        return tuple(float(self.source_spacing[axis]) for axis in self.axes)

    @property
    def voxel_volume_ml(self) -> float | None:
        """The volume of one voxel in milliliters, or None for a single slice or an unknown spacing."""
        if not (self.has_spacing and self.is_volume):
            return None
        return float(abs(np.linalg.det(self.affine[:3, :3]))) / _CUBIC_MM_PER_ML

    @property
    def orientation_labels(self) -> tuple[str, str] | None:
        """The anatomical labels of a slice's left and right edges: ("R", "L"), ("A", "P") if sagittal, or None."""
        if not self.has_orientation:
            return None
        column_direction = self.affine[:3, self.axes[2]]
        is_left_right = np.abs(column_direction).argmax() == 0
        return ("R", "L") if is_left_right else ("A", "P")
