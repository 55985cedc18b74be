"""Reference images and volumes for the tests of endec.io."""

import nibabel
import numpy as np
from helpers import make_phantom
from scipy.spatial.transform import Rotation

from endec.io.reader import read_image


def _make_full_range_image(seed, rows):
    """Return rows of a phantom that contain 0 and 255, so that min-max scaling restores them exactly."""
    image = make_phantom(seed, "meningioma")[rows].copy()
    image[0, :2] = (0, 255)
    return image


IMAGE = _make_full_range_image(0, slice(200))
MEDICAL_IMAGE = _make_full_range_image(1, slice(10, 200))
MEDICAL_IMAGE_12_BIT = MEDICAL_IMAGE.astype(np.uint16) * 12
SMALL_IMAGE = make_phantom(0)[::7, ::7].copy()
NOISE_VOXELS = np.random.default_rng(0).integers(0, 900, (20, 24, 9)).astype(np.uint16)

TUMOR_INTENSITY = 250
TUMOR_VOXELS = np.random.default_rng(0).integers(0, 100, (20, 24, 16)).astype(np.uint8)
TUMOR_VOXELS[3:8, 12:20, 2:5] = TUMOR_INTENSITY
TUMOR_MASK = TUMOR_VOXELS == TUMOR_INTENSITY


def _build_affine(spacing, axis_order=(0, 1, 2), degrees=0):
    rotation = Rotation.from_euler("xz", [degrees, degrees / 2], degrees=True).as_matrix()
    affine = np.eye(4)
    affine[:3, :3] = rotation[:, axis_order] * spacing
    affine[:3, 3] = (10, -20, 30)
    return affine


AFFINES = {
    "isotropic": _build_affine([1, 1, 1]),
    "flipped": _build_affine([-1, 1, -4]),
    "oblique": _build_affine([1, -1, 3], degrees=20),
    "thick_sagittal": _build_affine([1, -1, 5], axis_order=(1, 2, 0)),
    "thin_sagittal": _build_affine([-1, -1, 1.1], axis_order=(1, 2, 0), degrees=8),
}


def read_slices(path):
    """Read the (S, H, W) slices of the file or series at `path`."""
    return read_image(str(path)).slices


def save_uint8_nifti(path, voxels, affine):
    """Save (x, y, z) `voxels` with `affine`, and return the path as a string."""
    nibabel.save(nibabel.Nifti1Image(voxels.astype(np.uint8), affine), path)
    return str(path)
