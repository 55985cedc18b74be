import pickle

import numpy as np
import pytest
from helpers import make_phantom, save_image, save_nifti, save_series
from mask_helpers import save_segmentation
from source_helpers import TUMOR_MASK, join_messages

from endec.data.duplicates.groups import load_samples
from endec.data.exclusion import ExclusionReason, select_included
from endec.data.segmentation.mask_cache import open_mask_cache
from endec.data.sources import read_labeled_dataset
from endec.data.sources.mask_pairing import pair_masks
from endec.errors import EndecError
from endec.io.mask_writer import write_mask
from endec.io.reader import read_image


@pytest.mark.parametrize(
    ("image_name", "mask_name"),
    [
        ("glioma/a.jpg", "glioma/a_mask.png"),
        ("glioma/a.png", "glioma/mask_a.png"),
        ("glioma/a.png", "glioma/a-Seg.png"),
        ("glioma/a.png", "glioma/a_label.png"),
        ("glioma/a_t1ce.png", "glioma/a_tumor_mask.png"),
        ("glioma/image_1.png", "glioma/mask_1.png"),
        ("glioma/images/a.png", "glioma/masks/a.png"),
        ("images/glioma/a.png", "masks/glioma/a.png"),
    ],
)
def test_read_labeled_dataset_pairs_mask_by_name(tmp_path, image_name, mask_name):
    save_image(tmp_path / image_name, make_phantom(0))
    save_image(tmp_path / mask_name, TUMOR_MASK)
    save_image(tmp_path / "meningioma/b.png", make_phantom(1))
    save_image(tmp_path / "normal/c.png", make_phantom(2))
    sample_set = read_labeled_dataset(str(tmp_path))
    assert sample_set.table.label.tolist() == ["glioma", "meningioma", "normal"]
    assert sample_set.messages[0].startswith("Found masks for 1 input")

    mask_cache = pickle.loads(pickle.dumps(open_mask_cache(sample_set.table, 112)))  # as a loader worker receives it
    assert mask_cache.has_mask.tolist() == [True, False, True]
    assert np.array_equal(mask_cache.pixels[0] >= 128, TUMOR_MASK[::2, ::2] > 0)
    assert not mask_cache.pixels[1:].any()


@pytest.fixture
def invalid_mask_directory(tmp_path):
    """A dataset with two masks that contradict their labels, and two that match no image."""
    pixels_by_stem = {
        "yes/a": make_phantom(0),
        "yes/a_mask": np.zeros_like(TUMOR_MASK),
        "yes/deleted_mask": TUMOR_MASK,
        "no/b": make_phantom(1),
        "no/b_mask": TUMOR_MASK,
        "no/c": make_phantom(2),
        "no/c_brain_mask": TUMOR_MASK,
    }
    for stem, pixels in pixels_by_stem.items():
        save_image(tmp_path / f"{stem}.png", pixels)
    return tmp_path


def test_read_labeled_dataset_excludes_images_with_contradicting_masks(invalid_mask_directory):
    samples = read_labeled_dataset(str(invalid_mask_directory)).table
    reason_by_path = samples.set_index("path").exclusion_reason
    assert select_included(samples).path.tolist() == [str(invalid_mask_directory / "no/c.png")]
    assert reason_by_path[str(invalid_mask_directory / "yes/a.png")] == ExclusionReason.EMPTY_MASK
    assert reason_by_path[str(invalid_mask_directory / "no/b.png")] == ExclusionReason.NORMAL_WITH_MASK


def test_read_labeled_dataset_excludes_unmatched_masks(invalid_mask_directory):
    sample_set = read_labeled_dataset(str(invalid_mask_directory))
    assert (sample_set.table.exclusion_reason == ExclusionReason.UNMATCHED_MASK).sum() == 2
    assert "2 masks without a matching image" in join_messages(sample_set)


@pytest.fixture
def mismatched_shape_samples(invalid_mask_directory):
    save_image(invalid_mask_directory / "yes/a_mask.png", TUMOR_MASK[:100])
    return read_labeled_dataset(str(invalid_mask_directory)).table


def test_load_samples_rejects_mask_with_other_shape(mismatched_shape_samples):
    with pytest.raises(EndecError, match=r"a\.png.*a_mask\.png.*224 x 100"):
        load_samples(mismatched_shape_samples, 32)


def test_load_samples_can_skip_mask_with_other_shape(mismatched_shape_samples):
    samples, _ = load_samples(mismatched_shape_samples, 32, skip_unreadable=True)
    assert not open_mask_cache(samples, 32).has_mask[samples.path.str.endswith("a.png")].any()


BRATS_PREFIX = "BraTS20_Training_355/BraTS20_Training_355"


@pytest.mark.parametrize(
    ("image_stems", "mask_stem"),
    [
        (["sub-01/anat/sub-01_FLAIR", "sub-01/anat/sub-01_acq-x_T1w"], "sub-01/anat/sub-01_label-lesion_roi"),
        (["sub-01_ses-1_space-MNI_T1w"], "sub-01_ses-1_space-MNI_label-L_desc-T1lesion_mask"),
        (["sub-01/anat/sub-01_T1w"], "derivatives/manual/sub-01/anat/sub-01_space-orig_desc-tumor_dseg"),
        (["rawdata/sub-01/sub-01_T1w"], "derivatives/sub-01/sub-01_T1w_label-lesion_roi"),
        ([f"{BRATS_PREFIX}_t1", f"{BRATS_PREFIX}_flair"], "BraTS20_Training_355/W39_1998.09.19_Segm"),
        (["sub-01_desc-brain_T1w"], "sub-01_label-lesion_mask"),
        (["case_1_t1", "case_1_t2"], "case_1_Segm"),
        (["case_1_t1", "case_1_t2"], "mask"),
        (["Pre_Scan_T1"], "Pre_Mask"),
        (["a"], "a_mask_final"),
        (["imagesTr/a_0000", "imagesTr/a_0001"], "labelsTr/a"),
    ],
)
def test_pair_masks_pairs_all_sequences_of_study(tmp_path, image_stems, mask_stem):
    mask_path = tmp_path / f"{mask_stem}.nii.gz"
    mask_path.parent.mkdir(parents=True, exist_ok=True)
    save_nifti(mask_path, TUMOR_MASK[None])
    image_paths = [str(tmp_path / f"{stem}.nii.gz") for stem in image_stems]
    pairing = pair_masks([*image_paths, str(mask_path)], str(tmp_path))
    assert pairing.mask_by_image == dict.fromkeys(image_paths, str(mask_path))


@pytest.mark.parametrize(
    ("image_names", "mask_name"),
    [
        (["0001.png", "0002.png"], "mask.png"),
        (["a_0001.png", "a_0002.png"], "a_mask.png"),
        (["case1/case1_t1.nii", "case1/case1_t2.nii"], "case1/case2_seg.nii"),
        (["sub-01_ses-2_T1w.nii"], "sub-01_ses-1_label-lesion_roi.nii"),
        (["sub-01_T1w.nii"], "sub-01_space-MNI_label-lesion_roi.nii"),
        (["sub-01_T1w.nii"], "sub-01_desc-brain_mask.nii"),
        (["sub-01_T1w.nii"], "sub-01_label-GM_probseg.nii"),
        (["sub-01_T1w.nii"], "sub-01_dseg.nii"),
    ],
)
def test_pair_masks_leaves_unrelated_mask_unmatched(image_names, mask_name):
    pairing = pair_masks([f"/data/{name}" for name in (*image_names, mask_name)], "/data")
    assert pairing.mask_by_image == {}
    assert pairing.mask_paths == {f"/data/{mask_name}"}


def test_pair_masks_keeps_image_with_ambiguous_name(tmp_path):
    paths = [str(save_image(tmp_path / name, make_phantom(0))) for name in ("a.png", "a_roi.png", "masked_b.png")]
    assert pair_masks(paths, str(tmp_path)).mask_paths == set()


@pytest.mark.parametrize("expected_name", ["a.png", "a_mask.png"])
def test_read_labeled_dataset_pairs_predicted_mask_last(tmp_path, expected_name):
    image_path = str(save_image(tmp_path / "glioma/a.jpg", make_phantom(0)))
    save_image(tmp_path / "normal/b.png", make_phantom(1))
    save_image(tmp_path / "glioma" / expected_name, TUMOR_MASK)
    write_mask(tmp_path / "glioma/a.png", TUMOR_MASK[None] > 0, read_image(image_path).geometry)
    sample_set = read_labeled_dataset(str(tmp_path))
    assert select_included(sample_set.table)["mask"].tolist() == [str(tmp_path / "glioma" / expected_name), ""]
    assert ("that endec predicted" in join_messages(sample_set)) == (expected_name == "a.png")


def test_read_labeled_dataset_pairs_dicom_segmentation(tmp_path):
    affine = np.diag([-1, -1, 4, 1])
    directory = save_series(tmp_path / "glioma/p1", np.stack([make_phantom(seed) for seed in range(4)]).T, affine)
    mask = np.zeros((224, 224, 4, 1), bool)
    mask[100:140, 90:120, 2:] = True
    save_segmentation(directory / "seg.dcm", mask, affine)
    save_image(tmp_path / "normal/b.png", make_phantom(9))
    samples = select_included(read_labeled_dataset(str(tmp_path)).table)
    assert samples["slice"][samples.label == "glioma"].tolist() == [2, 3]
