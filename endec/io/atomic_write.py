"""Atomic file writes: a reader sees either the previous content or the complete new content."""

import contextlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any

from endec.errors import EndecError

_FILE_DESCRIPTOR_PATH_PATTERN = re.compile(r"/dev/(std(out|err)|fd/\d+)")
_MAX_NAME_PREFIX_LENGTH = 48  # keeps the temporary name within the file system's limit
_DEFAULT_PERMISSIONS = 0o666  # before the umask is applied
_PRIVATE_PERMISSIONS = 0o600


def is_stream(path: Path) -> bool:
    """Return whether `path` is a pipe, a character device or an alias of a file descriptor, such as /dev/stdout."""
    return bool(_FILE_DESCRIPTOR_PATH_PATTERN.fullmatch(str(path))) or path.is_fifo() or path.is_char_device()


@contextlib.contextmanager
def _open_temporary_file(path: Path, permissions: int) -> Iterator[IO[bytes]]:
    """Open a hidden sibling of `path` that is synced and renamed to `path` if the context exits without an error."""
    temporary_path = path.with_name(f".{path.name[:_MAX_NAME_PREFIX_LENGTH]}.{uuid.uuid4().hex[:8]}.part")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with open(temporary_path, "wb", opener=partial(os.open, mode=permissions)) as file:
            if path.is_file():
                with contextlib.suppress(OSError):  # some file systems have no permission bits
                    shutil.copymode(path, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary_path, path)
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()


@contextlib.contextmanager
def open_atomically(path: str | Path, *, is_private: bool = False) -> Iterator[IO[bytes]]:
    """Open a binary file that replaces `path` on success; symbolic links are followed and streams written directly.

    With `is_private`, only the owner can read a new file. An existing file keeps its permissions.
    """
    path = Path(path)
    permissions = _PRIVATE_PERMISSIONS if is_private else _DEFAULT_PERMISSIONS
    try:
        if is_stream(path):
            with open(path, "ab") as stream:
                yield stream
        else:
            with _open_temporary_file(Path(os.path.realpath(path)), permissions) as file:
                yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise EndecError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_atomically(path: str | Path, content: str | bytes, *, is_private: bool = False) -> None:
    """Write `content` to `path` atomically, encoding text as UTF-8. `is_private` is that of `open_atomically`."""
    if isinstance(content, str):
        content = content.encode(errors="backslashreplace")
    with open_atomically(path, is_private=is_private) as file:
        file.write(content)


def write_json(path: str | Path, content: Mapping[str, Any]) -> None:
    """Write `content` to `path` atomically as indented, strict JSON."""
    write_atomically(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")
