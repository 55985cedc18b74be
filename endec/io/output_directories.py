"""Output directories, which must be new or empty, have one writer, and are accessible only to their owner."""

import contextlib
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from endec.errors import EndecError, InvalidValueError
from endec.runtime.text import iter_numbered_names

OUTPUT_MARKER_NAME = ".endec"  # an empty file that makes discovery skip an output directory
RUNS_DIRECTORY_NAME = "runs"
_LOCK_FILE_NAME = ".endec.lock"
_DEFAULT_HINT = "Choose another --out."


def restrict_to_owner(directory: Path) -> None:
    """Remove the permissions of the group and of other users from `directory`."""
    with contextlib.suppress(OSError):  # it belongs to another user, or its file system has no permission bits
        directory.chmod(stat.S_IMODE(directory.stat().st_mode) & ~(stat.S_IRWXG | stat.S_IRWXO))


@contextlib.contextmanager
def hold_lock(lock_path: Path, error_message: str) -> Iterator[None]:
    """Lock `lock_path` within the block, or raise `EndecError` with `error_message` if it is already locked."""
    try:
        lock = FileLock(lock_path).acquire(timeout=0)
    except Timeout:
        raise EndecError(error_message) from None
    with lock:
        yield


def _check_empty(directory: Path, hint: str, *, allow_hidden_files: bool = True) -> None:
    """Raise `InvalidValueError` with `hint` unless `directory` is missing or empty."""
    if not directory.exists():
        return
    if not directory.is_dir():
        raise InvalidValueError(f"{directory} is a file, not a directory. {hint}")
    for name in os.listdir(directory):
        if not (allow_hidden_files and name.startswith(".")):
            raise InvalidValueError(f"{directory} is not empty. {hint}")


def create_output_directory(path: str | Path, hint: str = _DEFAULT_HINT) -> Path:
    """Create and mark a private directory, or raise `InvalidValueError` with `hint` unless `path` is new or empty."""
    directory = Path(path).expanduser()
    _check_empty(directory, hint)
    directory.mkdir(parents=True, exist_ok=True)
    restrict_to_owner(directory)
    marker_path = directory / OUTPUT_MARKER_NAME
    if not os.path.lexists(marker_path):
        marker_path.touch()
    return directory


def _create_timestamped_directory(name: str) -> Path:
    """Create `runs/<timestamp>_<name>`, with a numeric suffix if that directory exists."""
    candidate_names = iter_numbered_names(f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{name}")
    while True:
        directory = Path(RUNS_DIRECTORY_NAME, next(candidate_names)).absolute()
        with contextlib.suppress(FileExistsError):
            directory.mkdir(parents=True)
            return directory


def _remove_if_unused(directory: Path) -> None:
    """Remove `directory` if it contains only subdirectories and hidden files."""
    if all(path.is_dir() or path.name.startswith(".") for path in directory.rglob("*")):
        shutil.rmtree(directory)


@contextlib.contextmanager
def open_output_directory(
    requested_directory: str | os.PathLike[str] | None, name: str, hint: str = _DEFAULT_HINT
) -> Iterator[Path]:
    """Lock and yield `requested_directory`, or by default a new directory under runs/ that is removed if unused."""
    directory = create_output_directory(Path(requested_directory or _create_timestamped_directory(name)), hint)
    try:
        with hold_lock(directory / _LOCK_FILE_NAME, f"Another process is writing to {directory}. {hint}"):
            _check_empty(directory, hint)  # another process may have finished since the first check
            yield directory
    finally:
        if not requested_directory:
            _remove_if_unused(directory)


@contextlib.contextmanager
def open_directory_atomically(path: Path, hint: str) -> Iterator[Path]:
    """Yield a private temporary directory that is renamed to `path` if the block exits without an error.

    It is inside a hidden sibling of `path`, which the next call removes if this process is killed.
    """
    directory = path.expanduser().resolve()
    _check_empty(directory, hint, allow_hidden_files=False)
    if directory.is_mount() or directory == Path.cwd():
        raise InvalidValueError(
            f"{directory} is a mount point or the working directory, so it cannot be replaced atomically. "
            f"Specify a subdirectory, such as {directory / 'dataset'}."
        )
    staging_directory = directory.with_name(f".{directory.name}.part")
    staging_directory.mkdir(mode=stat.S_IRWXU, parents=True, exist_ok=True)
    with hold_lock(staging_directory / _LOCK_FILE_NAME, f"Another process is writing to {directory}. {hint}"):
        try:
            for abandoned_directory in staging_directory.glob("*/"):
                shutil.rmtree(abandoned_directory)
            temporary_directory = create_output_directory(tempfile.mkdtemp(dir=staging_directory))
            yield temporary_directory
            _check_empty(directory, hint, allow_hidden_files=False)
            if directory.exists():
                directory.rmdir()  # Windows cannot rename onto an empty directory
            temporary_directory.rename(directory)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)
