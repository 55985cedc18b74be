import errno
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import make_image_directory, make_phantom, save_dicom, save_image

from endec.data import cache_keys, image_cache
from endec.data.duplicates.groups import load_samples
from endec.data.image_cache import open_image_cache
from endec.data.samples import build_sample_table
from endec.data.sources.class_directories import read_class_directories
from endec.errors import EndecError
from endec.io.read_errors import UnreadableError
from endec.io.reader import READER_VERSION, read_image
from endec.runtime import disk_cache


@pytest.fixture(autouse=True)
def use_empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ENDEC_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def samples(tmp_path):
    root = make_image_directory(tmp_path / "data", ["normal", "glioma"], 2)
    return read_class_directories(str(root)).table


@pytest.fixture
def decoded_paths(monkeypatch):
    """The paths that the image cache passes to the reader."""
    paths = []

    def record_path(path):
        paths.append(path)
        return read_image(path)

    monkeypatch.setattr(image_cache, "read_image", record_path)
    return paths


def test_open_image_cache_decodes_once_for_concurrent_callers(samples, decoded_paths):
    with ThreadPoolExecutor(2) as pool:
        first_cache, second_cache = pool.map(open_image_cache, [samples] * 2, [224] * 2)
    assert len(decoded_paths) == 4
    assert first_cache == second_cache
    assert np.array_equal(first_cache.pixels[2], make_phantom(0))


def test_open_image_cache_detects_changed_file_with_same_signature(samples, tmp_path):
    """The new file has the size and the modification time of the old one."""
    open_image_cache(samples, 224)
    path = tmp_path / "data/normal/0.png"
    original_stat = path.stat()
    save_image(path, make_phantom(50), compress_level=0)
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert np.array_equal(open_image_cache(samples, 224).pixels[2], make_phantom(50))


@pytest.mark.parametrize("file_name", ["pixels", "fingerprints", "metadata.json", "checksums"])
@pytest.mark.parametrize("new_ending", [b"\xfe\1\xfe", b"", None], ids=["modified", "truncated", "deleted"])
def test_open_image_cache_rebuilds_corrupt_entry(samples, file_name, new_ending):
    path = open_image_cache(samples, 64).directory / file_name
    expected = path.read_bytes()
    path.unlink()
    if new_ending is not None:
        path.write_bytes(expected[:-3] + new_ending)
    open_image_cache(samples, 64)
    assert path.read_bytes() == expected


def test_open_image_cache_leaves_no_partial_entry_on_full_disk(samples, monkeypatch):
    def raise_disk_full(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_text", raise_disk_full)
        with pytest.raises(EndecError, match=r"No space left.*ENDEC_CACHE"):
            open_image_cache(samples, 64)
    assert not any(path.is_dir() for path in disk_cache.get_cache_directory().iterdir())


def test_open_image_cache_names_variable_if_cache_is_unwritable(samples, monkeypatch):
    monkeypatch.setenv("ENDEC_CACHE", os.path.join(samples.path[0], "cache"))
    with pytest.raises(EndecError, match="Set ENDEC_CACHE"):
        open_image_cache(samples, 64)


def test_open_image_cache_evicts_least_recently_used_entry(samples, monkeypatch):
    oldest_directory = open_image_cache(samples, 100).directory
    recent_directory = open_image_cache(samples, 101).directory
    os.utime(oldest_directory, (1, 1))
    os.utime(recent_directory, (2, 2))
    monkeypatch.setattr(disk_cache, "MAX_CACHE_BYTES", 140_000)
    new_directory = open_image_cache(samples, 102).directory
    assert not oldest_directory.exists()
    assert recent_directory.exists()
    assert new_directory.exists()


def test_open_image_cache_stores_nothing_derived_from_patient_id(tmp_path):
    contents = []
    for patient_id in ("12345", "67890"):
        save_dicom(tmp_path / patient_id / "yes/a.dcm", make_phantom(0), PatientID=patient_id)
        directory = open_image_cache(read_class_directories(str(tmp_path / patient_id)).table, 32).directory
        contents.append({path.name: path.read_bytes() for path in directory.iterdir()})
    assert contents[0] == contents[1]


def test_cache_entries_are_readable_only_by_owner(samples):
    cache_directory = disk_cache.get_cache_directory()
    cache_directory.mkdir(parents=True)
    cache_directory.chmod(0o755)  # The mode that release 0.2.0 used.
    load_samples(samples, 32)
    entry_directories = [path for path in cache_directory.iterdir() if path.is_dir()]
    assert len(entry_directories) == 2
    paths = [cache_directory, *entry_directories, *cache_directory.glob("*/*")]
    assert not any(path.stat().st_mode & 0o077 for path in paths)


def test_open_image_cache_retries_unreadable_file(samples, monkeypatch):
    def fail_on_second_file(path):
        if path == samples.path[1]:
            raise UnreadableError(path, "Input/output error")
        return read_image(path)

    with monkeypatch.context() as patch:
        patch.setattr(image_cache, "read_image", fail_on_second_file)
        assert open_image_cache(samples, 64).metadata.error.tolist() == ["", "Input/output error", "", ""]
    assert open_image_cache(samples, 64).metadata.error.tolist() == [""] * 4


def test_open_image_cache_rebuilds_for_new_reader_version(samples, decoded_paths, monkeypatch):
    open_image_cache(samples, 64)
    monkeypatch.setattr(cache_keys, "READER_VERSION", READER_VERSION + 1)
    open_image_cache(samples, 64)
    assert len(decoded_paths) == 8


def test_image_cache_summarizes_reader_messages(tmp_path):
    sequences = np.stack([make_phantom(seed) for seed in range(3)], axis=-1)
    samples = build_sample_table({"path": str(save_image(tmp_path / name, sequences))} for name in ("a.tif", "b.tif"))
    (message,) = open_image_cache(samples, 32).summarize_messages(samples)
    assert "color channels differ" in message
    assert "2 inputs" in message
