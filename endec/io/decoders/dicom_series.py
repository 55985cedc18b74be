"""Grouping of DICOM files into series, each with one stack of slices."""

import os
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from endec.io import files
from endec.io.decoders.dicom_headers import DICOM_EXTENSIONS, DicomFileInfo
from endec.io.decoders.dicom_planes import compute_offsets, fit_frame_grid
from endec.io.decoders.dicom_selection import select_stack
from endec.io.skip_reasons import SkipReason
from endec.runtime.text import format_count

# A single image in another orientation than a stack of at least this many files is the stack's planning reference.
_MIN_STACK_SIZE_FOR_REFERENCE = 8
_MIN_INFERRED_SERIES_SIZE = 3
_MIN_DEEP_FRACTION = 1 / 3  # of the field of view: about 8 cm, which few tumors exceed
_MAX_LINE_DEVIATION_MM = 1.0
_NUMBER_PATTERN = re.compile(r"\d+(\.\d+)*")


@dataclass(frozen=True)
class SeriesReport:
    """The result of selecting the files of a series by their headers.

    Attributes:
        messages: The descriptions of the selected stack and of the files that it lacks.
        is_incomplete: Whether the selected stack lacks files.
        is_deep: Whether it covers enough of the head along its normal to be a scan, and not selected slices.
        is_inferred: Whether its files were grouped by their geometry, as they have no common series UID.
        unselected_paths: The files of the other stacks of the series.
    """

    messages: tuple[str, ...] = ()
    is_incomplete: bool = False
    is_deep: bool = False
    is_inferred: bool = False
    unselected_paths: tuple[str, ...] = ()

    def with_defect(self, message: str) -> SeriesReport:
        """Return a copy that is incomplete for the reason `message`."""
        return replace(self, messages=(*self.messages, message), is_incomplete=True)


@dataclass(frozen=True)
class DicomFileGroup:
    """The files of one input if `skip_reason` is None, otherwise files to skip."""

    skip_reason: SkipReason | None
    dicom_files: list[DicomFileInfo]
    report: SeriesReport = SeriesReport()

    @property
    def paths(self) -> tuple[str, ...]:
        """The paths of the files."""
        return tuple(dicom_file.path for dicom_file in self.dicom_files)


def _split_by_orientation(series_files: list[DicomFileInfo]) -> list[list[DicomFileInfo]]:
    """Split the files of one series into stacks of equal orientation."""
    stacks: list[list[DicomFileInfo]] = []
    for dicom_file in series_files:
        for stack in stacks:
            if stack[0].plane.has_same_orientation(dicom_file.plane):
                stack.append(dicom_file)
                break
        else:
            stacks.append([dicom_file])
    return stacks


def _split_copies_by_directory(stack: list[DicomFileInfo]) -> list[list[DicomFileInfo]]:
    """Split `stack` by directory unless all of its positions are distinct.

    Scanners spread a long series over several directories, but repeated positions mean that each has its own copy.
    """
    files_by_directory = defaultdict(list)
    for dicom_file in stack:
        files_by_directory[os.path.dirname(dicom_file.path)].append(dicom_file)
    if len(files_by_directory) == 1:
        return [stack]
    selection = select_stack([dicom_file.plane for dicom_file in stack])
    if selection is not None and len(selection.indices) == len(stack):
        return [stack]
    return list(files_by_directory.values())


def _is_deep(stack: list[DicomFileInfo]) -> bool:
    """Return whether the slices of `stack`, which is sorted by position, are together as thick as a scan."""
    if len(stack) < _MIN_INFERRED_SERIES_SIZE:
        return False
    distances = np.diff(compute_offsets([dicom_file.plane for dicom_file in stack]))
    slice_distance = statistics.median_low(distances)
    return bool(len(stack) * slice_distance >= _MIN_DEEP_FRACTION * stack[0].field_of_view)


def _separate_repeated_slices(stack: list[DicomFileInfo]) -> Iterator[DicomFileGroup]:
    """Yield one input with the selected file at each position of `stack`, and then the remaining files as skipped."""
    selection = select_stack([dicom_file.plane for dicom_file in stack])
    if selection is None:
        yield DicomFileGroup(None, stack)
        return
    selected_indices = set(selection.indices)
    selected_files = [dicom_file for index, dicom_file in enumerate(stack) if index in selected_indices]
    repeated_files = [dicom_file for index, dicom_file in enumerate(stack) if index not in selected_indices]
    repeated_group = DicomFileGroup(SkipReason.DICOM_REPEATED_SLICE, repeated_files)
    report = SeriesReport(
        messages=selection.messages,
        is_incomplete=selection.missing_count > 0,
        is_deep=_is_deep([stack[index] for index in selection.indices]),
        is_inferred=len({dicom_file.series_key or dicom_file.path for dicom_file in stack}) > 1,
        unselected_paths=repeated_group.paths,
    )
    yield DicomFileGroup(None, selected_files, report)
    if repeated_files:
        yield repeated_group


def _split_series(series_files: list[DicomFileInfo]) -> Iterator[DicomFileGroup]:
    """Split the files that share a series key into volumes, reference images and repeated slices."""
    stacks = _split_by_orientation(series_files)
    max_stack_size = max(len(stack) for stack in stacks)
    for stack in stacks:
        if len(stack) == 1 and max_stack_size >= _MIN_STACK_SIZE_FOR_REFERENCE:
            yield DicomFileGroup(SkipReason.DICOM_SCOUT, stack)
            continue
        for stack_copy in _split_copies_by_directory(stack):
            yield from _separate_repeated_slices(stack_copy)


def _is_geometric_stack(stack: list[DicomFileInfo]) -> bool:
    """Return whether the positions of the parallel files in `stack` lie on one line, at multiples of one distance."""
    selection = select_stack([dicom_file.plane for dicom_file in stack])
    if selection is None or selection.is_ambiguous or len(selection.indices) < _MIN_INFERRED_SERIES_SIZE:
        return False
    planes = [stack[index].plane for index in selection.indices]
    positions = np.array([plane.position for plane in planes])
    displacements = positions - positions[0]
    direction = displacements[-1] / np.linalg.norm(displacements[-1])
    if np.linalg.norm(np.cross(displacements, direction), axis=1).max() > _MAX_LINE_DEVIATION_MM:
        return False
    frame_grid = fit_frame_grid(planes)
    return frame_grid is None or frame_grid.is_on_grid


def _infer_series(single_files: list[DicomFileInfo]) -> Iterator[DicomFileGroup]:
    """Group files whose series UID is missing or unique, as some anonymizers write it, by their geometry."""
    files_by_protocol = defaultdict(list)
    for dicom_file in single_files:
        files_by_protocol[dicom_file.protocol_key].append(dicom_file)
    for protocol_key, protocol_files in files_by_protocol.items():
        for stack in _split_by_orientation(protocol_files):
            if protocol_key and _is_geometric_stack(stack):
                yield from _separate_repeated_slices(stack)
            else:
                yield from (DicomFileGroup(None, [dicom_file]) for dicom_file in stack)


def _get_name_pattern(path: str) -> str:
    """Return the file name of `path` without its numbers, which is equal for the files of one export."""
    return _NUMBER_PATTERN.sub("0", os.path.basename(path))


def _report_unidentified_files(group: DicomFileGroup, paths_by_directory: Mapping[str, list[str]]) -> DicomFileGroup:
    """Mark a series as incomplete if its directories contain files without a valid header that may belong to it."""
    if group.skip_reason is not None or len(group.dicom_files) == 1:
        return group
    name_patterns = set(map(_get_name_pattern, group.paths))
    corrupt_count = sum(
        _get_name_pattern(path) in name_patterns or files.get_extension(path) in DICOM_EXTENSIONS
        for directory in set(map(os.path.dirname, group.paths))
        for path in paths_by_directory.get(directory, [])
    )
    if not corrupt_count:
        return group
    corrupt_files = format_count(corrupt_count, "file")
    message = f"the series may be incomplete: its directory contains {corrupt_files} without a valid DICOM header"
    return replace(group, report=group.report.with_defect(message))


def group_dicom_files(
    dicom_files: Iterable[DicomFileInfo], other_paths: Iterable[str] = (), *, group_series: bool
) -> Iterator[DicomFileGroup]:
    """Partition `dicom_files` into inputs and skipped files; without `group_series`, each image is its own input.

    `other_paths` are the files that were not identified as DICOM, some of which may be corrupt files of a series.
    """
    dicom_files = list(dicom_files)
    studies_with_positions = {
        dicom_file.study_uid for dicom_file in dicom_files if dicom_file.study_uid and dicom_file.plane.position
    }
    files_by_series = defaultdict(list)
    for dicom_file in dicom_files:
        if dicom_file.is_secondary_capture and dicom_file.study_uid in studies_with_positions:
            yield DicomFileGroup(SkipReason.DICOM_SCREENSHOT, [dicom_file])
        elif dicom_file.skip_reason is None and group_series:
            files_by_series[dicom_file.series_key or (dicom_file.path,)].append(dicom_file)
        else:
            yield DicomFileGroup(dicom_file.skip_reason, [dicom_file])
    if not files_by_series:
        return

    groups = list(_infer_series([members[0] for members in files_by_series.values() if len(members) == 1]))
    for series_files in files_by_series.values():
        if len(series_files) > 1:
            groups += _split_series(series_files)
    unidentified_paths = defaultdict(list)
    for path in [*other_paths, *(dicom_file.path for dicom_file in dicom_files if dicom_file.is_truncated)]:
        unidentified_paths[os.path.dirname(path)].append(path)
    yield from (_report_unidentified_files(group, unidentified_paths) for group in groups)
