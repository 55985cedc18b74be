"""The checksums of the output files that endec wrote, by which an unmodified output is told from a user's file.

A CSV file has no room for its own checksum, so the records are in the cache directory. They contain no path.
"""

import contextlib
import hashlib
import logging
import os
from pathlib import Path

from endec.io.atomic_write import is_stream
from endec.runtime.disk_cache import get_cache_directory

logger = logging.getLogger(__name__)

_RECORD_DIRECTORY_NAME = "outputs"


def _get_record_path(path: Path, description: str) -> Path:
    """Return the file that stores the checksum of the output of type `description` at `path`."""
    key = hashlib.sha256(os.fsencode(f"{description}:{os.path.realpath(path)}")).hexdigest()
    return get_cache_directory().parent / _RECORD_DIRECTORY_NAME / key


def _compute_checksum(path: Path) -> bytes:
    """Compute the SHA-256 digest of a file."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def record_output(path: Path, description: str) -> None:
    """Store the checksum of the output that was just written to `path`, so that a later command may replace it."""
    if is_stream(path):
        return
    record_path = _get_record_path(path, description)
    try:
        record_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        record_path.write_bytes(_compute_checksum(path))
    except OSError as error:
        logger.warning(
            "Cannot record the checksum of %s in %s (%s), so later commands will not overwrite it. "
            "Set ENDEC_CACHE to a writable directory.",
            path,
            record_path.parent,
            error.strerror,
        )


def is_recorded_output(path: Path, description: str) -> bool:
    """Return whether the file at `path` still has the content that `record_output` recorded for it."""
    with contextlib.suppress(OSError):
        return _get_record_path(path, description).read_bytes() == _compute_checksum(path)
    return False
