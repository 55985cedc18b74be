"""Alignment of a mask with the slices of its image, by world coordinates wherever both have them."""

from dataclasses import replace

import numpy as np

from endec.io.geometry import VolumeGeometry

_DIRECTION_TOLERANCE = 0.02
_VOXEL_TOLERANCE = 0.05
_MIN_OVERLAP_FRACTION = 0.5
_OVERLAP_SAMPLES_PER_AXIS = 16
_MAX_SAMPLED_VOXELS = 100_000


def _list_affines(geometry: VolumeGeometry) -> list[np.ndarray]:
    """List the affine of `geometry`, followed by the qform if a NIfTI header has both transforms."""
    header = geometry.nifti_header
    if header is None or not (header["sform_code"] and header["qform_code"]):
        return [geometry.affine]
    to_millimeters = geometry.affine @ np.linalg.inv(header.get_sform())
    return [geometry.affine, to_millimeters @ header.get_qform()]


def _is_inside(indices: np.ndarray, transform: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return whether each coordinate of `indices` (N, 3) is within a grid of `shape` after `transform`."""
    coordinates = indices @ transform[:3, :3].T + transform[:3, 3]
    return (coordinates >= -0.5) & (coordinates <= np.subtract(shape, 0.5))


def _compute_grid_overlap(mask_to_image: np.ndarray, mask: VolumeGeometry, image: VolumeGeometry) -> float:
    """Estimate the fraction of the grid of `mask` that is inside the grid of `image`."""
    axis_samples = [np.linspace(0, size - 1, _OVERLAP_SAMPLES_PER_AXIS) for size in mask.source_shape]
    indices = np.stack(np.meshgrid(*axis_samples), axis=-1).reshape(-1, 3)
    return float(_is_inside(indices, mask_to_image, image.source_shape).all(axis=1).mean())


def _is_unit_affine(affine: np.ndarray) -> bool:
    """Return whether `affine` is the identity in RAS or LPS coordinates, which libraries write by default."""
    return np.allclose(np.abs(affine), np.eye(4))


def _has_same_directions(affine: np.ndarray, other_affine: np.ndarray) -> bool:
    """Return whether corresponding axes of two affines point in the same directions."""
    directions = [matrix[:3, :3] / np.linalg.norm(matrix[:3, :3], axis=0) for matrix in (affine, other_affine)]
    return np.allclose(directions[0], directions[1], atol=_DIRECTION_TOLERANCE)


def _has_default_origin(affine: np.ndarray, other_affine: np.ndarray) -> bool:
    """Return whether `affine` looks like a copy of only the spacing, or the spacing and directions, of the other."""
    is_diagonal = np.allclose(affine, np.diag(np.diag(affine)))
    return not affine[:3, 3].any() and (is_diagonal or _has_same_directions(affine, other_affine))


def _has_placeholder_header(mask: VolumeGeometry, image: VolumeGeometry) -> bool:
    """Return whether the header of `mask` or `image` has default values in place of world coordinates."""
    if not (mask.has_orientation and image.has_orientation):
        return True
    mask_to_image = np.linalg.solve(image.affine, mask.affine)
    if _is_unit_affine(mask.affine):
        # A part of a volume whose first voxel is not at the origin may have a unit affine by coincidence.
        is_part_of_image = mask.source_shape != image.source_shape and not _is_unit_affine(image.affine)
        return not (is_part_of_image and _is_same_lattice(mask_to_image))
    if mask.source_shape != image.source_shape:
        return False
    if image.nifti_header is None and not image.has_spacing and _has_same_directions(mask.affine, image.affine):
        return True
    has_default_origin = _has_default_origin(mask.affine, image.affine) or _has_default_origin(
        image.affine, mask.affine
    )
    if not has_default_origin:
        return False
    transforms = [np.linalg.solve(affine, mask.affine) for affine in _list_affines(image)]
    return all(_compute_grid_overlap(transform, mask, image) < _MIN_OVERLAP_FRACTION for transform in transforms)


def _is_same_lattice(mask_to_image: np.ndarray) -> bool:
    """Return whether `mask_to_image` only permutes, flips and shifts whole voxels."""
    rounded = np.rint(mask_to_image)
    is_integer = np.allclose(mask_to_image, rounded, atol=_VOXEL_TOLERANCE)
    return is_integer and np.array_equal(np.abs(rounded[:3, :3]).sum(axis=0), np.ones(3))


def _list_transforms(mask: VolumeGeometry, image: VolumeGeometry) -> list[np.ndarray]:
    """List the possible transforms from mask indices to image indices, the most likely one first.

    Programs differ in which transform of an image they copy, so the one whose grid fits the mask is preferred. The
    mask's qform is the last resort, because a program that moves a mask often leaves it unchanged.
    """

    def rank_transform(mask_to_image: np.ndarray) -> tuple[bool, bool]:
        """Rank a transform by whether the voxels coincide, and then by whether the grid is contained."""
        return _is_same_lattice(mask_to_image), _compute_grid_overlap(mask_to_image, mask, image) == 1

    transforms = []
    for mask_affine in _list_affines(mask):
        candidates = [np.linalg.solve(image_affine, mask_affine) for image_affine in _list_affines(image)]
        transforms += sorted(candidates, key=rank_transform, reverse=True)
    return transforms


def _compute_inside_fraction(foreground: np.ndarray, mask_to_image: np.ndarray, image: VolumeGeometry) -> float:
    """Estimate the fraction of `foreground` inside `image`. A mask volume may extend beyond a single slice."""
    flat_indices = np.flatnonzero(foreground)
    if not flat_indices.size:
        return 1
    sampled_indices = flat_indices[:: 1 + flat_indices.size // _MAX_SAMPLED_VOXELS]
    indices = np.column_stack(np.unravel_index(sampled_indices, foreground.shape))
    is_inside = _is_inside(indices, mask_to_image, image.source_shape)
    if not image.is_volume and min(foreground.shape) > 1:
        is_inside[:, image.axes[0]] = True
    return float(is_inside.all(axis=1).mean())


def _align_by_world_coordinates(foreground: np.ndarray, mask: VolumeGeometry, image: VolumeGeometry) -> np.ndarray:
    """Resample `foreground` onto the source grid of `image`, with nearest-neighbor interpolation."""
    from scipy import ndimage

    if mask.source_shape == image.source_shape and np.allclose(mask.affine, image.affine):
        return foreground
    for mask_to_image in _list_transforms(mask, image):
        if _compute_inside_fraction(foreground, mask_to_image, image) >= _MIN_OVERLAP_FRACTION:
            return ndimage.affine_transform(
                foreground, np.linalg.inv(mask_to_image), output_shape=image.source_shape, order=0, mode="grid-constant"
            )
    raise ValueError(
        "by the world coordinates in its header, most of the mask is outside its image; "
        "it belongs to another image, or must be registered to this one"
    )


def _format_source_shape(geometry: VolumeGeometry) -> str:
    """Format the source shape as "X x Y" for a 2D image or "X x Y x Z" for a volume."""
    axis_count = 3 if geometry.is_volume else 2
    return " x ".join(str(size) for size in geometry.source_shape[:axis_count])


def _align_by_index(foreground: np.ndarray, mask: VolumeGeometry, image: VolumeGeometry) -> np.ndarray:
    """Return the slices of a mask that has the voxels of `image`, or those of its slices in canonical orientation."""
    if not mask.has_orientation and not image.is_volume and mask.source_shape[:2] == image.source_shape[:2]:
        return image.extract_slices(foreground.any(axis=2, keepdims=True))  # the frames are layers
    if mask.source_shape == image.source_shape:
        return image.extract_slices(foreground)
    if image.frame_grid is not None:  # a series with gaps, whose mask may have one frame per file
        stacked_shape = (*image.source_shape[:2], len(image.frame_grid.frame_positions))
        if mask.source_shape == stacked_shape:
            return replace(image, source_shape=stacked_shape, frame_grid=None).extract_slices(foreground)
    if mask.shape == replace(image, crop=mask.crop).shape and not mask.has_orientation:
        return replace(mask, crop=image.crop).extract_slices(foreground)
    raise ValueError(
        f"the mask has shape {_format_source_shape(mask)}, but its image has shape {_format_source_shape(image)}, "
        "and they do not both have world coordinates"
    )


def align_mask(foreground: np.ndarray, mask: VolumeGeometry, image: VolumeGeometry) -> np.ndarray:
    """Return `foreground`, which is on the grid `mask`, as the (S, H, W) slices of `image`, or raise `ValueError`."""
    if _has_placeholder_header(mask, image):
        return _align_by_index(foreground, mask, image)
    return image.extract_slices(_align_by_world_coordinates(foreground, mask, image))
