import itertools
import sys

import nibabel
import numpy as np
import pytest
import SimpleITK
from helpers import save_nifti, save_series
from io_helpers import MEDICAL_IMAGE, MEDICAL_IMAGE_12_BIT, read_slices

from endec.io.discovery import discover_image_paths
from endec.io.read_errors import UnreadableError
from endec.io.reader import read_array, read_image

SLICES = np.stack([MEDICAL_IMAGE_12_BIT, MEDICAL_IMAGE_12_BIT // 2, MEDICAL_IMAGE_12_BIT // 3])


def save_metaimage_header(path, data_file):
    """Save the header of a 2 x 2 x 2 volume without a spacing, whose voxels are in `data_file`."""
    path.parent.mkdir(exist_ok=True)
    path.write_text(
        f"ObjectType = Image\nNDims = 3\nDimSize = 2 2 2\nElementType = MET_UCHAR\nElementDataFile = {data_file}\n"
    )
    return path


@pytest.fixture
def metaimage_path(tmp_path):
    (tmp_path / "voxels.raw").write_bytes(bytes(8))
    return save_metaimage_header(tmp_path / "a.mhd", "voxels.raw")


def test_volume_formats_match_nifti(tmp_path):
    voxels = SLICES.T.astype(np.int16)
    affine = np.diag([-0.5, 0.8, 4, 1])
    nifti_image = nibabel.Nifti1Image(voxels, affine)
    expected = read_array(nifti_image).slices
    nibabel.save(nifti_image, tmp_path / "a.nii")
    nibabel.save(nibabel.MGHImage(voxels, affine), tmp_path / "b.mgz")
    nibabel.save(nibabel.AnalyzeImage(voxels, affine), tmp_path / "c.hdr")
    for name in ("d.mha", "e.mhd", "f.nrrd", "g.nhdr"):
        SimpleITK.WriteImage(SimpleITK.ReadImage(tmp_path / "a.nii"), tmp_path / name, useCompression=True)
    rgb_voxels = np.repeat(expected[:, ::-1].T[..., None], 3, axis=3).copy()
    structured_voxels = rgb_voxels.view([(channel, "u1") for channel in "RGB"])[..., 0]
    nibabel.save(nibabel.Nifti1Image(structured_voxels, affine), tmp_path / "h.nii")
    paths = list(discover_image_paths(str(tmp_path)))
    paths.append(str(save_series(tmp_path / "i", voxels, affine)))

    stacks = [read_image(path) for path in paths]

    assert len(stacks) == 9
    assert [stack.format for stack in stacks if stack.geometry.orientation_labels is None] == ["Analyze"]
    for stack in stacks:
        assert np.array_equal(stack.slices, expected)
        assert stack.geometry.spacing == pytest.approx((4, 0.8, 0.5))


@pytest.mark.usefixtures("metaimage_path")
def test_metaimage_rejects_data_file_in_other_directory(tmp_path):
    path = save_metaimage_header(tmp_path / "subdirectory/b.mhd", "../voxels.raw")
    with pytest.raises(UnreadableError, match="is not in the same directory as the header"):
        read_slices(path)


def test_metaimage_has_no_voxel_volume_without_spacing(metaimage_path):
    assert read_image(str(metaimage_path)).geometry.voxel_volume_ml is None


def test_metaimage_error_names_missing_extra(metaimage_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "SimpleITK", None)
    with pytest.raises(UnreadableError, match=r'a\.mhd: .*pip install ".\[formats\]"'):
        read_slices(metaimage_path)


@pytest.mark.parametrize("axis_order", list(itertools.permutations(range(3))))
def test_nifti_has_canonical_orientation_in_any_axis_order(tmp_path, axis_order):
    image = nibabel.load(save_nifti(tmp_path / "ras.nii", SLICES))
    for flips in itertools.product([1, -1], repeat=3):
        nibabel.save(image.as_reoriented(np.column_stack([axis_order, flips])), tmp_path / "reoriented.nii.gz")
        slices = read_slices(tmp_path / "reoriented.nii.gz")
        assert np.array_equal(slices[0], MEDICAL_IMAGE)
        assert slices[2].max() == 85


def test_nifti_keeps_plane_of_thick_sagittal_slices(tmp_path):
    ras_voxels = np.stack([MEDICAL_IMAGE[::-1, ::-1].T] * 3)
    nibabel.save(nibabel.Nifti1Image(ras_voxels, np.diag([5, 1, 1, 1])), tmp_path / "a.nii")
    assert np.array_equal(read_slices(tmp_path / "a.nii"), np.stack([MEDICAL_IMAGE] * 3))


def test_nifti_rejects_time_series(tmp_path):
    nibabel.save(
        nibabel.Nifti1Image(np.arange(128, dtype=np.uint8).reshape(4, 4, 4, 2), np.eye(4)), tmp_path / "time.nii"
    )
    with pytest.raises(UnreadableError, match=r"time\.nii: .*several volumes"):
        read_slices(tmp_path / "time.nii")


def test_nifti_rejects_truncated_file(tmp_path):
    path = save_nifti(tmp_path / "truncated.nii.gz", np.stack([MEDICAL_IMAGE_12_BIT] * 3))
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(UnreadableError, match=r"truncated\.nii\.gz: .*ended"):
        read_slices(path)


def test_real_dicom_files_have_one_slice_each(extract_real_dataset):
    for path in (extract_real_dataset("volumes") / "dicom-t1").iterdir():
        assert read_slices(path).shape[0] == 1


def test_real_nifti_has_canonical_orientation(extract_real_dataset):
    directory = extract_real_dataset("volumes") / "tumour"
    mask = read_slices(directory / "Pre_Mask.nii.gz")
    assert read_slices(directory / "Pre_Scan_T1.nii.gz").shape == mask.shape == (24, 256, 256)
    _, rows, columns = np.nonzero(mask)
    assert rows.mean() < 128 < columns.mean()  # a left frontal tumor is displayed at the top right
