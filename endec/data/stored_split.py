"""The split in a run directory, which lets a resumed run continue with the samples that it started with."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from endec.data.exclusion import ExclusionReason, build_exclusion_table, parse_stored_reasons, select_included
from endec.data.image_cache import compute_digest
from endec.data.samples import SampleSet, build_sample_table, concatenate_sample_tables, get_sample_names
from endec.data.sources.manifest import write_manifest
from endec.data.stored_planes import append_stored_planes
from endec.errors import EndecError, InvalidValueError, format_item_list
from endec.io import files
from endec.io.background import find_gray_background
from endec.io.csv_files import read_table, write_table
from endec.io.discovery import resolve_series
from endec.io.file_signatures import get_file_signature
from endec.io.reader import READER_VERSION, decode_volume_data, read_image
from endec.migrations import split_v1, split_v2

SPLIT_FILE_NAME = "split.csv"
EXCLUSIONS_FILE_NAME = "left_out.csv"

_ID_COLUMN_BY_STORED_NAME = {"group": "group", "picture": "duplicate_id"}


def write_split(run_directory: Path, samples: pd.DataFrame) -> None:
    """Write the included samples to split.csv and the excluded ones to left_out.csv."""
    write_table(run_directory / EXCLUSIONS_FILE_NAME, build_exclusion_table(samples))
    included_samples = select_included(samples).assign(reader=READER_VERSION)
    # split.csv is written last, because `StoredSplit.read` treats it as the marker of a complete split.
    write_manifest(run_directory / SPLIT_FILE_NAME, included_samples, "duplicate_id", "digest", "reader")


@dataclass(frozen=True)
class StoredSplit:
    """The rows of a run's split.csv and left_out.csv, as strings, with the reasons parsed."""

    directory: Path
    table: pd.DataFrame

    @classmethod
    def read(cls, directory: Path) -> Self | None:
        """Read the split in `directory`, or return None if it has none."""
        if not (directory / SPLIT_FILE_NAME).exists():
            return None
        paths = [directory / SPLIT_FILE_NAME, directory / EXCLUSIONS_FILE_NAME]
        table = pd.concat([read_table(path) for path in paths if path.exists()], ignore_index=True)
        table = table.reindex(columns=table.columns.union(["slice", "reason"]), fill_value="").fillna("")
        if _has_earlier_reader(table):
            table = table.assign(path=append_stored_planes(table.path, table["slice"] != ""))
        return cls(directory, table.join(parse_stored_reasons(table.reason)))

    def restore_skipped_samples(self, sample_set: SampleSet) -> SampleSet:
        """Add the samples that the run started with but that discovery now skips, merges or slices differently."""
        samples = sample_set.table
        is_discovered = self.table.path.isin(_encode_paths(samples.path))
        is_replacement = self._replaces_stored_rows(samples, self.table)
        if not is_discovered.any() and not is_replacement.any():  # The dataset has moved.
            return sample_set
        skipped_rows = select_included(self.table[~is_discovered])
        skipped_rows = skipped_rows[skipped_rows.path.map(_is_existing_input).astype(bool)]
        if skipped_rows.empty and not is_replacement.any():
            return sample_set
        rows = skipped_rows.filter(["path", "label", "mask", "dataset"])
        skipped_samples = build_sample_table(rows.assign(slice=pd.to_numeric(skipped_rows["slice"])).to_dict("records"))
        return sample_set.with_table(concatenate_sample_tables([samples[~is_replacement], skipped_samples]))

    def is_tested(self, samples: pd.DataFrame) -> pd.Series:
        """Return whether this split tested each sample, or excluded it only for being in the pretraining set."""
        stored_rows, _ = self._align_rows(samples)
        is_tested_replacement = self._replaces_stored_rows(samples, self.table[self.table.split == "test"])
        is_pretraining_sample = stored_rows.exclusion_reason == ExclusionReason.IN_PRETRAINING_SET
        return (stored_rows.split == "test") | is_pretraining_sample | is_tested_replacement

    def _replaces_stored_rows(self, samples: pd.DataFrame, stored_rows: pd.DataFrame) -> pd.Series:
        """Return whether each sample is of a volume that `stored_rows` list file by file or in another plane."""
        if not _has_earlier_reader(self.table):
            return pd.Series(False, index=samples.index)
        stored_paths = {files.split_plane_suffix(path)[0] for path in stored_rows.path}
        new_paths = samples.path[~_encode_paths(samples.path).isin(self.table.path)].unique()
        replacing_paths = [path for path in new_paths if not stored_paths.isdisjoint([path, *_list_series_files(path)])]
        return samples.path.isin(replacing_paths)

    def apply(self, samples: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return `samples` with the stored split, and a copy that also has the stored groups.

        The stored groups determine the run's sampling weights. Reports count leakage by the current groups, which may
        link more samples than those of the release that started the run.

        Raises:
            EndecError: If an included sample is missing, or its pixels or its label have changed.
        """
        stored_rows, missing_paths = self._align_rows(samples)
        is_included = stored_rows.exclusion_reason == ""
        has_changed = self._has_changed_pixels(samples, stored_rows) | (stored_rows.label != samples.label)
        invalid_names = [*get_sample_names(samples[is_included & has_changed]), *missing_paths]
        if invalid_names:
            raise InvalidValueError(
                f"The dataset has changed since the run in {self.directory} started. "
                f"Changed or missing:{format_item_list(invalid_names)}"
            )

        samples = samples.assign(
            split=stored_rows.split.fillna(""),
            exclusion_reason=stored_rows.exclusion_reason.fillna(str(ExclusionReason.ADDED_AFTER_START)),
            error_message=stored_rows.error_message.fillna(""),
        )
        stored_ids = {
            column: pd.to_numeric(stored_rows[stored_name].where(is_included)).astype("Int64")
            for stored_name, column in _ID_COLUMN_BY_STORED_NAME.items()
            if stored_name in stored_rows
        }
        return samples, samples.assign(**stored_ids)

    def _align_rows(self, samples: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
        """Return the stored row of each sample, and the included stored paths that are not in `samples`."""
        paths = _encode_paths(samples.path)
        has_moved = not self.table.path.isin(paths).any()
        sample_keys = _build_sample_keys(paths, samples["slice"].astype("string").fillna(""), has_moved)
        stored_rows = self.table.set_axis(_build_sample_keys(self.table.path, self.table["slice"], has_moved))
        missing_rows = select_included(stored_rows[~stored_rows.index.isin(sample_keys)])
        return stored_rows.reindex(sample_keys).set_axis(samples.index), missing_rows.path

    def _has_changed_pixels(self, samples: pd.DataFrame, stored_rows: pd.DataFrame) -> pd.Series:
        """Return whether each included sample's digest differs from a stored digest that is comparable with it."""
        has_changed = (stored_rows.exclusion_reason == "") & (stored_rows.digest != samples.digest)
        if not _has_earlier_reader(self.table):
            return has_changed
        is_format_1 = split_v1.is_format_1(self.table.columns)
        explained_paths = [
            path
            for path, digests in stored_rows.digest[has_changed].groupby(samples.path)
            if _is_changed_by_reader_3(str(path), digests) or (is_format_1 and _is_decoded_differently(str(path)))
        ]
        return has_changed & ~samples.path.isin(explained_paths)


def _has_earlier_reader(table: pd.DataFrame) -> bool:
    """Return whether release 0.2.0 or 0.3.0 wrote the split `table`."""
    return split_v2.has_earlier_reader(table.get("reader", ()))


def _list_series_files(path: str) -> tuple[str, ...]:
    """List the files of all stacks of the DICOM series `path`, or nothing if `path` is another input."""
    try:
        series = resolve_series(path) if files.is_series_path(path) else None
    except OSError, ValueError:
        return ()
    return () if series is None else (*series.file_paths, *series.report.unselected_paths)


def _is_changed_by_reader_3(path: str, stored_digests: pd.Series) -> bool:
    """Return whether a change of the reader after release 0.3.0 explains why `path` lacks its `stored_digests`."""
    try:
        stack = read_image(path)
    except EndecError:
        return False
    if len(stack.slices) == 1 and (stored_digests == compute_digest(stack.slices[0])).all():
        return True  # The file is now scaled with its series.
    volume = decode_volume_data(path)
    has_gray_background = find_gray_background(volume.geometry.extract_slices(volume.values)) is not None
    has_8_bit_padding = volume.padding_mask is not None and volume.values.dtype == np.uint8
    return has_gray_background or has_8_bit_padding or stack.has_other_stacks


def _is_decoded_differently(path: str) -> bool:
    """Return whether the digests that a format 1 split stores for `path` may differ although the file is unchanged."""
    try:
        stack = read_image(path)
    except EndecError:
        return False
    volume = decode_volume_data(path)
    return split_v1.is_decoded_differently(
        volume.geometry.extract_slices(volume.values),
        stack.slices,
        image_format=stack.format,
        is_inverted=volume.is_inverted,
    )


def _build_sample_keys(paths: pd.Series, slices: pd.Series, has_moved: bool) -> pd.MultiIndex:
    """Build a unique key per sample, which omits the paths' common directory if the dataset `has_moved`."""
    if has_moved:
        paths = paths.str.slice(len(os.path.commonpath(list(paths))))
    keys = pd.DataFrame({"path": paths, "slice": slices})
    return pd.MultiIndex.from_frame(keys.assign(occurrence=keys.groupby(["path", "slice"]).cumcount()))


def _encode_paths(paths: pd.Series) -> pd.Series:
    """Escape the undecodable bytes in `paths`, as writing them to a CSV file does."""
    return paths.map(lambda path: path.encode(errors="backslashreplace").decode())


def _is_existing_input(path: str) -> bool:
    """Return whether `path` names an existing file, archive member or DICOM series."""
    try:
        get_file_signature(path)
    except OSError, EndecError:
        return False
    return True
