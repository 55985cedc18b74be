import shutil
from dataclasses import replace

import pytest
from helpers import CLASSES, make_image_directory
from source_helpers import CRYSTAL_CLEAN_DIRECTORIES, join_messages

from endec.data.duplicates.groups import load_samples
from endec.data.sources import find_samples
from endec.data.sources.downloads import PUBLIC_DATASETS
from endec.errors import EndecError


def raise_connection_error(handle):
    raise ConnectionError(handle)


@pytest.fixture(autouse=True)
def use_empty_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("ENDEC_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("KAGGLEHUB_CACHE", str(tmp_path_factory.mktemp("kagglehub")))


@pytest.fixture
def kaggle_directory(tmp_path, monkeypatch):
    """The directory that a stub of kagglehub returns, with one image per class."""
    directory = make_image_directory(tmp_path / "kaggle", CRYSTAL_CLEAN_DIRECTORIES, 1)
    monkeypatch.setattr("kagglehub.dataset_download", lambda handle: directory)
    return directory


def test_find_samples_reads_crystal_clean_from_directory_subdirectory_or_zip(tmp_path):
    root = make_image_directory(tmp_path / "archive (1)", CRYSTAL_CLEAN_DIRECTORIES, 2)
    archive_path = shutil.make_archive(tmp_path / "archive (1)", "zip", root)
    expected, _ = load_samples(find_samples("crystal_clean", str(root)).table, 32)
    assert sorted(set(expected.label)) == CLASSES
    for path in (root / "Data", archive_path):
        samples, _ = load_samples(find_samples("crystal_clean", str(path)).table, 32)
        assert samples[["label", "digest"]].equals(expected[["label", "digest"]])


def test_find_samples_rejects_public_dataset_with_other_classes(tmp_path):
    make_image_directory(tmp_path, ["yes", "no"], 1)
    with pytest.raises(EndecError, match=r"not Crystal Clean.*data=folder"):
        find_samples("crystal_clean", str(tmp_path))


def test_find_samples_suggests_alternatives_when_download_fails(monkeypatch):
    monkeypatch.setattr("kagglehub.dataset_download", raise_connection_error)
    with pytest.raises(EndecError, match=r"(?s)kaggle.com/datasets/mohammadhossein77.*data\.root=.*experiment=demo"):
        find_samples("crystal_clean")


@pytest.mark.usefixtures("kaggle_directory")
def test_find_samples_rejects_download_with_unexpected_class_counts():
    with pytest.raises(EndecError, match=r"has 1 glioma.*expected 6,307 glioma.*new version.*data\.root="):
        find_samples("crystal_clean")


def test_find_samples_accepts_local_subset_with_message(kaggle_directory):
    sample_set = find_samples("crystal_clean", str(kaggle_directory))
    assert "differs from the known version of Crystal Clean" in join_messages(sample_set)


@pytest.mark.usefixtures("kaggle_directory")
def test_find_samples_reuses_download_offline(monkeypatch):
    dataset = replace(PUBLIC_DATASETS["crystal_clean"], class_counts=dict.fromkeys(CLASSES, 1))
    monkeypatch.setitem(PUBLIC_DATASETS, "crystal_clean", dataset)
    assert len(find_samples("crystal_clean").table) == 4
    monkeypatch.setattr("kagglehub.dataset_download", raise_connection_error)
    assert len(find_samples("crystal_clean").table) == 4
