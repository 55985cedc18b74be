"""Samples that are labeled by their directories, at any nesting depth."""

import os
import re
from collections import Counter
from collections.abc import Sequence

import pandas as pd

from endec.data.exclusion import ExclusionReason, select_included
from endec.data.samples import SampleSet, build_sample_table
from endec.data.sources.file_names import get_directory_names
from endec.data.sources.input_listing import list_unlabeled_samples
from endec.data.sources.mask_pairing import is_image_directory
from endec.data.sources.patient_ids import is_patient_name
from endec.data.sources.series_samples import merge_series_samples
from endec.errors import EndecError, InvalidValueError, format_item_list, validate_choice
from endec.io.discovery import DiscoveryResult, discover_inputs
from endec.labels import normalize_class_name, normalize_split_name
from endec.runtime.text import format_count

LAYOUTS = {
    "nested": "the innermost directory is the class, as in Tumor/glioma/",
    "class/patient": "the outer directory is the class, as in glioma/patient01/",
    "patient/class": "the innermost directory is the class, and the outer directory is the patient",
}

_UNLABELED_DIRECTORY_PATTERN = re.compile(r"pred|predict|predictions?|unlabell?ed", re.IGNORECASE)
_PLACEHOLDER_CLASS_PATTERN = re.compile(r"test\w*|unknown|unlabell?ed|all|data", re.IGNORECASE)
_ZIP_EXTENSION = ".zip"

type PathComponents = tuple[str, ...]  # the directory names above an input, outermost first; empty if it is unlabeled


class ClassLayoutError(EndecError):
    """A directory tree from which the classes cannot be inferred."""


def read_class_directories(root: str, layout: str = "auto", discovery: DiscoveryResult | None = None) -> SampleSet:
    """Label the inputs under `root` by their directories. Pass `discovery` to avoid scanning `root` again."""
    validate_choice("The layout", layout, ("auto", *LAYOUTS))
    discovery = discovery or discover_inputs(root)
    unlabeled_set = list_unlabeled_samples(root, discovery)
    if unlabeled_set.table.path.tolist() == [root] and os.path.isfile(root):
        raise InvalidValueError(
            f"{root} is a single file. Pass a directory or zip file of class directories, or a .csv manifest."
        )

    paths = select_included(unlabeled_set.table).path
    input_components = _list_input_components(paths.tolist(), root, discovery, trim_series=layout == "auto")
    input_components = _clear_unlabeled_components(_strip_wrapper_directories(input_components))
    splits, input_components = _extract_splits(root, input_components)

    image_counts = Counter(components for components in input_components if components)
    if not image_counts:
        raise ClassLayoutError(
            f"The images in {root} are not in class directories. "
            "Pass a directory with one subdirectory per class, or a manifest."
        )
    if layout == "auto":
        layout = _infer_layout(root, image_counts)
    if layout == "nested":
        _reject_empty_classes(_get_class_directories(paths.tolist(), input_components))

    rows = unlabeled_set.table.to_dict("index")
    for row_index, split, components in zip(paths.index, splits, input_components, strict=True):
        rows[row_index] |= {"split": split, **_get_sample_fields(components, layout)}
    samples = build_sample_table(rows.values())
    sample_set = unlabeled_set.with_table(samples).with_messages(_format_unlabeled_message(root, samples))
    return merge_series_samples(sample_set, discovery)


def _list_input_components(
    paths: Sequence[str], root: str, discovery: DiscoveryResult, *, trim_series: bool
) -> list[PathComponents]:
    """Return the components of each path. `trim_series` drops those below the class of a DICOM series."""
    series_inputs = [source for source in discovery.inputs if source.is_series]
    first_file_by_series = {series.path: series.file_paths[0] for series in series_inputs}
    series_paths = {path for series in series_inputs for path in (series.path, *series.file_paths)}
    input_components = []
    for path in paths:
        components = _get_path_components(first_file_by_series.get(path, path), root)
        if trim_series and path in series_paths:
            components = _trim_below_class(components)
        input_components.append(components)
    return input_components


def _get_path_components(path: str, root: str) -> PathComponents:
    """Return the directory names between `root` and `path`, without generic ones such as `images` or `part2.zip`."""
    names = [name for name in get_directory_names(path, root) if name and not is_image_directory(name)]
    for index in reversed(range(len(names))):
        if not names[index].lower().endswith(_ZIP_EXTENSION):
            continue
        archive_name = names.pop(index)[: -len(_ZIP_EXTENSION)]
        if index < len(names) and names[index] == archive_name:  # a zipped directory repeats the archive's name
            del names[index]
        is_class_or_split = normalize_class_name(archive_name) or normalize_split_name(archive_name)
        if is_class_or_split or all(map(normalize_split_name, names)):
            names.insert(index, archive_name)
    return tuple(names)


def _trim_below_class(components: PathComponents) -> PathComponents:
    """Drop the study and series directories below a known class, which add nothing to the DICOM headers."""
    class_indices = [index for index, name in enumerate(components) if normalize_class_name(name)]
    return components[: class_indices[-1] + 1] if class_indices else components


def _strip_wrapper_directories(input_components: list[PathComponents]) -> list[PathComponents]:
    """Drop the levels above the one at which the directory tree first branches."""
    directories = set(input_components)
    depth = 0
    while True:
        names = {components[depth] for components in directories if len(components) > depth}
        has_deeper_level = any(len(components) > depth + 1 for components in directories)
        if len(names) != 1 or not has_deeper_level:
            return [components[depth:] for components in input_components]
        depth += 1


def _clear_unlabeled_components(input_components: list[PathComponents]) -> list[PathComponents]:
    """Clear the components of unlabeled inputs, such as those in `pred` or in a `test` without class directories."""
    input_components = [
        () if components and _UNLABELED_DIRECTORY_PATTERN.fullmatch(components[0]) else components
        for components in input_components
    ]
    directories = {components for components in input_components if components}
    test_directories = {components for components in directories if normalize_split_name(components[0]) == "test"}
    other_directories = directories - test_directories
    if len(test_directories) != 1 or not other_directories:
        return input_components

    # Keras requires a class directory even for unlabeled images, so they are often in test/test or test/unknown.
    (test_directory,) = test_directories
    innermost_name = test_directory[-1]
    is_used_elsewhere = any(innermost_name in components for components in other_directories)
    is_placeholder = _PLACEHOLDER_CLASS_PATTERN.fullmatch(innermost_name) and not is_used_elsewhere
    if len(test_directory) > 1 and not is_placeholder:
        return input_components
    return [() if components == test_directory else components for components in input_components]


def _extract_splits(root: str, input_components: list[PathComponents]) -> tuple[list[str], list[PathComponents]]:
    """Return the split of each input, or "", and its components below the split directory."""
    top_level_names = {components[0] for components in input_components if components}
    split_by_name = {name: normalize_split_name(name) or "" for name in top_level_names}
    if not any(split_by_name.values()):
        return [""] * len(input_components), input_components
    non_split_names = sorted(name for name, split in split_by_name.items() if not split)
    if non_split_names:
        raise ClassLayoutError(
            f"{root} contains both split directories and other directories with images:"
            + format_item_list(non_split_names)
        )
    splits = [split_by_name[components[0]] if components else "" for components in input_components]
    return splits, [components[1:] for components in input_components]


def _infer_layout(root: str, image_counts: Counter[PathComponents]) -> str:
    """Return `nested` if the innermost directories are unambiguously the classes, else raise `ClassLayoutError`."""
    if all(len(components) == 1 for components in image_counts):
        if all(is_patient_name(components[0]) for components in image_counts):
            raise ClassLayoutError(
                f"The directories in {root}, such as {min(image_counts)[0]}, look like patient IDs, not class names. "
                "Move them into class directories, or list the images in a manifest. If they are classes, set the "
                "layout to `nested`."
            )
        return "nested"
    unknown_parents = {
        name for components in image_counts for name in components[:-1] if not normalize_class_name(name)
    }
    if len(unknown_parents) <= 1 and all(normalize_class_name(components[-1]) for components in image_counts):
        return "nested"
    raise ClassLayoutError(
        f"Cannot infer which directory level in {root} contains the classes:"
        + format_item_list(f"{'/'.join(components)}  ({count:,} images)" for components, count in image_counts.items())
        + "\nSpecify it with data.layout= (or --layout for audit and evaluate):"
        + format_item_list(f"{layout:14} {description}" for layout, description in LAYOUTS.items())
    )


def _get_class_directories(paths: Sequence[str], input_components: list[PathComponents]) -> set[str]:
    """Return the paths of the class directories that contain inputs in the `nested` layout."""
    class_directories = set()
    for path, components in zip(paths, input_components, strict=True):
        if components:
            class_name = components[-1]
            parent_length = path.rfind(os.sep + class_name + os.sep) + 1
            class_directories.add(path[:parent_length] + class_name)
    return class_directories


def _reject_empty_classes(class_directories: set[str]) -> None:
    """Raise `InvalidValueError` if a sibling of `class_directories` is a class without images in any split."""
    populated_classes = {_get_class_key(os.path.basename(directory)) for directory in class_directories}
    parent_directories = {os.path.dirname(directory) for directory in class_directories}
    for parent_directory in sorted(filter(os.path.isdir, parent_directories)):
        for entry in os.scandir(parent_directory):
            class_key = _get_class_key(entry.name)
            if not entry.is_dir() or entry.name.startswith((".", "_")) or class_key in populated_classes:
                continue
            is_class_directory = normalize_class_name(class_key) or not os.listdir(entry.path)
            if is_class_directory and not discover_inputs(entry.path).inputs:
                raise InvalidValueError(
                    f"The class directory {entry.path} contains no images. Add images or remove it."
                )


def _get_class_key(directory_name: str) -> str:
    """Return a key that is equal for the directories of one class in different splits."""
    return normalize_class_name(directory_name) or directory_name.casefold()


def _get_sample_fields(components: PathComponents, layout: str) -> dict[str, str]:
    """Return the values of the sample columns that `components` determine under `layout`."""
    if not components:
        return {"split": "", "exclusion_reason": ExclusionReason.NO_CLASS_DIRECTORY.value}
    if layout == "nested" or len(components) == 1:
        return {"label": components[-1]}
    if layout == "patient/class":
        return {"label": components[-1], "source_patient": components[0]}
    # glioma/01 and normal/01 may be the same patient, so they share a group but are counted as two patients.
    return {"label": components[0], "source_group": components[1], "source_patient": "/".join(components[:2])}


def _format_unlabeled_message(root: str, samples: pd.DataFrame) -> str:
    """Describe the samples outside any class directory, or return "" if there are none."""
    paths = samples.path[samples.exclusion_reason == ExclusionReason.NO_CLASS_DIRECTORY]
    if paths.empty:
        return ""
    example = os.path.relpath(paths.iloc[0], root)
    message = f"Excluded: {format_count(len(paths), 'image')} outside any class directory, such as {example}."
    has_unlabeled_test_images = any(
        normalize_split_name(name) == "test" for path in paths for name in _get_path_components(path, root)
    )
    if has_unlabeled_test_images and not (samples.split == "test").any():
        message += " The test directory has no labels, so the dataset has no predefined test split."
    return message
