import shutil

import numpy as np
import pytest
import torch
from helpers import make_image_directory

from endec.data.exclusion import select_included
from endec.data.module import ScanDataModule
from endec.errors import EndecError


def set_up_data_module(root, source="folder", **options):
    data = ScanDataModule(source, str(root), **options)
    data.setup()
    return data


def collect_images(loader):
    return torch.cat([images for images, _ in loader])


def collect_image_bytes(loader):
    return {image.numpy().tobytes() for image in collect_images(loader)}


@pytest.fixture(scope="module")
def default_data(dataset_directory):
    return set_up_data_module(dataset_directory)


@pytest.fixture(scope="module")
def expected_test_indices(dataset_directory):
    """The test split of a four-class DataModule with another seed."""
    return set_up_data_module(dataset_directory, seed=7).get_split_indices("test")


@pytest.fixture(scope="module")
def misspelled_directory(tmp_path_factory):
    return make_image_directory(tmp_path_factory.mktemp("misspelled"), ["train/yes", "train/no", "test/yess"], 4)


@pytest.fixture(scope="module", params=["crystal-clean-sample", "crystal-clean-originals"])
def real_samples(request, extract_real_dataset):
    return select_included(set_up_data_module(extract_real_dataset(request.param), "crystal_clean", size=32).samples)


def test_train_dataloader_augments_differently_in_each_epoch(default_data):
    loader = default_data.train_dataloader()
    first_epoch_images = collect_image_bytes(loader)
    second_epoch_images = collect_image_bytes(loader)
    assert len(first_epoch_images) == len(default_data.get_split_indices("train"))
    assert first_epoch_images.isdisjoint(second_epoch_images)


def test_val_dataloader_does_not_augment(default_data):
    expected = default_data.image_cache.pixels[default_data.get_split_indices("val")]
    assert np.array_equal(collect_images(default_data.val_dataloader())[:, 0], expected)


@pytest.mark.parametrize(
    ("balance", "expected_counts", "expected_weights"),
    [
        ("undersample", [8, 8], None),
        ("oversample", [24, 24], None),
        ("groups", [24, 24], None),
        ("weights", [8, 24], pytest.approx([2, 2 / 3])),
        ("none", [8, 24], None),
    ],
)
def test_data_module_balances_binary_classes(
    dataset_directory, expected_test_indices, balance, expected_counts, expected_weights
):
    data = set_up_data_module(dataset_directory, binary=True, balance=balance, augment=None)
    assert data.classes == ["normal", "tumor"]
    assert torch.cat([targets for _, targets in data.train_dataloader()]).bincount().tolist() == expected_counts
    assert data.prepared.compute_class_weights() == expected_weights
    assert np.array_equal(data.get_split_indices("test"), expected_test_indices)


def test_setup_without_copies_excludes_only_augmented_copies(extract_real_dataset):
    root = extract_real_dataset("crystal-clean-sample")
    with_copies = set_up_data_module(root, size=32, balance="none", copies=True).samples
    without_copies = set_up_data_module(root, size=32, balance="none", copies=False).samples
    assert without_copies.split.equals(with_copies.split)
    assert not select_included(without_copies).is_augmented_copy.any()
    assert set(select_included(without_copies).duplicate_id) == set(select_included(with_copies).duplicate_id)


def test_setup_rejects_single_class(tmp_path):
    with pytest.raises(EndecError, match="at least two classes"):
        set_up_data_module(make_image_directory(tmp_path, ["a"], 3))


def test_setup_rejects_binary_mode_without_normal_class(tmp_path):
    with pytest.raises(EndecError, match="requires the class `normal`, but the classes are a, b, c"):
        set_up_data_module(make_image_directory(tmp_path, ["a", "b", "c"], 3), binary=True)


def test_setup_rejects_class_missing_from_training(misspelled_directory):
    with pytest.raises(EndecError, match="'yess' has no image in the training split"):
        set_up_data_module(misspelled_directory)


def test_setup_rejects_folds_with_predefined_split(misspelled_directory):
    with pytest.raises(EndecError, match="Set keep_split=False"):
        set_up_data_module(misspelled_directory, fold=(0, 2))


@pytest.mark.parametrize("column", ["patient", "group"])
def test_setup_splits_real_dataset_without_leakage(real_samples, column):
    assert real_samples.groupby(column).split.nunique().max() == 1


def test_setup_holds_out_no_real_augmented_copy(real_samples):
    assert not real_samples.path[real_samples.split != "train"].str.endswith("_.jpg").any()


def test_setup_balances_real_training_split(real_samples):
    assert real_samples.label[real_samples.split == "train"].value_counts().nunique() == 1


def test_setup_reads_duplicated_yes_no_download_once(extract_real_dataset, tmp_path):
    for directory in ("download", "download/brain_tumor_dataset"):
        shutil.copytree(extract_real_dataset("yes-no"), tmp_path / directory)
    options = {"size": 32, "split": "file", "val": 0.15, "test": 0.15, "balance": "none"}
    data = set_up_data_module(tmp_path / "download", "yes_no", **options)
    assert data.samples.label.value_counts().to_dict() == {"tumor": 155, "normal": 98}
    assert len(data.get_split_indices("test")) == 38
