"""The samples of the DICOM series in class directories: one volume, or individually selected slices."""

import pandas as pd

from endec.data.samples import SampleSet
from endec.errors import InvalidValueError
from endec.io.discovery import DiscoveryResult, InputSource
from endec.labels import NORMAL
from endec.runtime.text import format_count


def _is_volume(series: InputSource, file_samples: pd.DataFrame) -> bool:
    """Return whether `file_samples`, the rows of the files of `series`, are one scan and not selected slices."""
    if not series.report.is_deep or len(file_samples) < len(series.file_paths):
        return False
    has_equal_fields = len(file_samples.drop(columns="path").drop_duplicates()) == 1  # Per-file masks differ.
    if not has_equal_fields or file_samples.exclusion_reason.iloc[0]:
        return False
    return series.is_in_one_directory or file_samples.label.iloc[0] != NORMAL


def merge_series_samples(sample_set: SampleSet, discovery: DiscoveryResult) -> SampleSet:
    """Replace the rows of the files of each DICOM series by one row for its volume, unless they are selected slices.

    Raises:
        InvalidValueError: If the files of a volume are in several directories.
    """
    series_inputs = [source for source in discovery.inputs if source.is_series]
    if not series_inputs:
        return sample_set
    samples = sample_set.table
    index_by_path = dict(zip(samples.path, samples.index, strict=True))
    paths = samples.path.copy()
    merged_indices = []
    selected_count = 0
    for series in series_inputs:
        row_indices = [index_by_path[path] for path in series.file_paths if path in index_by_path]
        file_samples = samples.loc[row_indices]
        is_volume = series.path in index_by_path or _is_volume(series, file_samples)
        if not is_volume:
            selected_count += int((~file_samples.label.isin(["", NORMAL]) & (file_samples["mask"] == "")).sum())
        elif not series.is_in_one_directory:
            raise InvalidValueError(
                f"The files of the DICOM series {series.path} are in several directories. Move them into one."
            )
        elif row_indices:
            paths[row_indices[0]] = series.path
            merged_indices += row_indices[1:]

    sample_set = sample_set.with_table(samples.assign(path=paths).drop(index=merged_indices).reset_index(drop=True))
    if not selected_count:
        return sample_set
    return sample_set.with_messages(
        f"Labeled by directory: {format_count(selected_count, 'selected slice')} of DICOM series. If some of them "
        "show no tumor, remove those, or add a mask next to each series."
    )
