"""The names of inputs in the viewer and its downloads, which reveal no directory above the paths that were passed."""

import os
import re
from collections import defaultdict
from collections.abc import Container, Sequence
from functools import cached_property
from pathlib import PurePath

from endec.io import files
from endec.io.discovery import InputSource
from endec.io.input_names import get_relative_name
from endec.runtime.paths import to_absolute_path
from endec.runtime.text import iter_numbered_names

_EXTENSION_PATTERN = re.compile(r"(\.[a-z][a-z0-9]{1,4})?(\.gz)?(#series)?$", re.IGNORECASE)
_UNNAMED_ROOT_LABEL = "input"


def _split_extension(name: str) -> tuple[str, str]:
    """Split `name` into its stem and an extension such as `.nii.gz`, which may be empty."""
    stem = _EXTENSION_PATTERN.sub("", name, count=1)
    return stem, name.removeprefix(stem)


def find_unused_name(name: str, used_names: Container[str]) -> str:
    """Return `name`, or the first of `stem_2.ext`, `stem_3.ext` and so on that is not in `used_names`."""
    stem, extension = _split_extension(name)
    candidates = (numbered_stem + extension for numbered_stem in iter_numbered_names(stem))
    return next(candidate for candidate in candidates if candidate not in used_names)


def _get_displayable_components(path: str) -> tuple[str, ...]:
    """Return the components of a relative `path` after any `..`, or only the last one of an absolute `path`."""
    normalized_path = PurePath(os.path.normpath(path))
    components = tuple(part for part in normalized_path.parts if part not in (os.pardir, "~", normalized_path.anchor))
    return components[-1:] if normalized_path.anchor or path.startswith("~") else components


def _assign_root_labels(paths: Sequence[str]) -> dict[str, str]:
    """Map the absolute form of each of `paths` to a distinct label, which is its last component if that is unique."""
    components_by_root = {to_absolute_path(path): _get_displayable_components(path) for path in paths}
    roots_by_name = defaultdict(list)
    for root, components in components_by_root.items():
        roots_by_name[components[-1] if components else _UNNAMED_ROOT_LABEL].append(root)

    roots_by_label: dict[str, str] = {}
    for name, roots in roots_by_name.items():
        for root in roots:
            label = name if len(roots) == 1 else "/".join(components_by_root[root]) or name
            roots_by_label[find_unused_name(label, roots_by_label)] = root
    return {root: label for label, root in roots_by_label.items()}


class DisplayNames:
    """The names of the `sources` that were discovered under `paths`, which are as the user passed them."""

    def __init__(self, paths: Sequence[str], sources: Sequence[InputSource]) -> None:
        self._root_labels = _assign_root_labels(paths)
        self._first_files = {source.path: source.file_paths[0] for source in sources if source.is_series}

    def get_name(self, path: str) -> str:
        """Return the name of the absolute `path`: its root's label, unless there is one root, and the rest of it."""
        if path in self._root_labels:
            return self._root_labels[path]
        file_path = path.removesuffix(files.SERIES_SUFFIX)
        if file_path in self._root_labels:
            return self._root_labels[file_path] + files.SERIES_SUFFIX
        for root in map(str, PurePath(path).parents):
            if root in self._root_labels:
                relative_name = get_relative_name(path, root)
                return relative_name if len(self._root_labels) == 1 else f"{self._root_labels[root]}/{relative_name}"
        if self._first_files.get(path, path) != path:  # The files of this series were passed, but not its directory.
            return self.get_name(self._first_files[path]).removesuffix(files.SERIES_SUFFIX) + files.SERIES_SUFFIX
        return os.path.basename(path)

    def remove_directories(self, message: str) -> str:
        """Replace each root in `message` with its label, and remove the directories above the roots."""
        if os.sep not in message:
            return message
        return self._path_pattern.sub(lambda match: self._replacements[match[0]], message)

    @cached_property
    def _replacements(self) -> dict[str, str]:
        """The replacement of each path prefix that a message must not contain."""
        replacements = {}
        for root in self._root_labels:
            for ancestor in PurePath(root).parents[:-1]:  # The last is the root of the file system.
                replacements[str(ancestor)] = os.curdir
                replacements[os.path.join(ancestor, "")] = ""
        if len(self._root_labels) == 1:
            replacements |= {os.path.join(root, ""): "" for root in self._root_labels}
        for root, label in self._root_labels.items():
            replacements[root] = label
            replacements.setdefault(os.path.join(root, ""), f"{label}/")
        return {prefix: replacement for prefix, replacement in replacements.items() if PurePath(prefix).name}

    @cached_property
    def _path_pattern(self) -> re.Pattern[str]:
        """A pattern for the longest key of `_replacements` that starts a path and ends at one of its components."""
        prefixes = sorted(self._replacements, key=len, reverse=True)
        alternatives = [re.escape(prefix) + ("" if prefix.endswith(os.sep) else r"(?![\w-])") for prefix in prefixes]
        return re.compile(rf"(?<![\w-])(?:{'|'.join(alternatives) or '(?!)'})")
