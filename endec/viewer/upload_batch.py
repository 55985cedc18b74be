"""Temporary storage of the files that the viewer's page uploads."""

import asyncio
import shutil
import time
import uuid
from collections.abc import AsyncIterable
from http import HTTPStatus
from pathlib import Path, PurePath, PureWindowsPath

from starlette.exceptions import HTTPException

from endec.runtime.text import iter_numbered_names

_MAX_FILE_COUNT = 50_000
_BYTES_PER_MB = 10**6
_IDLE_TIMEOUT_SECONDS = 60
_FILES_DIRECTORY_NAME = "dropped files"  # Also the display name of a series that is uploaded without its directory.


def check_upload_limits(byte_count: int, file_count: int, limit_mb: int) -> None:
    """Raise status 413 if a batch of `byte_count` bytes in `file_count` files exceeds a limit."""
    if file_count > _MAX_FILE_COUNT:
        limit = f"{_MAX_FILE_COUNT:,} files"
    elif byte_count > limit_mb * _BYTES_PER_MB:
        limit = f"{limit_mb:,} MB"
    else:
        return
    raise HTTPException(
        HTTPStatus.CONTENT_TOO_LARGE, f"The upload exceeds the limit of {limit}. Add fewer files at a time."
    )


def parse_upload_name(name: str) -> PurePath:
    """Convert `name` to a relative path, or raise status 400 if it could lead outside the batch's directory."""
    path = PureWindowsPath(name)  # This class recognizes both separators, and drives.
    if not path.parts or path.root or ".." in path.parts or "\0" in name:
        raise HTTPException(HTTPStatus.BAD_REQUEST, f"{name!r} is not a valid relative file name.")
    return PurePath(*(component.replace(":", "_") for component in path.parts))


class UploadBatch:
    """The files of one upload, which are stored under a new `directory` and limited to `limit_mb` in total.

    Attributes:
        files_directory: The directory to which the names of the files are relative.
        last_write_time: The `time.monotonic` at which the batch was created or last received data.
    """

    def __init__(self, directory: Path, limit_mb: int) -> None:
        self._directory = directory
        self.files_directory = directory / _FILES_DIRECTORY_NAME
        self.files_directory.mkdir(parents=True)
        self._limit_mb = limit_mb
        self._byte_count = 0
        self._file_count = 0
        self._input_paths: dict[str, None] = {}  # An ordered set.
        self.last_write_time = time.monotonic()

    async def write_file(self, relative_path: PurePath, chunks: AsyncIterable[bytes]) -> None:
        """Write `chunks` to a new file. The limits apply to the bytes received, not to the declared size."""
        self._file_count += 1
        check_upload_limits(self._byte_count, self._file_count, self._limit_mb)
        path = self._find_unused_path(self.files_directory / relative_path)
        path.parent.mkdir(parents=True, exist_ok=True)
        top_level_path = path if len(relative_path.parts) == 1 else self.files_directory / relative_path.parts[0]
        self._input_paths[str(top_level_path)] = None
        with open(path, "xb") as file:
            async for chunk in chunks:
                self.last_write_time = time.monotonic()
                self._byte_count += len(chunk)
                check_upload_limits(self._byte_count, self._file_count, self._limit_mb)
                file.write(chunk)

    def list_input_paths(self) -> list[str]:
        """Return each dropped file and directory. As with `predict`, a file that is listed itself is never skipped."""
        return list(self._input_paths) or [str(self.files_directory)]

    def delete_files(self) -> None:
        """Delete the batch's directory."""
        shutil.rmtree(self._directory, ignore_errors=True)

    @staticmethod
    def _find_unused_path(path: Path) -> Path:
        """Return `path`, or else its name in a subdirectory, as files from different directories may share a name."""
        if not path.exists():
            return path
        candidates = (path.parent / directory_name / path.name for directory_name in iter_numbered_names("duplicate"))
        return next(candidate for candidate in candidates if not candidate.exists())


class OpenBatches:
    """The batches under `directory` that still accept files.

    A batch that receives no data for `idle_timeout_seconds` is deleted, as its tab has crashed or lost the connection.
    """

    def __init__(self, directory: Path, limit_mb: int, idle_timeout_seconds: float = _IDLE_TIMEOUT_SECONDS) -> None:
        self._directory = directory
        self._limit_mb = limit_mb
        self._idle_timeout_seconds = idle_timeout_seconds
        self._batches: dict[str, UploadBatch] = {}

    def create_batch(self) -> str:
        """Open a batch and return its ID. This requires a running event loop."""
        batch_id = uuid.uuid4().hex
        self._batches[batch_id] = UploadBatch(self._directory / batch_id, self._limit_mb)
        self._cancel_when_idle(batch_id)
        return batch_id

    def get_batch(self, batch_id: str) -> UploadBatch:
        """Return an open batch, or raise `KeyError`."""
        return self._batches[batch_id]

    def close_batch(self, batch_id: str) -> UploadBatch:
        """Return an open batch, whose files the caller must then delete, or raise `KeyError`."""
        return self._batches.pop(batch_id)

    def cancel_batch(self, batch_id: str) -> None:
        """Delete a batch, if it is still open."""
        if batch_id in self._batches:
            self.close_batch(batch_id).delete_files()

    def _cancel_when_idle(self, batch_id: str) -> None:
        """Cancel an open batch if its timeout has expired, or else check again when it would."""
        if batch_id not in self._batches:
            return
        remaining_seconds = self._batches[batch_id].last_write_time + self._idle_timeout_seconds - time.monotonic()
        if remaining_seconds > 0:
            asyncio.get_running_loop().call_later(remaining_seconds, self._cancel_when_idle, batch_id)
        else:
            self.cancel_batch(batch_id)
