"""Discovery of the inputs in directories and zip archives; each file is part of an input or has a skip reason."""

import contextlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

from endec.errors import EndecError, MissingFileError
from endec.io import archives, files
from endec.io.decoders import dicom, matlab, pillow, volume_files
from endec.io.decoders.dicom_headers import DICOM_EXTENSIONS, DicomFileInfo, read_dicom_file_info
from endec.io.decoders.dicom_series import SeriesReport, group_dicom_files
from endec.io.detached_headers import find_data_files
from endec.io.output_directories import OUTPUT_MARKER_NAME
from endec.io.skip_reasons import SkipReason, summarize_skipped_paths

_PILLOW_EXTENSIONS = {".jpg", ".jpeg", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif"}
_IMAGE_EXTENSIONS = {*_PILLOW_EXTENSIONS, *DICOM_EXTENSIONS, *volume_files.FORMAT_BY_EXTENSION}
_GZIPPED_IMAGE_EXTENSIONS = {".gz", ".dcm.gz", ".ima.gz"}  # other gzipped files are archives or a volume's data files
_IGNORED_FILE_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "dicomdir"}
_LARGE_FILE_BYTES = 2 * 1024**2
_SIGNATURE_BYTES = 1024  # sufficient to identify every supported format
_DIGIT_RUN_PATTERN = re.compile(r"(\d+)")


@dataclass(frozen=True)
class InputSource:
    """One 2D image, volume or DICOM series.

    Attributes:
        path: The path that identifies the input.
        file_paths: The files that it consists of.
        is_series: Whether it is a DICOM series.
        error_message: The reason why it is unreadable, if discovery has already found one.
        report: The result of selecting the files of a series.
    """

    path: str
    file_paths: tuple[str, ...]
    is_series: bool = False
    error_message: str = ""
    report: SeriesReport = field(default_factory=SeriesReport)

    @classmethod
    def from_file(cls, path: str, error_message: str = "") -> Self:
        """Create an input that consists of the single file `path`."""
        return cls(path, (path,), error_message=error_message)

    @property
    def is_in_one_directory(self) -> bool:
        """Whether all files are in one directory, without which `path` does not resolve to all of them."""
        return len(set(map(os.path.dirname, self.file_paths))) == 1

    @property
    def is_large(self) -> bool:
        """Whether the input may need so much memory that it must not be read concurrently with another such input."""
        return self.is_series or is_large_input(self.path)


@dataclass
class DiscoveryResult:
    """The discovered inputs, and the paths of all other files by their skip reason."""

    inputs: list[InputSource] = field(default_factory=list)
    skipped_paths: dict[SkipReason, list[str]] = field(default_factory=dict)

    def format_skipped_summary(self) -> str:
        """Count the skipped files in one sentence, or return "" if there are none."""
        return summarize_skipped_paths(self.skipped_paths)


def has_image_extension(path: str) -> bool:
    """Return whether `path` has the extension of a common image, DICOM or volume format."""
    return files.get_extension(path) in _IMAGE_EXTENSIONS


def is_large_input(path: str) -> bool:
    """Return whether `path` is a volume, a series or a large file, of which only one should be read at a time."""
    path, _ = files.split_plane_suffix(path)
    try:
        return (
            files.get_extension(path) in volume_files.FORMAT_BY_EXTENSION
            or files.is_series_path(path)
            or files.get_file_size(path) > _LARGE_FILE_BYTES
        )
    except OSError, EndecError:
        return False


def _is_ignored_name(name: str) -> bool:
    """Return whether `name` is that of a hidden or system file or directory."""
    return name.startswith(".") or name.lower() in _IGNORED_FILE_NAMES


def _get_natural_sort_key(name: str) -> tuple[list[int | str], str]:
    """Return a key that orders digit runs numerically, and the path separator before every other character."""
    tokens = _DIGIT_RUN_PATTERN.split(name.replace("/", "\0"))  # digit runs are at the odd indices
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)], name


class _FileScanner:
    """A recursive scan that classifies each file as an input or as skipped."""

    def __init__(self, *, group_series: bool) -> None:
        """Start an empty scan; `group_series` merges the files of each DICOM series into one input."""
        self.group_series = group_series
        self.inputs: list[InputSource] = []
        self.skipped_paths: dict[SkipReason, list[str]] = defaultdict(list)
        self.dicom_files: dict[str, DicomFileInfo] = {}

    def add_file(self, path: str, *, is_explicit: bool = False) -> None:
        """Classify one file; one that the user named explicitly is an input in any format, so its error is reported."""
        try:
            source = self._identify_file(path, expects_image=is_explicit or has_image_extension(path))
        except Exception:  # the reader reports the error
            source = InputSource.from_file(path)
        if source is None:
            self.skipped_paths[SkipReason.UNSUPPORTED_FORMAT].append(path)
        else:
            self.inputs.append(source)

    def _identify_file(self, path: str, *, expects_image: bool) -> InputSource | None:
        """Return the input for `path`, or None if its format is unsupported."""
        extension = files.get_extension(path)
        if extension in volume_files.FORMAT_BY_EXTENSION:
            return InputSource(path, (path, *find_data_files(path)))
        if extension in _PILLOW_EXTENSIONS:  # the most common case, which need not be opened twice
            return InputSource.from_file(path)
        if extension.endswith(".gz") and extension not in _GZIPPED_IMAGE_EXTENSIONS and not expects_image:
            return None
        with files.open_decompressed(path) as file:
            header_bytes = file.read(_SIGNATURE_BYTES)
            if dicom.is_dicom(header_bytes):
                self.dicom_files[path] = read_dicom_file_info(path)
                is_image = True
            elif matlab.is_matlab(header_bytes):
                is_image = expects_image or matlab.has_image_variable(path)
            else:
                is_image = expects_image or volume_files.is_nifti(header_bytes) or pillow.is_image_file(file)
        return InputSource.from_file(path) if is_image else None

    def add_container(self, path: str, ancestors: frozenset[str] = frozenset()) -> None:
        """Scan a directory or archive below the real paths `ancestors`; if it cannot be opened, add an error input."""
        try:
            if os.path.isdir(path):
                self._scan_directory(path, ancestors)
            else:
                self._scan_archive(path)
        except (OSError, EndecError) as error:
            error_message = getattr(error, "strerror", None) or str(error).replace(path, "the file", 1).rstrip(".")
            self.inputs.append(InputSource.from_file(path, error_message))

    def _scan_directory(self, directory: str, ancestors: frozenset[str]) -> None:
        """Classify the entries of a directory on disk recursively."""
        real_path = os.path.realpath(directory)
        if real_path in ancestors:  # a symbolic link cycle, whose files are found through the ancestor
            return
        names = os.listdir(directory)
        if ancestors and OUTPUT_MARKER_NAME in names:
            self.skipped_paths[SkipReason.OUTPUT_DIRECTORY].append(directory)
            return
        for name in sorted(names, key=_get_natural_sort_key):
            path = os.path.join(directory, name)
            is_file = os.path.isfile(path)
            is_directory = not is_file and os.path.isdir(path)
            if _is_ignored_name(name):
                self.skipped_paths[SkipReason.HIDDEN_DIRECTORY if is_directory else SkipReason.HIDDEN_FILE].append(path)
            elif is_directory or (is_file and files.get_extension(name) == ".zip"):
                self.add_container(path, ancestors | {real_path})
            elif is_file or (has_image_extension(name) and not os.path.exists(path)):
                self.add_file(path)  # a broken link to an image is reported as unreadable
            else:
                self.skipped_paths[SkipReason.SPECIAL_FILE].append(path)

    def _scan_archive(self, root: str) -> None:
        """Classify the members of an archive, or of a directory in an archive."""
        zip_path = archives.resolve_zip_path(root)
        assert zip_path is not None
        prefix = archives.get_directory_prefix(zip_path)
        is_nested = not zip_path.root.filename  # a nested archive is read from memory
        member_names = {name for name in zip_path.root.namelist() if name.startswith(prefix) and not name.endswith("/")}
        for name in sorted(member_names, key=_get_natural_sort_key):
            components = name.removeprefix(prefix).split("/")
            path = os.sep.join([root, *components])
            if any(_is_ignored_name(component) and component != "." for component in components):
                self.skipped_paths[SkipReason.HIDDEN_FILE].append(path)
            elif files.get_extension(name) != ".zip":
                self.add_file(path)
            elif is_nested:
                self.skipped_paths[SkipReason.NESTED_ARCHIVE].append(path)
            else:
                self.add_container(path)

    def _group_dicom_inputs(self) -> dict[str, InputSource]:
        """Return the DICOM inputs by the path of their first file, and record the skipped DICOM files."""
        other_paths = [source.path for source in self.inputs if source.path not in self.dicom_files]
        other_paths += self.skipped_paths.get(SkipReason.UNSUPPORTED_FORMAT, [])
        dicom_inputs = {}
        for group in group_dicom_files(self.dicom_files.values(), other_paths, group_series=self.group_series):
            paths = group.paths
            if group.skip_reason is not None:
                self.skipped_paths[group.skip_reason] += paths
            elif len(paths) > 1:
                series_path = paths[0] + files.SERIES_SUFFIX
                dicom_inputs[paths[0]] = InputSource(series_path, paths, is_series=True, report=group.report)
            else:
                dicom_inputs[paths[0]] = InputSource.from_file(paths[0])
        return dicom_inputs

    def build_result(self) -> DiscoveryResult:
        """Merge each series at the position of its first file, and drop the data files that belong to a header."""
        dicom_inputs = self._group_dicom_inputs()
        data_file_paths = {path for source in self.inputs for path in source.file_paths[1:]}
        inputs = []
        for source in self.inputs:
            if source.path in data_file_paths:
                continue
            if source.path in dicom_inputs:
                inputs.append(dicom_inputs[source.path])
            elif source.path not in self.dicom_files:
                inputs.append(source)
        skipped_paths = {}
        for skip_reason, paths in self.skipped_paths.items():
            remaining_paths = [path for path in paths if path not in data_file_paths]
            if remaining_paths:
                skipped_paths[skip_reason] = remaining_paths
        return DiscoveryResult(_name_series_by_directory(inputs), skipped_paths)


def _name_series_by_directory(inputs: list[InputSource]) -> list[InputSource]:
    """Set the path of each series that is the only input in its directory to that directory."""
    if not any(source.is_series for source in inputs):
        return inputs
    directory_sets = [{os.path.dirname(path) for path in source.file_paths} for source in inputs]
    input_counts = Counter(directory for directories in directory_sets for directory in directories)
    named_inputs = []
    for source, directories in zip(inputs, directory_sets, strict=True):
        directory = min(directories)
        has_exclusive_directory = source.is_series and len(directories) == 1 and input_counts[directory] == 1
        named_inputs.append(replace(source, path=directory) if has_exclusive_directory else source)
    return named_inputs


def discover_inputs(*roots: str, group_series: bool = True) -> DiscoveryResult:
    """Discover the inputs in files, directories and zip archives, in natural sort order.

    Args:
        *roots: The paths to search.
        group_series: Merge the files of each DICOM series into one input. If False, each file is an input.

    Raises:
        EndecError: If a root does not exist.
    """
    scanner = _FileScanner(group_series=group_series)
    for root in roots:
        if root.endswith(files.SERIES_SUFFIX):
            with contextlib.suppress(ValueError, OSError):  # it may be a file whose name ends in the suffix
                scanner.inputs.append(resolve_series(root))
                continue
        if files.is_directory(root):
            scanner.add_container(root.rstrip(os.sep) or root)
        elif archives.resolve_zip_path(root) is not None or os.path.exists(root):
            scanner.add_file(root, is_explicit=True)
        else:
            raise MissingFileError(f"{root} does not exist.")
    return scanner.build_result()


def discover_image_paths(root: str) -> Iterator[str]:
    """Iterate over the path of each image file in the file, directory or archive `root`."""
    return (source.path for source in discover_inputs(root, group_series=False).inputs)


def resolve_series(path: str) -> InputSource:
    """Find the files of the DICOM series `path`, which is a directory or has the form `FILE#series`."""
    is_named_by_file = path.endswith(files.SERIES_SUFFIX)
    member_path = path.removesuffix(files.SERIES_SUFFIX)
    directory = os.path.dirname(member_path) if is_named_by_file else path
    scanner = _FileScanner(group_series=True)
    for file_path in sorted(files.list_files(directory), key=_get_natural_sort_key):
        if not _is_ignored_name(os.path.basename(file_path)):
            scanner.add_file(file_path)

    candidates = [source for source in scanner.build_result().inputs if source.file_paths[0] in scanner.dicom_files]
    if is_named_by_file:
        candidates = [
            source for source in candidates if member_path in (*source.file_paths, *source.report.unselected_paths)
        ]
    elif any(source.is_series for source in candidates):
        candidates = [source for source in candidates if source.is_series]
    if len(candidates) != 1:
        hint = f"; select one as FILE{files.SERIES_SUFFIX}, where FILE is any of its files" if candidates else ""
        raise ValueError(f"expected one DICOM series, found {len(candidates)}{hint}")
    return replace(candidates[0], path=path, is_series=True)
