import nibabel
import numpy as np
import pytest
from helpers import make_phantom, save_dicom, save_nifti
from hypothesis import given
from hypothesis import strategies as st
from source_helpers import TUMOR_MASK

from endec.data.duplicates.groups import load_samples
from endec.data.exclusion import ExclusionReason, select_included
from endec.data.segmentation.mask_cache import open_mask_cache
from endec.data.sources import find_samples, read_labeled_dataset
from endec.data.sources.manifest import write_manifest
from endec.data.sources.slicing import compute_slice_exclusions
from endec.errors import EndecError

EXPECTED_OUTCOMES = [
    ExclusionReason.BACKGROUND_SLICE,
    "normal",
    "normal",
    ExclusionReason.TUMOR_BOUNDARY,  # adjacent to the mask
    "glioma",
    ExclusionReason.TUMOR_BOUNDARY,  # only 9 tumor pixels
    ExclusionReason.TUMOR_BOUNDARY,  # adjacent to the mask
    "normal",
]
LARGE_TUMOR_FRACTION = 0.01
SLICE_AREAS = st.lists(st.tuples(st.floats(0, 1), st.sampled_from([0, 0, 0.001, LARGE_TUMOR_FRACTION])), min_size=2)


def make_volume():
    """Return the slices and the mask that `EXPECTED_OUTCOMES` describes."""
    slices = np.stack([make_phantom(seed) for seed in range(8)])
    slices[0] = 0
    mask = np.zeros((8, 224, 224), np.uint8)
    mask[4] = TUMOR_MASK > 0
    mask[5, 50:53, 150:153] = 1
    return slices, mask


def list_outcomes(samples):
    """List the exclusion reason of each sample, or its label if it is included."""
    return samples.exclusion_reason.where(samples.exclusion_reason != "", samples.label).tolist()


def write_volume_dataset(directory):
    """Write the volume and mask of `make_volume` as NIfTI files, and return the path of their manifest."""
    slices, mask = make_volume()
    save_nifti(directory / "volume.nii.gz", slices)
    save_nifti(directory / "annotation.nii.gz", mask)
    (directory / "labels.csv").write_text("path,label,mask\nvolume.nii.gz,glioma,annotation.nii.gz\n")
    return str(directory / "labels.csv")


@pytest.fixture(scope="module")
def sliced_sample_set(tmp_path_factory):
    return read_labeled_dataset(write_volume_dataset(tmp_path_factory.mktemp("volume")))


def test_slice_volumes_labels_slices_by_mask(sliced_sample_set):
    assert list_outcomes(sliced_sample_set.table) == EXPECTED_OUTCOMES
    assert sliced_sample_set.table["slice"].tolist() == list(range(8))


def test_slice_volumes_reports_slice_counts(sliced_sample_set):
    expected = "into 1 tumor slice and 3 normal slices. Excluded: 3 slices at a tumor boundary and 1 with"
    assert expected in sliced_sample_set.messages[0]


def test_slice_volumes_aligns_images_with_masks(sliced_sample_set):
    slices, mask = make_volume()
    samples, image_cache = load_samples(sliced_sample_set.table, 224)
    assert np.array_equal(image_cache.pixels[1:], slices[1:])
    assert np.array_equal(open_mask_cache(samples, 224).pixels, 255 * mask)


def test_write_manifest_preserves_slice_masks(sliced_sample_set, tmp_path):
    _, mask = make_volume()
    samples, _ = load_samples(sliced_sample_set.table, 224)
    write_manifest(tmp_path / "split.csv", select_included(samples))
    reloaded_samples = read_labeled_dataset(str(tmp_path / "split.csv")).table
    assert np.array_equal(open_mask_cache(reloaded_samples, 224).pixels, 255 * mask[[1, 2, 4, 7]])


def test_slice_volumes_invalidates_cache_when_mask_changes(tmp_path):
    manifest_path = write_volume_dataset(tmp_path)
    assert list_outcomes(read_labeled_dataset(manifest_path).table) == EXPECTED_OUTCOMES
    _, mask = make_volume()
    save_nifti(tmp_path / "annotation.nii.gz", mask[::-1])
    assert list_outcomes(read_labeled_dataset(manifest_path).table)[3] == "glioma"


@pytest.fixture(scope="module")
def series_directory(tmp_path_factory):
    """A DICOM series with a NIfTI mask and a manifest in dataset/, and a volume without a mask in healthy/."""
    root = tmp_path_factory.mktemp("series")
    slices, mask = make_volume()
    for i, pixels in enumerate(slices):
        tags = {"ImagePositionPatient": [0, 0, i], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
        save_dicom(root / "dataset/glioma/p1" / f"IM{9 - i}", pixels, SeriesInstanceUID="1.2", **tags)
    nibabel.save(nibabel.Nifti1Image(mask.T, np.diag([-1, -1, 1, 1])), root / "dataset/glioma/p1/mask.nii.gz")
    (root / "dataset/labels.txt").write_text("path,label,mask\nglioma/p1,glioma,glioma/p1/mask.nii.gz\n")
    (root / "healthy").mkdir()
    save_nifti(root / "healthy/IXI001.nii.gz", slices)
    return root


@pytest.mark.parametrize("relative_root", ["dataset", "dataset/labels.txt"])
def test_slice_volumes_supports_dicom_series_with_normal_volumes(series_directory, relative_root):
    _, mask = make_volume()
    normals = [str(series_directory / "healthy")]
    samples = find_samples("folder", str(series_directory / relative_root), normals=normals).table
    assert list_outcomes(samples) == [*EXPECTED_OUTCOMES, ExclusionReason.BACKGROUND_SLICE, *["normal"] * 7]
    assert np.array_equal(open_mask_cache(samples, 224).pixels[:8], 255 * mask)


@given(SLICE_AREAS)
def test_compute_slice_exclusions_includes_large_tumors(areas):
    foreground_fractions, tumor_fractions = np.array(areas).T
    reasons = compute_slice_exclusions(foreground_fractions, tumor_fractions)
    assert (reasons[tumor_fractions == LARGE_TUMOR_FRACTION] == "").all()


@given(SLICE_AREAS)
def test_compute_slice_exclusions_excludes_other_slices_near_mask(areas):
    foreground_fractions, tumor_fractions = np.array(areas).T
    reasons = compute_slice_exclusions(foreground_fractions, tumor_fractions)
    for index in np.flatnonzero((reasons == "") & (tumor_fractions != LARGE_TUMOR_FRACTION)):
        assert not tumor_fractions[max(index - 1, 0) : index + 2].any()


def read_slice_rows(directory, *rows):
    """Read a manifest of the volume of `make_volume` whose `rows` are "label,slice,mask"."""
    write_volume_dataset(directory)
    save_nifti(directory / "small.nii.gz", make_volume()[1][:, :100])
    lines = ["path,label,slice,mask", *(f"volume.nii.gz,{row}.nii.gz" for row in rows)]
    (directory / "labels.csv").write_text("\n".join(lines))
    return read_labeled_dataset(str(directory / "labels.csv")).table


def test_slice_volumes_validates_labels_of_slice_rows(tmp_path):
    rows = ["glioma,1", "glioma,4", "glioma,5", "normal,2", "normal,7", "normal,4"]
    samples = read_slice_rows(tmp_path, *(f"{row},annotation" for row in rows))
    expected = [ExclusionReason.EMPTY_MASK, "glioma", "glioma", "normal", "normal", ExclusionReason.NORMAL_WITH_MASK]
    assert list_outcomes(samples) == expected


def test_load_samples_rejects_invalid_mask_of_slice_row(tmp_path):
    with pytest.raises(EndecError, match=r"small\.nii\.gz"):
        load_samples(read_slice_rows(tmp_path, "glioma,4,annotation", "glioma,5,small"), 32)


@pytest.mark.parametrize("invalid_row", ["glioma,5,small", "glioma,99,annotation"])
def test_load_samples_can_skip_invalid_slice_row(tmp_path, invalid_row):
    samples, _ = load_samples(read_slice_rows(tmp_path, "glioma,4,annotation", invalid_row), 32, skip_unreadable=True)
    assert open_mask_cache(samples, 32).has_mask.tolist() == [True, False]


def test_slice_volumes_rejects_inverted_mask(tmp_path):
    manifest_path = write_volume_dataset(tmp_path)
    save_nifti(tmp_path / "annotation.nii.gz", 1 - make_volume()[1])
    assert "covers the air" in read_labeled_dataset(manifest_path).table.error_message.item()
