"""Unlabeled samples for the inputs in a directory, each paired with its mask."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence

from endec.data.exclusion import ExclusionReason
from endec.data.samples import SampleSet, build_sample_table
from endec.data.sources.mask_pairing import MaskPairing, format_pairing_message, pair_masks
from endec.errors import InvalidValueError, format_item_list
from endec.io.discovery import DiscoveryResult, InputSource
from endec.io.files import get_file_size, read_bytes
from endec.io.mask_files import is_mask_file
from endec.io.skip_reasons import SkipReason, summarize_skipped_paths
from endec.runtime.text import format_count


def list_unlabeled_samples(root: str, discovery: DiscoveryResult, *, series_as_volumes: bool = False) -> SampleSet:
    """Create a sample for each discovered input that is not the mask of another.

    A DICOM series yields one sample per file, unless it has a volume mask or `series_as_volumes` is set.
    """
    _validate_discovery(root, discovery)
    extracted_duplicates = _find_extracted_duplicates(_list_image_paths(discovery.inputs))
    inputs = [source for source in discovery.inputs if not extracted_duplicates.issuperset(_get_image_paths(source))]
    non_image_paths = discovery.skipped_paths.get(SkipReason.DICOM_NON_IMAGE, [])
    segmentation_paths = [path for path in non_image_paths if is_mask_file(path)]
    mask_by_image, mask_paths, predicted_mask_paths = _pair_input_masks(root, inputs, segmentation_paths)
    paired_masks = set(mask_by_image.values())

    sample_paths = []
    for source in inputs:
        if source.path in paired_masks:
            continue
        is_single_sample = (series_as_volumes and source.is_in_one_directory) or source.path in mask_by_image
        paths = (source.path,) if is_single_sample else _get_image_paths(source)
        sample_paths += [path for path in paths if path not in paired_masks]
    unmatched_masks = mask_paths.intersection(sample_paths)
    samples = build_sample_table(
        {
            "path": path,
            "mask": mask_by_image.get(path, ""),
            "exclusion_reason": ExclusionReason.UNMATCHED_MASK.value if path in unmatched_masks else "",
        }
        for path in sample_paths
    )

    skipped_paths = {
        reason: [path for path in paths if path not in paired_masks]
        for reason, paths in discovery.skipped_paths.items()
    }
    messages = [summarize_skipped_paths(skipped_paths)]
    if extracted_duplicates:
        messages.append(
            f"Skipped: {format_count(len(extracted_duplicates), 'image')} in a zip file whose extracted copy is also "
            "in the dataset."
        )
    messages.append(
        format_pairing_message({path: mask_by_image[path] for path in sample_paths if path in mask_by_image})
    )
    predicted_masks = paired_masks & predicted_mask_paths
    if predicted_masks:
        messages.append(
            "Dice measures only the agreement with an earlier model for "
            f"{format_count(len(predicted_masks), 'mask')} that endec predicted, such as {min(predicted_masks)}."
        )
    if unmatched_masks:
        messages.append(
            f"Excluded: {format_count(len(unmatched_masks), 'mask')} without a matching image, such as "
            f"{min(unmatched_masks)}."
        )
    return SampleSet(samples).with_messages(*messages)


def _validate_discovery(root: str, discovery: DiscoveryResult) -> None:
    """Raise `InvalidValueError` if `discovery` has no inputs, or an input that could not be opened."""
    errors = [f"{source.path}: {source.error_message}" for source in discovery.inputs if source.error_message]
    if errors:
        raise InvalidValueError(f"Cannot open some paths in {root}:{format_item_list(errors)}")
    if not discovery.inputs:
        raise InvalidValueError(f"{root} contains no images. {discovery.format_skipped_summary()}".strip())


def _get_image_paths(source: InputSource) -> tuple[str, ...]:
    """Return the paths of the files of a DICOM series, or the only path of any other input."""
    return source.file_paths if source.is_series else (source.path,)


def _list_image_paths(inputs: Sequence[InputSource]) -> list[str]:
    """Concatenate the image paths of `inputs`."""
    return [path for source in inputs for path in _get_image_paths(source)]


def _find_extracted_duplicates(paths: list[str]) -> set[str]:
    """Return the zip members that also exist as extracted files, as a download is often kept next to its contents."""
    member_paths = {path for path in paths if f".zip{os.sep}" in path.lower()}
    if len(member_paths) in (0, len(paths)):
        return set()
    files_by_name_and_size = defaultdict(list)
    for path in filter(os.path.isfile, paths):
        files_by_name_and_size[os.path.basename(path), get_file_size(path)].append(path)
    return {
        member_path
        for member_path in member_paths
        for file_path in files_by_name_and_size[os.path.basename(member_path), get_file_size(member_path)]
        if _is_extracted_copy(member_path, file_path)
    }


def _is_extracted_copy(member_path: str, file_path: str) -> bool:
    """Return whether a zip member and a file have the same parent directory name and the same content."""
    # The same image under another class is a label conflict, which must reach the audit.
    has_same_parent = member_path.split(os.sep)[-2].removesuffix(".zip") == file_path.split(os.sep)[-2]
    return has_same_parent and read_bytes(member_path) == read_bytes(file_path)


def _pair_input_masks(root: str, inputs: Sequence[InputSource], segmentation_paths: Sequence[str]) -> MaskPairing:
    """Apply `pair_masks`, in which a DICOM series that is alone in its directory also has that directory's name."""
    directory_by_series = {source.path: os.path.dirname(source.file_paths[0]) for source in inputs if source.is_series}
    series_counts = Counter(directory_by_series.values())
    series_by_directory = {
        directory: series_path
        for series_path, directory in directory_by_series.items()
        if series_counts[directory] == 1
    }
    pairing = pair_masks([*_list_image_paths(inputs), *series_by_directory, *segmentation_paths], root)
    mask_by_image = {
        series_by_directory.get(image_path, image_path): series_by_directory.get(mask_path, mask_path)
        for image_path, mask_path in pairing.mask_by_image.items()
    }
    return pairing._replace(mask_by_image=mask_by_image)
