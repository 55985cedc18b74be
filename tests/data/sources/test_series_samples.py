import nibabel
import numpy as np
import pandas as pd
import pytest
from helpers import make_phantom, save_series

from endec.data.duplicates.groups import load_samples
from endec.data.exclusion import select_included
from endec.data.sources.dataset_loading import read_labeled_dataset
from endec.data.sources.input_listing import list_unlabeled_samples
from endec.errors import EndecError
from endec.inference.inputs import expand_inputs, load_slices
from endec.io.discovery import discover_inputs

SIZE = 32
AFFINE = np.diag([-4, -4, 12, 1])
SLICE_COUNT = 8


def make_voxels(seed, slice_count=SLICE_COUNT):
    """Return a 12-bit volume whose slices have different intensity ranges."""
    gains = np.random.default_rng(seed).integers(3, 16, slice_count)
    slices = [make_phantom(10 * seed + index)[::4, ::4] * gain for index, gain in enumerate(gains)]
    return np.stack(slices).astype(np.uint16).T


def save_mask(path):
    voxels = np.zeros(make_voxels(0).shape, np.uint8)
    voxels[22:32, 22:32, 3:5] = 1
    nibabel.save(nibabel.Nifti1Image(voxels, AFFINE), path)


def load_training_pixels(root):
    """Return the pixels that `train` and `evaluate` use, by the path and slice index of each included sample."""
    samples, image_cache = load_samples(read_labeled_dataset(str(root)).table, SIZE)
    samples = select_included(samples)
    keys = zip(samples.path, samples["slice"].fillna(-1), strict=True)
    return dict(zip(keys, image_cache.pixels[samples.index], strict=True))


def load_prediction_pixels(root):
    """Return the pixels that `predict` uses, by volume and slice index, and by file."""
    pixels = {}
    for input_slice in load_slices(expand_inputs(root), SIZE):
        pixels[input_slice.volume_path, input_slice.index] = input_slice.pixels
        pixels[input_slice.path, -1] = input_slice.pixels
    return pixels


def save_volumes(root, seed):
    save_mask(save_series(root / "glioma/a", make_voxels(seed), AFFINE, uid="1.1") / "mask.nii.gz")
    save_series(root / "normal/b", make_voxels(seed + 1), AFFINE, uid="1.2")
    nibabel.save(nibabel.Nifti1Image(make_voxels(seed + 2), AFFINE), root / "normal/c.nii")
    return root


def save_selected_slices(root, seed):
    save_series(root / "glioma", make_voxels(seed, 3), AFFINE, uid="1.1")
    save_series(root / "normal", make_voxels(seed + 1, 3), AFFINE, uid="1.2")
    return root


def save_sorted_slices(root, seed):
    (root / "glioma").mkdir()
    for path in sorted(save_series(root / "normal", make_voxels(seed), AFFINE).iterdir())[:3]:
        path.rename(root / "glioma" / path.name)
    return root


def save_file_manifest(root, seed):
    paths = sorted(save_series(root / "series", make_voxels(seed), AFFINE).iterdir())
    pd.DataFrame({"path": paths, "label": ["glioma", "normal"] * 4}).to_csv(root / "manifest.csv", index=False)
    return root / "manifest.csv"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("save_dataset", [save_volumes, save_selected_slices, save_sorted_slices, save_file_manifest])
def test_training_pixels_equal_prediction_pixels(tmp_path, save_dataset, seed):
    training_pixels = load_training_pixels(save_dataset(tmp_path, seed))
    prediction_pixels = load_prediction_pixels(tmp_path)
    assert len(training_pixels) >= 6
    for key, pixels in training_pixels.items():
        assert np.array_equal(pixels, prediction_pixels[key]), key


def test_normal_series_in_class_directory_is_sliced_as_volume(tmp_path):
    samples = read_labeled_dataset(str(save_volumes(tmp_path, 0))).table
    assert samples["slice"][samples.path == str(tmp_path / "normal/b")].tolist() == list(range(SLICE_COUNT))


def test_tumor_series_in_class_directory_requires_mask(tmp_path):
    (save_volumes(tmp_path, 0) / "glioma/a/mask.nii.gz").unlink()
    with pytest.raises(EndecError, match="a volume of 8 slices requires one label per slice"):
        load_training_pixels(tmp_path)


def test_series_sorted_into_classes_keeps_label_of_each_file(tmp_path):
    samples = read_labeled_dataset(str(save_sorted_slices(tmp_path, 0))).table
    assert samples.label.tolist() == ["glioma"] * 3 + ["normal"] * 5


def test_series_with_mask_in_several_directories_is_rejected(tmp_path):
    (save_volumes(tmp_path, 0) / "glioma/d").mkdir()
    for path in sorted((tmp_path / "glioma/a").glob("IM*"))[:3]:
        path.rename(tmp_path / "glioma/d" / path.name)
    with pytest.raises(EndecError, match="are in several directories"):
        read_labeled_dataset(str(tmp_path))


def test_files_without_common_series_uid_share_group(tmp_path):
    for seed, label in enumerate(["glioma", "normal"]):
        save_series(tmp_path / label, make_voxels(seed, 3), AFFINE, uid="")
    samples, _ = load_samples(read_labeled_dataset(str(tmp_path)).table, SIZE)
    assert samples.groupby("label").group.nunique().tolist() == [1, 1]


def test_normal_series_in_several_directories_keeps_all_files(tmp_path):
    (tmp_path / "b").mkdir()
    for path in sorted(save_series(tmp_path / "a", make_voxels(0), AFFINE).iterdir())[:3]:
        path.rename(tmp_path / "b" / path.name)
    sample_set = list_unlabeled_samples(str(tmp_path), discover_inputs(str(tmp_path)), series_as_volumes=True)
    assert len(sample_set.table) == SLICE_COUNT
