"""Tests that a kernel runs whatever the state of numba's disk cache."""

import errno
import shutil

import numba
import numpy as np
import pytest

from endec.kernels.compilation import compile_parallel


def set_first_value(values):
    values[0] = 1


def run_kernel(kernel=None):
    """Run a new dispatcher, as a new process would, and return its number of cache hits."""
    kernel = kernel or compile_parallel(set_first_value)
    values = np.zeros(1)
    kernel(values)
    assert values[0] == 1
    return kernel.stats.cache_hits.total()


def raise_disk_full(*args):
    raise OSError(errno.ENOSPC, "No space left on device")


pytestmark = pytest.mark.filterwarnings("ignore::numba.NumbaPerformanceWarning")


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_compile_parallel_caches_kernel():
    assert [run_kernel(), run_kernel()] == [0, 1]


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("content", [b"", b"corrupt"])
def test_compile_parallel_repairs_corrupt_cache(cache_directory, pattern, content):
    run_kernel()
    (path,) = cache_directory.rglob(pattern)
    path.write_bytes(content)
    assert [run_kernel(), run_kernel()] == [0, 1]


def test_compile_parallel_runs_if_cache_directory_becomes_unusable(cache_directory):
    kernel = compile_parallel(set_first_value)
    shutil.rmtree(cache_directory)
    cache_directory.touch()
    assert run_kernel(kernel) == 0


def test_compile_parallel_runs_on_full_disk(monkeypatch):
    monkeypatch.setattr("numba.core.caching.IndexDataCacheFile._open_for_write", raise_disk_full)
    assert [run_kernel(), run_kernel()] == [0, 0]


def test_compile_parallel_runs_without_cache_directory(monkeypatch):
    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", raise_disk_full)
    assert [run_kernel(), run_kernel()] == [0, 0]
