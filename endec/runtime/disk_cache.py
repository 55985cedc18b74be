"""The disk cache, whose entries are directories that are built once under a file lock and published atomically.

The cache holds copies of medical images, so only its owner has access to it.
"""

import contextlib
import json
import os
import shutil
import stat
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_dir

from endec.errors import EndecError

MAX_CACHE_BYTES = 20 * 1024**3  # above this size, the least recently used entries are evicted
_MIN_RETENTION_SECONDS = 3600  # an entry that was used more recently than this is never evicted
_DIRECTORY_MODE = 0o700
_FILE_MODE = 0o600
_CHECKSUM_FILE_NAME = "checksums"
_CHECKSUM_BLOCK_BYTES = 1024**2
_JSON_FILE_NAME = "value.json"


def get_cache_directory() -> Path:
    """Return the directory of the cache entries, under `ENDEC_CACHE` or the user's cache directory."""
    root = os.environ.get("ENDEC_CACHE") or user_cache_dir("endec")
    return Path(root).expanduser().absolute() / "v1"


def _create_private_directory(directory: Path) -> None:
    """Create `directory`, or restrict an existing one, so that only its owner has access."""
    directory.mkdir(mode=_DIRECTORY_MODE, parents=True, exist_ok=True)
    if directory.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        directory.chmod(_DIRECTORY_MODE)


def _build_entry(entry_directory: Path, build: Callable[[Path], None]) -> None:
    """Run `build` in a temporary directory and rename the result to `entry_directory`."""
    temporary_directory = entry_directory.with_name(f"{entry_directory.name}.part")
    shutil.rmtree(entry_directory, ignore_errors=True)
    shutil.rmtree(temporary_directory, ignore_errors=True)
    temporary_directory.mkdir(mode=_DIRECTORY_MODE)
    try:
        build(temporary_directory)
        for path in temporary_directory.iterdir():
            if path.is_file():
                path.chmod(_FILE_MODE)
        temporary_directory.rename(entry_directory)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def _evict_entries(cache_directory: Path) -> None:
    """Remove the least recently used entries that exceed `MAX_CACHE_BYTES`."""
    total_bytes = 0
    with contextlib.suppress(FileNotFoundError):  # another process is evicting concurrently
        entry_directories = [path for path in cache_directory.iterdir() if path.is_dir()]
        for directory in sorted(entry_directories, key=os.path.getmtime, reverse=True):
            total_bytes += sum(path.stat().st_size for path in directory.rglob("*"))
            if total_bytes > MAX_CACHE_BYTES and directory.stat().st_mtime < time.time() - _MIN_RETENTION_SECONDS:
                shutil.rmtree(directory, ignore_errors=True)


def get_or_build_entry(name: str, build: Callable[[Path], None], is_valid: Callable[[Path], bool]) -> Path:
    """Return the directory of the entry `name`, which `build` fills if it is missing or `is_valid` rejects it."""
    cache_directory = get_cache_directory()
    entry_directory = cache_directory / name
    try:
        _create_private_directory(cache_directory)
        with FileLock(cache_directory / f"{name}.lock"):
            if not (entry_directory.is_dir() and is_valid(entry_directory)):
                _build_entry(entry_directory, build)
                _evict_entries(cache_directory)
            os.utime(entry_directory)  # eviction orders the entries by modification time
    except OSError as error:
        raise EndecError(
            f"Cannot write the cache in {cache_directory.parent}: {error.strerror or error}. "
            "Set ENDEC_CACHE to a writable directory that you own and that has enough free space."
        ) from error
    return entry_directory


def _compute_crc32(path: Path) -> int:
    """Compute the CRC-32 of a file without loading it into memory."""
    checksum = 0
    with open(path, "rb") as file:
        while block := file.read(_CHECKSUM_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _compute_checksums(directory: Path) -> bytes:
    """Serialize the name and CRC-32 of each data file in `directory`."""
    paths = [path for path in sorted(directory.iterdir()) if path.is_file() and path.name != _CHECKSUM_FILE_NAME]
    return json.dumps({path.name: _compute_crc32(path) for path in paths}).encode()


def get_or_build_verified_entry(
    name: str, build: Callable[[Path], None], is_current: Callable[[Path], bool] | None = None
) -> Path:
    """Return the directory of the entry `name`, and rebuild it if any of its files is missing or corrupt.

    Args:
        name: The name of the entry, which must change whenever its inputs do.
        build: Writes the files of the entry directly into the given directory.
        is_current: An additional validity test, called only if the checksums match.
    """

    def build_with_checksums(directory: Path) -> None:
        """Build the entry and record its checksums."""
        build(directory)
        (directory / _CHECKSUM_FILE_NAME).write_bytes(_compute_checksums(directory))

    def is_valid(directory: Path) -> bool:
        """Return whether the entry matches its recorded checksums and is current."""
        try:
            if (directory / _CHECKSUM_FILE_NAME).read_bytes() != _compute_checksums(directory):
                return False
        except FileNotFoundError:
            return False
        return is_current is None or is_current(directory)

    return get_or_build_entry(name, build_with_checksums, is_valid)


def get_or_compute_json(name: str, compute: Callable[[], Any]) -> Any:
    """Return the JSON-serializable result of `compute`, cached in the entry `name`."""

    def write_value(directory: Path) -> None:
        """Compute the value and store it in `directory`."""
        (directory / _JSON_FILE_NAME).write_text(json.dumps(compute()))

    entry_directory = get_or_build_verified_entry(name, write_value)
    return json.loads((entry_directory / _JSON_FILE_NAME).read_bytes())
