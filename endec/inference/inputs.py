"""Conversion of the inputs of `predict` into a stream of resized slices."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from endec.errors import EndecError
from endec.io.archives import resolve_zip_path
from endec.io.discovery import DiscoveryResult, InputSource, discover_inputs
from endec.io.files import SERIES_SUFFIX
from endec.io.geometry import VolumeGeometry
from endec.io.input_names import format_slice_name
from endec.io.intensity import resize_image
from endec.io.mask_files import is_mask_file
from endec.io.read_errors import UnreadableError
from endec.io.reader import read_array, read_image
from endec.io.skip_reasons import SkipReason
from endec.runtime.parallel import map_in_threads
from endec.runtime.paths import to_absolute_path

_INPUTS_PER_TASK = 8


class NamedInput(NamedTuple):
    """An input with its name in the `path` column. `source` is an `InputSource`, or an array or image in memory."""

    name: str
    source: Any


@dataclass
class InputSlice:
    """One slice of an input, or the error that prevented reading it.

    Attributes:
        path: The path of the input. A slice of a DICOM series has the path of its file.
        index: The position of the slice in its volume or series, or None for a 2D image.
        pixels: The uint8 slice at the model's input size, or None if it could not be read.
        error_message: The reason why it could not be read.
        volume_path: The path of its volume or series, or an empty string for a 2D image.
        geometry: The geometry of the input. All slices of one input share this object.
        notes: The reader's messages about the input.
        is_incomplete: Whether the input is a series that lacks slices, for a reason that `notes` states.
        original_pixels: The slice before resizing, if it was requested.
    """

    path: str
    index: int | None = None
    pixels: np.ndarray | None = field(default=None, repr=False)
    error_message: str = ""
    volume_path: str = ""
    geometry: VolumeGeometry | None = field(default=None, repr=False)
    notes: tuple[str, ...] = ()
    is_incomplete: bool = False
    original_pixels: np.ndarray | None = field(default=None, repr=False)

    @property
    def name(self) -> str:
        """The path, followed by the slice index if there is one."""
        return format_slice_name(self.path, self.index)


def _find_access_errors(roots: Iterable[str]) -> dict[str, str]:
    """Return an error message for each of the `roots` that does not exist or cannot be accessed."""
    error_messages = {}
    for root in roots:
        try:
            if resolve_zip_path(root) is None:
                os.stat(root.removesuffix(SERIES_SUFFIX))
        except FileNotFoundError:
            error_messages[root] = f"{root} does not exist."
        except (EndecError, OSError) as error:
            error_messages[root] = str(error)
    return error_messages


def _skip_masks(discovery: DiscoveryResult) -> None:
    """Move the mask files from the inputs of `discovery` to its skipped paths, unless all inputs are masks."""
    mask_paths = {source.path for source in discovery.inputs if not source.is_series and is_mask_file(source.path)}
    if 0 < len(mask_paths) < len(discovery.inputs):
        discovery.skipped_paths[SkipReason.MASK] = sorted(mask_paths)
        discovery.inputs = [source for source in discovery.inputs if source.path not in mask_paths]


def _list_ancestors(path: str) -> list[str]:
    """Return `path` and all of its parent directories."""
    return [path, *map(str, PurePath(path).parents)]


def _find_empty_roots(roots: Iterable[str], discovery: DiscoveryResult) -> list[str]:
    """Return the `roots` that contain none of the discovered files."""
    file_paths = [path for source in discovery.inputs for path in source.file_paths]
    if discovery.inputs:  # A root with only skipped files is then no error, as `export/*` also matches DICOM scouts.
        file_paths += itertools.chain.from_iterable(discovery.skipped_paths.values())
    nonempty_paths = set(file_paths)
    for directory in {os.path.dirname(path) for path in file_paths}:
        nonempty_paths.update(_list_ancestors(directory))
    return [root for root in roots if root.removesuffix(SERIES_SUFFIX) not in nonempty_paths]


def _sort_by_root(sources: list[InputSource], roots: Sequence[str]) -> list[InputSource]:
    """Sort `sources` stably by the position of the first of the `roots` that contains them."""
    root_indices = {root: index for index, root in enumerate(roots)}

    def get_root_index(source: InputSource) -> int:
        return min(root_indices.get(path, len(roots)) for path in _list_ancestors(source.file_paths[0]))

    return sorted(sources, key=get_root_index)


def discover_prediction_inputs(paths: Iterable[str | os.PathLike[str]]) -> DiscoveryResult:
    """Discover the inputs under `paths`, skipping masks. A missing or empty path becomes an input with an error."""
    roots = [to_absolute_path(path) for path in paths]
    error_messages = _find_access_errors(roots)
    discovery = discover_inputs(*(root for root in roots if root not in error_messages))
    _skip_masks(discovery)
    for root in _find_empty_roots(roots, discovery):
        error_messages.setdefault(root, f"There are no images in {root}.")
    if error_messages:
        failed_inputs = [InputSource(root, (root,), error_message=message) for root, message in error_messages.items()]
        discovery.inputs = _sort_by_root(discovery.inputs + failed_inputs, roots)
    return discovery


def _is_single_input(inputs: Any) -> bool:
    """Return whether `inputs` is one path, image or volume, and not a collection of them."""
    if isinstance(inputs, str | os.PathLike | Image.Image):
        return True
    return getattr(inputs, "ndim", 0) in (2, 3) or not isinstance(inputs, Iterable)


def name_input_sources(sources: Iterable[InputSource]) -> Iterator[NamedInput]:
    """Name each of the discovered `sources` by its path."""
    return (NamedInput(source.path, source) for source in sources)


def expand_inputs(inputs: Any) -> Iterator[NamedInput]:
    """Yield each image, volume and series in `inputs`, which are as `Classifier.predict` accepts them."""
    indexed_inputs = enumerate([inputs] if _is_single_input(inputs) else inputs)
    # Consecutive paths are discovered together, as they may be the files of one DICOM series.
    for are_paths, group in itertools.groupby(indexed_inputs, lambda pair: isinstance(pair[1], str | os.PathLike)):
        if are_paths:
            yield from name_input_sources(discover_prediction_inputs(path for _, path in group).inputs)
        else:
            yield from (NamedInput(f"<array {index}>", array) for index, array in group)


def _to_error_slices(errors: Iterable[UnreadableError]) -> list[InputSlice]:
    """Represent each of the `errors` as a slice without pixels."""
    return [InputSlice(error.path, error_message=error.reason) for error in errors]


def _load_input(
    named_input: NamedInput, size: int, keep_original_pixels: bool, channel: int | None
) -> list[InputSlice]:
    """Read one input, and return a slice for each of its unreadable files, followed by its resized slices."""
    name, source = named_input
    file_errors: list[UnreadableError] = []
    try:
        if isinstance(source, InputSource):
            stack = read_image(source, file_errors.append, channel=channel)
        else:
            stack = read_array(source, name, channel=channel)
    except UnreadableError as error:
        return _to_error_slices(file_errors or [error])
    is_volume = len(stack.slices) > 1 or stack.is_incomplete
    slices = [
        InputSlice(
            path=stack.slice_paths[index] if stack.slice_paths else name,
            index=index if is_volume else None,
            pixels=resize_image(image, size),
            volume_path=name if is_volume else "",
            geometry=stack.geometry,
            notes=stack.messages,
            is_incomplete=stack.is_incomplete,
            original_pixels=image if keep_original_pixels else None,
        )
        for index, image in enumerate(stack.slices)
    ]
    return _to_error_slices(file_errors) + slices


def _is_large(named_input: NamedInput) -> bool:
    """Return whether the input may need so much memory that it must be read alone."""
    if isinstance(named_input.source, InputSource):
        return named_input.source.is_large
    return len(getattr(named_input.source, "shape", ())) > 2


def load_slices(
    named_inputs: Iterable[NamedInput], size: int, *, keep_original_pixels: bool = False, channel: int | None = None
) -> Iterator[InputSlice]:
    """Read `named_inputs` in threads, and yield their slices in order, resized to (size, size).

    `channel` is the zero-based channel to read from each 4D volume or color image.
    """
    load_input = partial(_load_input, size=size, keep_original_pixels=keep_original_pixels, channel=channel)
    for slices in map_in_threads(load_input, named_inputs, chunk_size=_INPUTS_PER_TASK, is_large=_is_large):
        yield from slices
