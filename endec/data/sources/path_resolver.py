"""Resolution of the paths in a CSV file to existing files."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

from endec.data.sources.file_names import get_stem, infer_split_from_path
from endec.io.discovery import discover_inputs
from endec.io.file_signatures import get_file_signature
from endec.io.masks.mask_names import is_mask_directory
from endec.labels import map_labels_to_classes, normalize_split_name
from endec.runtime.paths import to_absolute_path


def split_path(path: str) -> tuple[str, ...]:
    """Split `path` at slashes and backslashes into components in Unicode normal form NFC."""
    components = unicodedata.normalize("NFC", path).replace("\\", "/").split("/")
    return tuple(component for component in components if component not in ("", "."))


class PathIndex:
    """An index of paths by suffix, with an optional extension: `glioma/7` matches `/scans/glioma/7.png`."""

    def __init__(self, paths: Iterable[str]) -> None:
        """Store the components of `paths`. The index for each suffix length is built on its first use."""
        self._components_by_path = {path: split_path(path) for path in paths}
        self._index_by_length: dict[int, dict[tuple[str, ...], list[str]]] = {}

    def find_by_suffix(self, suffix: str) -> list[str]:
        """Return the paths that end with the components of `suffix`. The caller must not modify the list."""
        components = split_path(suffix) or ("",)
        if len(components) not in self._index_by_length:
            self._index_by_length[len(components)] = self._build_index(len(components))
        return self._index_by_length[len(components)].get(components, [])

    def _build_index(self, suffix_length: int) -> dict[tuple[str, ...], list[str]]:
        """Map the last `suffix_length` components of each path, with and without the extension, to the paths."""
        paths_by_suffix = defaultdict(list)
        for path, components in self._components_by_path.items():
            if len(components) < suffix_length:
                continue
            for name in {components[-1], get_stem(components[-1])}:
                paths_by_suffix[(*components[-suffix_length:-1], name)].append(path)
        return paths_by_suffix

    def find_by_longest_suffix(self, path: str, max_prefix_length: int) -> list[str]:
        """Return the paths that share the longest suffix with `path`, ignoring up to `max_prefix_length` components."""
        components = split_path(path)
        for prefix_length in range(min(max_prefix_length + 1, len(components))):
            matching_paths = self.find_by_suffix("/".join(components[prefix_length:]))
            if matching_paths:
                return matching_paths
        return []


class PathResolver:
    """A resolver for the paths in one column of a manifest.

    Paths are relative to the manifest's directory, and may omit the extension. They are searched for by suffix only if
    no path in the column resolves that way, so that a missing file is never replaced by another with the same name.
    """

    def __init__(
        self, manifest_path: str, fields: Sequence[str], root: str = "", *, is_mask_column: bool = False
    ) -> None:
        """Look up `fields`, and index `root` (by default the manifest's directory) if any of them does not exist."""
        self._manifest_directory = os.path.dirname(manifest_path)
        self._root = root or self._manifest_directory
        self._exact_paths = {field: self._find_exact_path(field) for field in fields}
        self._index = PathIndex([])
        self._preferred_paths: dict[tuple[str, str, str], list[str]] = {}  # by field, label and split
        self._matches_by_suffix = False
        if all(self._exact_paths.values()):
            return
        input_paths = _list_input_paths(self._root)
        self._index = PathIndex(input_paths)
        self._matches_by_suffix = not any(self._exact_paths[field] or self._find_by_stem(field) for field in fields)
        if self._matches_by_suffix:
            paths = [path for path in input_paths if self._is_in_mask_directory(path) == is_mask_column]
            # train.csv lists the images in train/, even if test/ contains the same names.
            paths = self._prefer_split(paths, infer_split_from_path(manifest_path, self._root))
            self._index = PathIndex(paths or input_paths)

    def resolve_path(self, field: str, label: str = "", split: str = "") -> str:
        """Return the only path that matches `field`, or raise `ValueError`. `split` and `label` break ties."""
        if self._exact_paths[field]:
            return self._exact_paths[field]
        paths = self._index.find_by_suffix(field) if self._matches_by_suffix else self._find_by_stem(field)
        if len(paths) > 1:
            key = (field, label, split)
            if key not in self._preferred_paths:
                self._preferred_paths[key] = self._prefer_class(self._prefer_split(paths, split), label)
            paths = self._preferred_paths[key]
        if len(paths) > 1:
            raise ValueError(f"{field} matches both {paths[0]} and {paths[1]}; specify the full path")
        if not paths:
            raise ValueError(f"{self._to_absolute_path(field)}: No such file")
        return paths[0]

    def _to_absolute_path(self, field: str) -> str:
        """Interpret `field` relative to the manifest's directory."""
        return to_absolute_path(os.path.join(self._manifest_directory, os.path.expanduser(field)))

    def _find_exact_path(self, field: str) -> str:
        """Return the existing path that `field` spells with either separator and Unicode normal form, or ""."""
        posix_path = field.replace("\\", "/")
        spellings = [field, posix_path, *(unicodedata.normalize(form, posix_path) for form in ("NFC", "NFD"))]
        candidate_paths = map(self._to_absolute_path, dict.fromkeys(spellings))
        return next(filter(_is_existing_input, candidate_paths), "")

    def _find_by_stem(self, field: str) -> list[str]:
        """Return the indexed paths that equal the absolute path of `field`, with or without their extension."""
        return self._index.find_by_suffix(self._to_absolute_path(field.replace("\\", "/")))

    def _get_directories(self, path: str) -> tuple[str, ...]:
        """Return the normalized directory names of `path` below the root."""
        return split_path(path.removeprefix(self._root))[:-1]

    def _is_in_mask_directory(self, path: str) -> bool:
        """Return whether `path` is below a directory such as `masks`."""
        return any(map(is_mask_directory, self._get_directories(path)))

    def _prefer_split(self, paths: list[str], split: str) -> list[str]:
        """Return the `paths` below a directory of `split`, or all of them if there is none."""
        return [path for path in paths if split in map(normalize_split_name, self._get_directories(path))] or paths

    def _prefer_class(self, paths: list[str], label: str) -> list[str]:
        """Return the `paths` below a directory of the class of `label`, or all of them if there is none."""
        return [path for path in paths if _contains_class(self._get_directories(path), label)] or paths


def _list_input_paths(root: str) -> list[str]:
    """List the paths of the inputs under `root`, and of the files of each DICOM series."""
    paths = []
    for source in discover_inputs(root).inputs:
        paths.append(source.path)
        if source.is_series:
            paths.extend(source.file_paths)
    return paths


def _is_existing_input(path: str) -> bool:
    """Return whether `path` is an existing file, zip member or DICOM series."""
    try:
        get_file_signature(path)
    except FileNotFoundError, NotADirectoryError, ValueError:
        return False
    except OSError:  # the reader reports this error later
        return True
    return True


def _contains_class(directory_names: Sequence[str], label: str) -> bool:
    """Return whether one of `directory_names` is a spelling of the class of `label`."""
    class_by_name = map_labels_to_classes([label, *directory_names])
    return any(class_by_name[name] == class_by_name[label] for name in directory_names)
