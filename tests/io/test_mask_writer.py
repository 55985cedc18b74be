import nibabel
import numpy as np
import pytest
from helpers import make_phantom, save_dicom, save_image, save_series
from io_helpers import AFFINES, TUMOR_INTENSITY, TUMOR_MASK, TUMOR_VOXELS, save_uint8_nifti
from PIL import Image

from endec.io.mask_files import read_mask
from endec.io.mask_writer import get_mask_extension, is_generated_mask, write_mask
from endec.io.reader import read_image


def compute_world_coordinates(mask, affine):
    """Return the sorted coordinates of the nonzero voxels, rounded to 0.1 mm."""
    return sorted(nibabel.affines.apply_affine(affine, np.argwhere(mask)).round(1).tolist())


@pytest.mark.parametrize("file_type", ["nifti", "series"])
@pytest.mark.parametrize("affine_name", AFFINES)
def test_write_mask_uses_grid_of_source_volume(tmp_path, affine_name, file_type):
    affine = AFFINES[affine_name]
    if file_type == "nifti":
        stack = read_image(save_uint8_nifti(tmp_path / "a.nii", TUMOR_VOXELS, affine))
    else:
        stack = read_image(str(save_series(tmp_path / "series", TUMOR_VOXELS, affine)))
    slice_masks = stack.slices == TUMOR_INTENSITY
    mask_path = tmp_path / "mask.nii.gz"

    write_mask(mask_path, slice_masks.repeat(3, axis=1).repeat(2, axis=2), stack.geometry)

    assert get_mask_extension(stack.geometry) == ".nii.gz"
    assert is_generated_mask(mask_path)
    mask_image = nibabel.load(mask_path)
    assert mask_image.shape == TUMOR_VOXELS.shape
    coordinates = compute_world_coordinates(mask_image.get_fdata(), mask_image.affine)
    assert np.allclose(coordinates, compute_world_coordinates(TUMOR_MASK, affine), atol=0.11)
    assert np.array_equal(read_mask(str(mask_path), stack.geometry), slice_masks)


@pytest.mark.parametrize("source_type", ["png", "png_with_margin", "rotated_dicom"])
def test_write_mask_uses_grid_of_source_image(tmp_path, source_type):
    tumor_intensity = 220
    image = np.minimum(make_phantom(0), 200)[:200]
    image[50:70, 120:160] = tumor_intensity
    if source_type == "png_with_margin":
        image = np.pad(image, ((30, 50), (80, 20)), constant_values=255)
    if source_type == "rotated_dicom":
        path = save_dicom(tmp_path / "a.dcm", image, ImageOrientationPatient=[0, -1, 0, 1, 0, 0])
    else:
        path = save_image(tmp_path / "a.png", image)
    stack = read_image(str(path))
    slice_masks = stack.slices == tumor_intensity
    mask_path = tmp_path / f"mask{get_mask_extension(stack.geometry)}"

    write_mask(mask_path, slice_masks, stack.geometry)

    assert np.array_equal(np.asarray(Image.open(mask_path)), (image == tumor_intensity) * 255)
    assert np.array_equal(read_mask(str(mask_path), stack.geometry), slice_masks)
