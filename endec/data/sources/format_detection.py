"""Detection of the format of a labeled dataset, and dispatch to its reader."""

import contextlib
import os

from endec.data.exclusion import select_included
from endec.data.samples import SampleSet
from endec.data.sources.class_directories import ClassLayoutError, read_class_directories
from endec.data.sources.figshare import is_figshare_dataset, read_figshare
from endec.data.sources.file_names import get_stem, infer_split_from_path
from endec.data.sources.manifest import has_manifest_header, read_manifest
from endec.errors import EndecError, InvalidValueError, format_item_list
from endec.io.discovery import DiscoveryResult, discover_inputs
from endec.runtime.text import format_count

_DISCOVERED_MANIFEST_EXTENSIONS = (".csv", ".tsv")
_MANIFEST_EXTENSIONS = (*_DISCOVERED_MANIFEST_EXTENSIONS, ".txt")


def is_manifest(root: str) -> bool:
    """Return whether `root` has the extension of a manifest and is not a directory."""
    return root.lower().endswith(_MANIFEST_EXTENSIONS) and not os.path.isdir(root)


def read_detected_format(root: str, layout: str) -> SampleSet:
    """Read `root` as a manifest, the Figshare dataset, class directories, or else a directory with manifests."""
    if is_manifest(root):
        return read_manifest(root)
    discovery = discover_inputs(root)
    if is_figshare_dataset([source.path for source in discovery.inputs]):
        return read_figshare(root, discovery)
    manifest_paths = _find_manifests(discovery)
    if not manifest_paths:
        return read_class_directories(root, layout, discovery)
    with contextlib.suppress(ClassLayoutError):
        sample_set = read_class_directories(root, layout, discovery)
        if select_included(sample_set.table).label.nunique() > 1:
            return _fill_manifest_ids(sample_set, manifest_paths, root).with_messages(
                f"The classes are the directory names. To use the labels in {manifest_paths[0]}, pass "
                "that file instead of the directory."
            )
    return _read_manifests(root, manifest_paths, discovery)


def _fill_manifest_ids(sample_set: SampleSet, manifest_paths: list[str], root: str) -> SampleSet:
    """Fill missing patient and group IDs from those of `manifest_paths` that are valid, so that no patient leaks."""
    samples = sample_set.table.copy()
    for manifest_path in manifest_paths:
        with contextlib.suppress(EndecError):
            rows = read_manifest(manifest_path, root).table.drop_duplicates("path").set_index("path")
            for column in ("source_patient", "source_group"):
                ids = samples.path.map(rows[column]).fillna("")
                samples[column] = samples[column].mask(samples[column] == "", ids)
    return sample_set.with_table(samples)


def _find_manifests(discovery: DiscoveryResult) -> list[str]:
    """Return the sorted paths of the manifests among the files that `discovery` skipped."""
    skipped_paths = sorted(path for paths in discovery.skipped_paths.values() for path in paths)
    csv_paths = [path for path in skipped_paths if path.lower().endswith(_DISCOVERED_MANIFEST_EXTENSIONS)]
    # Kaggle's sample_submission.csv has the columns of a manifest, but placeholder labels.
    return [path for path in csv_paths if "submission" not in get_stem(path).lower() and has_manifest_header(path)]


def _read_manifests(root: str, manifest_paths: list[str], discovery: DiscoveryResult) -> SampleSet:
    """Read the only manifest in the directory `root`, or one manifest per split."""
    splits = [infer_split_from_path(path, root) for path in manifest_paths]
    has_distinct_splits = all(splits) and len(set(splits)) == len(splits)
    if len(manifest_paths) > 1 and not has_distinct_splits:
        raise InvalidValueError(
            f"{root} contains several manifests. Pass one of them instead of the directory:"
            + format_item_list(manifest_paths)
        )
    sample_set = SampleSet.concatenate(
        [_fill_split(read_manifest(path, root), split) for path, split in zip(manifest_paths, splits, strict=True)]
    )
    return sample_set.with_messages(
        f"The labels are from {', '.join(os.path.relpath(path, root) for path in manifest_paths)}.",
        _format_unlisted_message(root, sample_set, discovery),
        _format_skipped_message(discovery, manifest_paths),
    )


def _fill_split(sample_set: SampleSet, split: str) -> SampleSet:
    """Assign `split` to the included samples that have none."""
    samples = sample_set.table
    needs_split = (samples.split == "") & (samples.exclusion_reason == "")
    return sample_set.with_table(samples.assign(split=samples.split.mask(needs_split, split)))


def _format_unlisted_message(root: str, sample_set: SampleSet, discovery: DiscoveryResult) -> str:
    """Describe the discovered images that no manifest lists, or return "" if there are none."""
    listed_paths = {*sample_set.table.path, *sample_set.table["mask"]}
    unlisted_inputs = [source for source in discovery.inputs if source.path not in listed_paths]
    unlisted_paths = [path for source in unlisted_inputs for path in source.file_paths if path not in listed_paths]
    if not unlisted_paths:
        return ""
    example = os.path.relpath(unlisted_paths[0], root)
    return f"Skipped: {format_count(len(unlisted_paths), 'image')} without a manifest row, such as {example}."


def _format_skipped_message(discovery: DiscoveryResult, manifest_paths: list[str]) -> str:
    """Describe the files that `discovery` skipped, other than `manifest_paths`."""
    skipped_paths = {}
    for skip_reason, paths in discovery.skipped_paths.items():
        remaining_paths = [path for path in paths if path not in manifest_paths]
        if remaining_paths:
            skipped_paths[skip_reason] = remaining_paths
    return DiscoveryResult([], skipped_paths).format_skipped_summary()
