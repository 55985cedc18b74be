import nibabel
import numpy as np
import pytest
from helpers import save_series
from io_helpers import AFFINES, TUMOR_VOXELS, read_slices, save_uint8_nifti

from endec.io.reader import read_array, read_image


@pytest.fixture(scope="module", params=AFFINES)
def affine_name(request):
    return request.param


@pytest.fixture(scope="module")
def volume_paths(affine_name, tmp_path_factory):
    """The same volume as a NIfTI file and as a DICOM series."""
    directory = tmp_path_factory.mktemp("volume")
    return {
        "nifti": save_uint8_nifti(directory / "a.nii", TUMOR_VOXELS, AFFINES[affine_name]),
        "series": str(save_series(directory / "series", TUMOR_VOXELS, AFFINES[affine_name])),
    }


def test_series_slices_match_nifti(volume_paths):
    assert np.array_equal(read_slices(volume_paths["series"]), read_slices(volume_paths["nifti"]))


@pytest.mark.parametrize("file_type", ["nifti", "series"])
def test_orientation_labels_follow_slice_plane(volume_paths, affine_name, file_type):
    expected = ("A", "P") if affine_name == "thick_sagittal" else ("R", "L")
    assert read_image(volume_paths[file_type]).geometry.orientation_labels == expected


@pytest.mark.parametrize("file_type", ["nifti", "series"])
def test_voxel_volume_matches_affine_determinant(volume_paths, affine_name, file_type):
    expected = abs(np.linalg.det(AFFINES[affine_name])) / 1000
    assert read_image(volume_paths[file_type]).geometry.voxel_volume_ml == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("shape", "spacing", "expected_axis"),
    [
        ((24, 40, 40), (1.6, 1, 1), 2),
        ((14, 64, 64), (1, 0.25, 0.25), 2),
        ((40, 16, 40), (1, 2.5, 1), 2),
        ((14, 40, 40), (3, 1, 1), 0),
        ((5, 40, 40), (1.6, 1, 1), 0),
    ],
)
def test_slice_axis_is_axial_unless_slices_are_thick_or_few(shape, spacing, expected_axis):
    image = nibabel.Nifti1Image(np.zeros(shape, np.uint8), np.diag([*spacing, 1]))
    assert read_array(image).geometry.axes[0] == expected_axis


def test_plane_suffix_selects_slice_axis(volume_paths):
    assert read_image(volume_paths["series"] + "#sagittal").geometry.orientation_labels == ("A", "P")


@pytest.mark.parametrize("affine", [None, np.eye(4), np.diag([-1, -1, 1, 1])])
def test_placeholder_affine_has_no_voxel_volume(tmp_path, affine):
    stack = read_image(save_uint8_nifti(tmp_path / "a.nii", TUMOR_VOXELS[..., :4], affine))
    assert stack.geometry.measure_volume_ml(stack.slices > 0) is None
    assert "no voxel size" in stack.messages[0]


def test_nifti_without_transform_uses_voxel_size():
    image = nibabel.Nifti1Image(TUMOR_VOXELS, None)
    image.header.set_zooms((1, 1, 5))
    assert read_array(image).geometry.voxel_volume_ml == pytest.approx(0.005)


@pytest.mark.parametrize("units_code", [7, 2 + 56, 255])
def test_nifti_with_undefined_unit_is_in_millimeters(tmp_path, units_code):
    image = nibabel.Nifti1Image(TUMOR_VOXELS, AFFINES["flipped"])
    image.header["xyzt_units"] = units_code
    nibabel.save(image, tmp_path / "a.nii")
    assert read_image(str(tmp_path / "a.nii")).geometry.spacing == pytest.approx((4, 1, 1))
