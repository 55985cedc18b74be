"""Validation of output paths before any work starts; only an unmodified output of the same type may be replaced."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Self

from endec.errors import EndecError, InvalidValueError
from endec.io import files
from endec.io.atomic_write import is_stream, open_atomically
from endec.io.discovery import InputSource, has_image_extension
from endec.io.input_names import get_relative_name
from endec.io.mask_writer import NIFTI_EXTENSION, PNG_EXTENSION, is_generated_mask
from endec.io.output_checksums import is_recorded_output, record_output
from endec.io.output_directories import create_output_directory


def _check_creatable(path: Path) -> None:
    """Raise `EndecError` unless the nearest existing ancestor of `path` is a writable directory."""
    ancestor = next(parent for parent in Path(os.path.realpath(path)).parents if parent.exists())
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
        raise EndecError(f"Cannot write {path}: {ancestor} is not a writable directory.")


def _check_replaceable(path: Path, description: str, is_previous_output: Callable[[Path], bool]) -> None:
    """Raise `EndecError` unless the existing file `path` is writable and is either empty or a previous output."""
    stat_result = path.stat()
    # Scripts pass empty files from mktemp, but an empty file with an image extension is an input.
    is_replaceable = is_previous_output(path) if stat_result.st_size else not has_image_extension(path.name)
    if not is_replaceable:
        raise InvalidValueError(
            f"{path} was not written by endec as a {description}, or has been edited, "
            "so it will not be overwritten. Choose another name, or delete the file."
        )
    if not stat_result.st_mode & stat.S_IWUSR or not os.access(path, os.W_OK):
        raise EndecError(f"{path} is read-only, so it will not be overwritten. Choose another name.")


def check_output_path(
    path: str | os.PathLike[str], description: str, is_previous_output: Callable[[Path], bool]
) -> Path:
    """Return `path` with `~` expanded, or raise `EndecError` if writing to it would fail or destroy user data.

    Args:
        path: The requested output file.
        description: The type of the output for error messages, such as "table of slices".
        is_previous_output: Recognizes a non-empty file as an output of that type.
    """
    path = Path(path).expanduser()
    if path.is_dir():
        raise InvalidValueError(f"{path} is a directory. Specify a file name for the {description}.")
    if is_stream(path):
        return path
    if path.exists():
        _check_replaceable(path, description, is_previous_output)
    else:
        _check_creatable(path)
    return path


@dataclass(frozen=True)
class OutputFile:
    """A file that the user named as an output, with its type for error messages, such as "table of slices"."""

    path: Path
    description: str

    @classmethod
    def from_argument(cls, path: str | os.PathLike[str], description: str) -> Self:
        """Validate `path` with `check_output_path`."""
        output_file = cls(Path(path).expanduser(), description)
        output_file._check_path()
        return output_file

    def _check_path(self) -> None:
        """Raise `EndecError` unless the file can be created, is empty, or is an unmodified output of this type."""
        check_output_path(self.path, self.description, partial(is_recorded_output, description=self.description))

    @contextlib.contextmanager
    def open(self, *, is_private: bool = False) -> Iterator[IO[bytes]]:
        """Open the file with `open_atomically`, and record its checksum once it is complete."""
        with open_atomically(self.path, is_private=is_private) as file:
            yield file
            self._check_path()  # the user may have edited the previous output while the command ran
        record_output(self.path, self.description)


def check_mask_path(path: Path) -> None:
    """Raise `EndecError` unless a mask can be written to `path` without replacing anything but a generated mask."""
    check_output_path(path, "mask", is_generated_mask)


def _strip_image_extension(name: str) -> str:
    """Remove the extension of `name` if it is that of an image, volume or MATLAB file."""
    extension = files.get_extension(name)
    if has_image_extension(name) or extension == ".mat":
        return name[: -len(extension)]
    return name


def assign_mask_stems(inputs: Iterable[InputSource], common_directory: str) -> dict[str, str]:
    """Map the path of each input to the name of its mask without an extension, unique even if case is ignored."""
    stems: dict[str, str] = {}
    used_stems = set()
    for source in inputs:
        if source.path in stems:
            continue
        name = get_relative_name(source.path, common_directory).replace(files.SERIES_SUFFIX, "_series")
        stem = name if source.is_series else _strip_image_extension(name)
        if stem.casefold() in used_stems:  # as for a.jpg and a.png in one directory
            stem = name
        while stem.casefold() in used_stems:
            stem += "_"
        stems[source.path] = stem
        used_stems.add(stem.casefold())
    return stems


def prepare_mask_directory(path: str | os.PathLike[str], stems: Iterable[str]) -> Path:
    """Check that masks named `stems` would replace only generated masks in `path`, and create it if necessary."""
    directory = Path(path).expanduser()
    if directory.exists() and not directory.is_dir():
        raise InvalidValueError(f"{directory} is a file, not a directory. Specify a directory for the masks.")
    for stem in stems:
        for extension in (PNG_EXTENSION, NIFTI_EXTENSION):
            check_mask_path(directory / (stem + extension))
    if not directory.exists() or not any(directory.iterdir()):
        create_output_directory(directory)  # adds the marker, so that discovery does not treat the masks as inputs
    return directory
