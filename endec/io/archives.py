"""Resolution of paths that lead into zip archives, such as `archive.zip/directory/file.jpg`.

An archive may contain other archives, but only one level deep.
"""

import errno
import functools
import io
import os
import re
import zipfile
from typing import IO

from endec.errors import InvalidValueError
from endec.io.limits import check_file_size

_GIB = 1024**3
MAX_ZIP_BYTES = 200 * _GIB  # per archive, after decompression
_MAX_OPEN_ARCHIVES = 8
_ZIP_EXTENSION_PATTERN = re.compile(r"\.zip(?=[/\\]|$)", re.IGNORECASE)
_ENCRYPTED_FLAG = 0x1  # bit 0 of a member's general purpose flags


def _normalize_separators(archive: zipfile.ZipFile) -> None:
    """Replace the backslashes that some Windows tools write into member names, which zipfile does only on Windows."""
    for member in archive.infolist():
        member.filename = member.filename.replace("\\", "/")
    archive.NameToInfo = {member.filename: member for member in archive.infolist()}


@functools.lru_cache(maxsize=_MAX_OPEN_ARCHIVES)
def _open_archive(path: str, nested_name: str, mtime_ns: int, process_id: int) -> zipfile.ZipFile:
    """Open the archive at `path`, or its member `nested_name` if that is not empty.

    `mtime_ns` and `process_id` only extend the cache key: a modified archive is reopened, and forked processes do not
    share a file offset.
    """
    display_path = os.path.join(path, nested_name) if nested_name else path
    try:
        if nested_name:
            outer_archive = _open_archive(path, "", mtime_ns, process_id)
            check_file_size(outer_archive.getinfo(nested_name).file_size)
            archive = zipfile.ZipFile(io.BytesIO(outer_archive.read(nested_name)))
        else:
            archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, ValueError, RuntimeError) as error:
        raise InvalidValueError(f"{display_path} is truncated or is not a zip file ({error}).") from error
    total_bytes = sum(member.file_size for member in archive.infolist())
    if total_bytes > MAX_ZIP_BYTES:
        raise InvalidValueError(
            f"{display_path} decompresses to {total_bytes // _GIB:,} GiB, "
            f"which exceeds the limit of {MAX_ZIP_BYTES // _GIB} GiB."
        )
    _normalize_separators(archive)
    return archive


def close_archives() -> None:
    """Release the archives that are kept open between reads, because Windows cannot delete an open file."""
    _open_archive.cache_clear()


def _resolve_member(archive_path: str, member_name: str) -> zipfile.Path:
    """Locate `member_name` in the archive at `archive_path`, descending into a nested archive if it names one."""
    mtime_ns = os.stat(archive_path).st_mtime_ns
    archive = _open_archive(archive_path, "", mtime_ns, os.getpid())
    for match in _ZIP_EXTENSION_PATTERN.finditer(member_name):
        nested_name = member_name[: match.end()]
        if zipfile.Path(archive, nested_name).is_file():
            nested_archive = _open_archive(archive_path, nested_name, mtime_ns, os.getpid())
            return zipfile.Path(nested_archive, member_name[match.end() + 1 :])
    return zipfile.Path(archive, member_name)


def resolve_zip_path(path: str) -> zipfile.Path | None:
    """Return the location of `path` inside an archive, or None if `path` neither is nor leads into an archive."""
    for match in _ZIP_EXTENSION_PATTERN.finditer(path):
        archive_path = path[: match.end()]
        if os.path.isfile(archive_path):
            member_name = path[match.end() + 1 :].replace("\\", "/")
            return _resolve_member(archive_path, member_name)
    return None


def get_directory_prefix(zip_path: zipfile.Path) -> str:
    """Return the prefix of the member names under the directory `zip_path`, which is "" for the archive's root."""
    return zip_path.at.rstrip("/") + "/" if zip_path.at else ""


def is_zip_directory(zip_path: zipfile.Path) -> bool:
    """Return whether `zip_path` is the root of its archive or a directory in it, with or without a trailing slash."""
    if not zip_path.at:
        return True
    return not zip_path.is_file() and zipfile.Path(zip_path.root, get_directory_prefix(zip_path)).exists()


def list_member_names(zip_directory: zipfile.Path) -> list[str]:
    """List the base names of the files directly in `zip_directory`."""
    # Path.iterdir would construct a Path for every member of the archive on each call.
    directory_name = zip_directory.at.rstrip("/")
    split_names = (member_name.rpartition("/") for member_name in zip_directory.root.namelist())
    return [name for parent, _, name in split_names if name and parent == directory_name]


def get_member_info(zip_path: zipfile.Path) -> zipfile.ZipInfo:
    """Return the directory record of the file `zip_path`, or raise `FileNotFoundError`."""
    if not zip_path.is_file():
        raise FileNotFoundError(errno.ENOENT, "No such file in the zip archive", zip_path.at)
    return zip_path.root.getinfo(zip_path.at)


def open_member(zip_path: zipfile.Path) -> IO[bytes]:
    """Open the file `zip_path` for reading, or raise `PermissionError` if it is encrypted."""
    if get_member_info(zip_path).flag_bits & _ENCRYPTED_FLAG:
        raise PermissionError(errno.EACCES, "the zip archive is password-protected; extract it first", zip_path.at)
    return zip_path.open("rb")
