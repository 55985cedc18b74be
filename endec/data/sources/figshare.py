"""Cheng's Figshare dataset, in which each MATLAB file holds a slice with its label, mask and patient ID."""

import os
import re

from endec.data.cache_keys import compute_cache_key
from endec.data.samples import SampleSet, build_sample_table
from endec.data.sources.file_names import infer_split_from_path
from endec.errors import InvalidValueError
from endec.io.decoders.matlab import read_figshare_record
from endec.io.discovery import DiscoveryResult
from endec.io.files import get_file_size
from endec.io.patient_keys import GENERATED_ID_PREFIX
from endec.io.read_errors import wrap_read_errors
from endec.runtime.disk_cache import get_or_compute_json
from endec.runtime.progress import track
from endec.runtime.text import format_count

_STUDY_SUFFIX_PATTERN = re.compile(r"(?<=\d)[a-z]$")  # MR040240B is a later study of the patient MR040240
_UNKNOWN_PATIENT_NUMBER = 0


def is_figshare_dataset(paths: list[str]) -> bool:
    """Return whether all `paths` are MATLAB files and the first one holds a Figshare record."""
    if not paths or not all(map(_is_matlab_file, paths)):
        return False
    with wrap_read_errors(paths[0]):
        label, _ = read_figshare_record(paths[0])
    return bool(label)


def read_figshare(root: str, discovery: DiscoveryResult) -> SampleSet:
    """Read the downloaded archive, its four inner zip files, or the extracted files."""
    paths = _list_unique_matlab_files(discovery)
    if not paths:
        raise InvalidValueError(
            f"{root} contains no .mat files of the Figshare dataset. For other images, set data=folder."
        )
    records = get_or_compute_json(f"records-{compute_cache_key(paths, paths)}", lambda: _read_records(paths))
    samples = build_sample_table(
        {
            "path": path,
            "mask": path,
            "label": label,
            "source_patient": ""
            if patient_number == _UNKNOWN_PATIENT_NUMBER
            else f"{GENERATED_ID_PREFIX}{patient_number}",
            "split": infer_split_from_path(path, root),
        }
        for path, (label, patient_number) in zip(paths, records, strict=True)
    )
    messages = [discovery.format_skipped_summary()]
    skipped_count = len(discovery.inputs) - len(paths)
    if skipped_count:
        messages.append(f"Skipped: {format_count(skipped_count, 'file')} with a duplicate slice or no Figshare slice.")
    return SampleSet(samples).with_messages(*messages)


def _is_matlab_file(path: str) -> bool:
    """Return whether `path` has the extension `.mat`."""
    return path.lower().endswith(".mat")


def _list_unique_matlab_files(discovery: DiscoveryResult) -> list[str]:
    """List the MATLAB files in numeric order, keeping the first of those with the same name and size."""
    path_by_sort_key: dict[tuple[int, str, int], str] = {}
    for source in discovery.inputs:
        if source.error_message:
            raise InvalidValueError(f"{source.path}: {source.error_message}.")
        if _is_matlab_file(source.path):
            file_name = os.path.basename(source.path)
            path_by_sort_key.setdefault((len(file_name), file_name, get_file_size(source.path)), source.path)
    # The numeric order makes the split independent of how the files are archived.
    return [path_by_sort_key[sort_key] for sort_key in sorted(path_by_sort_key)]


def _read_records(paths: list[str]) -> list[tuple[str, int]]:
    """Read the label and patient of each file. Patients are numbered, so that the cache stores no patient ID."""
    number_by_patient = {"": _UNKNOWN_PATIENT_NUMBER}
    records = []
    for path in track(paths, "Reading labels", len(paths)):
        with wrap_read_errors(path):
            label, study_id = read_figshare_record(path)
            if not label:
                raise ValueError("the file has no `cjdata` with a PID and a label of 1, 2 or 3")
        patient_id = _STUDY_SUFFIX_PATTERN.sub("", study_id.strip().casefold())
        records.append((label, number_by_patient.setdefault(patient_id, len(number_by_patient))))
    return records
