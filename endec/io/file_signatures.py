"""Change detection for inputs, without reading their content."""

import contextlib
import os

from endec.io import archives, files
from endec.io.detached_headers import find_data_files


def _get_single_file_signature(path: str) -> tuple[int, int]:
    """Return the size of one file, and its CRC-32 in an archive or a hash of its timestamps on disk."""
    zip_path = archives.resolve_zip_path(path)
    if zip_path is not None:
        member = archives.get_member_info(zip_path)
        return member.file_size, member.CRC
    stat_result = os.stat(path)
    # `cp -p` preserves the modification time, but not the change time.
    return stat_result.st_size, hash((stat_result.st_mtime_ns, stat_result.st_ctime_ns))


def _list_dependencies(path: str) -> list[str]:
    """List the files whose content can affect the input `path`."""
    path, _ = files.split_plane_suffix(path)
    if path.endswith(files.SERIES_SUFFIX):
        return [path.removesuffix(files.SERIES_SUFFIX), *files.list_files(os.path.dirname(path))]
    if files.is_directory(path):
        return files.list_files(path)
    paths = [path]
    with contextlib.suppress(ValueError):  # the reader reports an invalid header
        paths += find_data_files(path)
    return paths


def get_file_signature(path: str) -> tuple[int, int]:
    """Return the total size of a file or series in bytes, and a hash that changes when any of its files does."""
    signatures = tuple(_get_single_file_signature(dependency) for dependency in _list_dependencies(path))
    if len(signatures) == 1:
        return signatures[0]
    total_bytes = sum(byte_count for byte_count, _ in signatures)
    return total_bytes, hash(signatures)
