"""Download of a Kaggle dataset with kagglehub, to which this module adds a lock, a timeout and an offline record."""

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock

from endec.io.atomic_write import write_atomically
from endec.runtime.disk_cache import get_cache_directory

_PATCH_LOCK = threading.Lock()


def download_from_kaggle(handle: str, image_count: int, timeout_seconds: float) -> str:
    """Return the directory of the Kaggle dataset `handle`, and download it if it is missing or has lost files.

    Args:
        handle: The dataset's `owner/name`.
        image_count: The minimum number of files in a copy whose file count was not recorded.
        timeout_seconds: The maximum time without data from the server.
    """
    # kagglehub queries the server before its own cache, so the directory is recorded for offline use.
    record_path = get_cache_directory() / f"{handle.replace('/', '-')}.txt"
    directory, file_count = _read_record(record_path, image_count)
    if _is_complete(directory, file_count):
        return directory
    from kagglehub.config import get_cache_folder

    # The lock is in kagglehub's cache, which processes with different values of ENDEC_CACHE share.
    dataset_directory = Path(get_cache_folder(), "datasets", handle)
    dataset_directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{dataset_directory}.lock"):
        directory, file_count = _read_record(record_path, image_count)  # Another process may have written it.
        if not _is_complete(directory, file_count):
            with _use_request_timeout(timeout_seconds):
                directory = _run_kagglehub(handle, dataset_directory, file_count)
            write_atomically(record_path, f"{directory}\n{_count_files(directory)}")
    return directory


def _read_record(record_path: Path, default_file_count: int) -> tuple[str, int]:
    """Return the recorded directory, which is empty without a record, and its expected number of files."""
    text = record_path.read_text(encoding="utf-8") if record_path.exists() else ""
    directory, _, file_count = text.partition("\n")
    return directory, int(file_count) if file_count.isdecimal() else default_file_count


def _count_files(directory: str) -> int:
    """Count the files in `directory` at any depth. A missing directory has none."""
    return sum(len(file_names) for _, _, file_names in os.walk(directory))


def _is_complete(directory: str, file_count: int) -> bool:
    """Return whether `directory` contains at least `file_count` files, and is not empty."""
    return _count_files(directory) >= max(file_count, 1)


def _run_kagglehub(handle: str, dataset_directory: Path, file_count: int) -> str:
    """Download `handle` into `dataset_directory`, replacing a cached version that has fewer than `file_count` files."""
    import kagglehub

    cached_directories = set(dataset_directory.glob("versions/*"))
    try:
        directory = str(kagglehub.dataset_download(handle))
        if Path(directory) in cached_directories and not _is_complete(directory, file_count):
            # kagglehub trusts its completion marker, even if the files were purged.
            directory = str(kagglehub.dataset_download(handle, force_download=True))
    except OSError:
        raise  # After a network or disk error, the next attempt resumes the partial archive.
    except Exception:
        # The archive may be corrupt, and kagglehub would reuse one of the expected size without checking it.
        for archive_path in dataset_directory.glob("*.archive"):
            archive_path.unlink()
        raise
    return directory


@contextlib.contextmanager
def _use_request_timeout(timeout_seconds: float) -> Iterator[None]:
    """Apply a timeout to this thread's HTTP requests that have none, as kagglehub has no option for one."""
    from requests.adapters import HTTPAdapter

    thread = threading.current_thread()

    def send_with_timeout(adapter: HTTPAdapter, *args: Any, **options: Any) -> Any:
        """Send a request with the default timeout."""
        if options.get("timeout") is None and threading.current_thread() is thread:
            options["timeout"] = timeout_seconds
        return original_send(adapter, *args, **options)

    with _PATCH_LOCK:
        original_send = HTTPAdapter.send
        HTTPAdapter.send = send_with_timeout  # type: ignore[method-assign, assignment]
        try:
            yield
        finally:
            HTTPAdapter.send = original_send  # type: ignore[method-assign]
