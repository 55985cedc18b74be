import pandas as pd
import pytest
from helpers import make_phantom, save_image

from endec.data.duplicates import duplicate_index
from endec.data.duplicates.duplicate_index import open_duplicate_index
from endec.data.exclusion import ExclusionReason, exclude_samples
from endec.data.image_cache import open_image_cache
from endec.data.sources import read_labeled_dataset
from endec.runtime.disk_cache import get_cache_directory


@pytest.fixture
def samples(tmp_path, monkeypatch):
    """Three images in an empty cache, of which the first two are duplicates."""
    monkeypatch.setenv("ENDEC_CACHE", str(tmp_path / "cache"))
    for index, image in enumerate([make_phantom(0), make_phantom(0)[:, ::-1], make_phantom(1)]):
        save_image(tmp_path / f"data/any/{index}.png", image)
    return read_labeled_dataset(str(tmp_path / "data")).table


def find_pairs(samples, image_size=32):
    pairs = open_duplicate_index(samples, open_image_cache(samples, image_size)).pairs
    return pairs[["a", "b"]].to_numpy().tolist()


def test_open_duplicate_index_reuses_entry_at_another_image_size(samples, monkeypatch):
    assert find_pairs(samples, 32) == [[0, 1]]
    monkeypatch.setattr(duplicate_index, "find_similar_pairs", lambda features: pytest.fail("Matched twice."))
    assert find_pairs(samples, 64) == [[0, 1]]


def test_open_duplicate_index_detects_changed_image(samples, tmp_path):
    find_pairs(samples)
    save_image(tmp_path / "data/any/1.png", make_phantom(1)[::-1])
    assert find_pairs(samples) == [[1, 2]]


@pytest.mark.parametrize("reason", [ExclusionReason.BACKGROUND_SLICE, ExclusionReason.TUMOR_BOUNDARY])
def test_open_duplicate_index_ignores_unused_slices(samples, reason):
    assert find_pairs(samples) == [[0, 1]]
    assert find_pairs(exclude_samples(samples, pd.Series([False, True, False]), reason)) == []


@pytest.mark.parametrize("file_name", ["pairs.npy", "figshare_slices.npy", "checksums"])
@pytest.mark.parametrize("new_ending", [b"\xfe\1\xfe", b"", None], ids=["modified", "truncated", "deleted"])
def test_open_duplicate_index_rebuilds_corrupt_entry(samples, file_name, new_ending):
    find_pairs(samples)
    [path] = get_cache_directory().glob(f"duplicates-*/{file_name}")
    expected = path.read_bytes()
    path.unlink()
    if new_ending is not None:
        path.write_bytes(expected[:-3] + new_ending)
    find_pairs(samples)
    assert path.read_bytes() == expected
