import itertools

import pytest

from endec.runtime.disk_cache import get_cache_directory, get_or_build_verified_entry, get_or_compute_json


@pytest.fixture(autouse=True)
def isolate_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ENDEC_CACHE", str(tmp_path))


def test_get_or_compute_json_computes_once():
    counter = itertools.count()
    assert [get_or_compute_json("entry", lambda: next(counter)) for _ in range(2)] == [0, 0]


def test_get_or_compute_json_recomputes_modified_value():
    get_or_compute_json("entry", lambda: 1)
    (get_cache_directory() / "entry/value.json").write_text("2")
    assert get_or_compute_json("entry", lambda: 3) == 3


@pytest.mark.parametrize(("is_current", "expected_build_count"), [(True, 1), (False, 2)])
def test_get_or_build_verified_entry_rebuilds_unless_current(is_current, expected_build_count):
    build_directories = []
    for _ in range(2):
        get_or_build_verified_entry("entry", build_directories.append, lambda directory: is_current)
    assert len(build_directories) == expected_build_count
