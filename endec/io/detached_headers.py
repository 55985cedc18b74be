"""Lookup of the data files of volume formats that store their header and their voxels separately."""

import os
import re

from endec.io import files

# Analyze, PAR/REC and AFNI: the data files have the stem of the header file.
_DATA_EXTENSIONS_BY_HEADER_EXTENSION = {
    ".hdr": (".img", ".img.gz", ".mat"),
    ".par": (".rec",),
    ".head": (".brik", ".brik.gz"),
}
# MetaImage and NRRD: a field of the header names the data file.
_ITK_HEADER_EXTENSIONS = (".mhd", ".mha", ".nhdr", ".nrrd")
_DATA_FILE_FIELD_PATTERN = re.compile(rb"(?im)^\s*(?:ElementDataFile\s*[=:]|data ?file\s*:(?!=))[ \t]*(.*?)\s*$")
_NRRD_HEADER_END_PATTERN = re.compile(rb"\n\r?\n")
# A path into another directory, a printf template or a file list could make ITK read arbitrary files.
_UNSAFE_DATA_FILE_PATTERN = re.compile(r"[/\\%]|^LIST")
_MAX_HEADER_BYTES = 1024**2


def _find_files_with_same_stem(header_path: str) -> list[str]:
    """Return the existing data files of an Analyze, PAR/REC or AFNI header, matching the case of its extension."""
    stem, header_extension = os.path.splitext(header_path)
    data_paths = []
    for extension in _DATA_EXTENSIONS_BY_HEADER_EXTENSION[header_extension.lower()]:
        if header_extension.isupper():
            extension = extension.upper().replace(".GZ", ".gz")
        if files.is_file(stem + extension):
            data_paths.append(stem + extension)
    return data_paths


def _find_referenced_files(header_path: str) -> list[str]:
    """Return the data files that a MetaImage or NRRD header references, which must be in its directory."""
    header_bytes = files.read_bytes(header_path, _MAX_HEADER_BYTES)
    references = _DATA_FILE_FIELD_PATTERN.findall(header_bytes)
    if not references:
        is_attached_nrrd = header_bytes.startswith(b"NRRD") and _NRRD_HEADER_END_PATTERN.search(header_bytes)
        if not is_attached_nrrd:
            raise ValueError("the header is truncated or is not a MetaImage or NRRD header")
    data_paths = []
    for reference in references:
        if reference.upper() == b"LOCAL":  # the voxels follow the header in the same file
            continue
        name = os.fsdecode(reference).removeprefix("./")
        data_path = os.path.join(os.path.dirname(header_path), name)
        if _UNSAFE_DATA_FILE_PATTERN.search(name) or not files.is_file(data_path):
            raise ValueError(f"the data file {name!r} is not in the same directory as the header")
        data_paths.append(data_path)
    return data_paths


def find_data_files(path: str) -> list[str]:
    """Return the data files that belong to the volume header at `path`, or an empty list for any other file."""
    extension = os.path.splitext(path)[1].lower()
    if extension in _DATA_EXTENSIONS_BY_HEADER_EXTENSION:
        return _find_files_with_same_stem(path)
    if extension in _ITK_HEADER_EXTENSIONS:
        return _find_referenced_files(path)
    return []
