"""Uniform read access to files on disk and in zip archives.

A file in an archive has the path `archive.zip/directory/file.jpg`. A DICOM series has the path of its directory if it
is the only input there, and otherwise `FIRST_FILE#series`. The path of a volume or series may end in
`#sagittal`, `#coronal` or `#axial`, which selects the plane of its slices.
"""

import contextlib
import gzip
import os
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO, cast

from endec.io import archives
from endec.io.geometry import PLANES
from endec.io.limits import check_file_size

SERIES_SUFFIX = "#series"
_GZIP_MAGIC = b"\x1f\x8b"
_READ_BLOCK_BYTES = 1024**2


def split_plane_suffix(path: str) -> tuple[str, str]:
    """Split `path` into the path of a volume and the plane that its suffix selects, which is "" without a suffix."""
    volume_path, separator, plane = path.rpartition("#")
    if separator and plane in PLANES:
        return volume_path, plane
    return path, ""


def get_extension(path: str) -> str:
    """Return the lowercase extension of `path`, which has two components for a gzipped file, as in `.nii.gz`."""
    stem, extension = os.path.splitext(path.lower())
    if extension == ".gz":
        return os.path.splitext(stem)[1] + extension
    return extension


def is_file(path: str) -> bool:
    """Return whether `path` is a regular file on disk or in an archive; an archive itself counts as a directory."""
    zip_path = archives.resolve_zip_path(path)
    if zip_path is None:
        return os.path.isfile(path)
    return zip_path.is_file()


def is_directory(path: str) -> bool:
    """Return whether `path` is a directory, an archive or a directory in an archive."""
    zip_path = archives.resolve_zip_path(path)
    if zip_path is None:
        return os.path.isdir(path)
    return archives.is_zip_directory(zip_path)


def is_series_path(path: str) -> bool:
    """Return whether `path` has one of the two forms that identify a DICOM series."""
    return path.endswith(SERIES_SUFFIX) or is_directory(path)


def list_files(directory: str) -> list[str]:
    """List the sorted paths of the files directly in `directory`."""
    zip_path = archives.resolve_zip_path(directory)
    if zip_path is None:
        names = [entry.name for entry in os.scandir(directory) if entry.is_file()]
    else:
        names = archives.list_member_names(zip_path)
    return [os.path.join(directory, name) for name in sorted(set(names))]


def get_file_size(path: str) -> int:
    """Return the size of a file in bytes, which for an archive member is its extracted size."""
    zip_path = archives.resolve_zip_path(path)
    if zip_path is None:
        return os.stat(path).st_size
    return archives.get_member_info(zip_path).file_size


def open_binary(path: str) -> IO[bytes]:
    """Open a file for reading in binary mode."""
    zip_path = archives.resolve_zip_path(path)
    if zip_path is None:
        return open(path, "rb")
    return archives.open_member(zip_path)


@contextlib.contextmanager
def open_decompressed(path: str) -> Iterator[IO[bytes]]:
    """Open a file for reading in binary mode, and decompress it transparently if its content is gzipped."""
    with open_binary(path) as file:
        is_gzipped = file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
        file.seek(0)
        if is_gzipped:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file))
        else:
            yield file


def read_bytes(path: str, byte_count: int = -1) -> bytes:
    """Read a file, or only its first `byte_count` bytes, after checking its size against the limit."""
    check_file_size(get_file_size(path))
    with open_binary(path) as file:
        return file.read(byte_count)


def read_decompressed(path: str) -> bytes:
    """Read a file and decompress it if it is gzipped, stopping as soon as the output exceeds the size limit."""
    check_file_size(get_file_size(path))
    blocks = []
    total_bytes = 0
    with open_decompressed(path) as file:
        while block := file.read(_READ_BLOCK_BYTES):
            blocks.append(block)
            total_bytes += len(block)
            check_file_size(total_bytes)
    return b"".join(blocks)


@contextlib.contextmanager
def extract_to_temporary_directory(paths: Sequence[str]) -> Iterator[str]:
    """Yield an on-disk path for `paths[0]`, for libraries that cannot read from a stream.

    If the files are in an archive, all `paths` are extracted to a private directory for the duration of the context.
    """
    if archives.resolve_zip_path(paths[0]) is None:
        yield paths[0]
        return
    with tempfile.TemporaryDirectory(prefix="endec-") as directory:
        for path in paths:
            with open(os.path.join(directory, os.path.basename(path)), "wb") as extracted_file:
                extracted_file.write(read_bytes(path))
        yield os.path.join(directory, os.path.basename(paths[0]))
