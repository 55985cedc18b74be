"""Grouping samples: which are duplicates, which belong to one patient, and which must be in the same split."""

import numpy as np
import pandas as pd

from endec.data.duplicates.connected_components import find_connected_components
from endec.data.duplicates.copy_names import get_crystal_clean_keys, get_roboflow_keys, is_crystal_clean_copy
from endec.data.duplicates.duplicate_index import DuplicateIndex, open_duplicate_index
from endec.data.duplicates.figshare_matching import get_figshare_patients
from endec.data.duplicates.matching import DUPLICATE_THRESHOLD, NEAR_DUPLICATE_THRESHOLD
from endec.data.duplicates.patient_hashes import hash_patient_keys, read_header_hashes
from endec.data.exclusion import ExclusionReason, exclude_samples, select_included
from endec.data.image_cache import ImageCache, open_image_cache
from endec.data.samples import get_sample_names
from endec.errors import InvalidValueError, format_item_list
from endec.io.patient_keys import GENERATED_ID_PREFIX

# Thin adjacent slices of one scan exceed DUPLICATE_THRESHOLD, and their labels may legitimately differ.
_WITHIN_SCAN_DUPLICATE_THRESHOLD = 0.97
# A PatientID on more than this fraction of the files, and on this many studies, was probably set by an anonymizer.
_SHARED_ID_FILE_FRACTION = 0.5
_MIN_SHARED_ID_STUDY_COUNT = 5


def load_samples(
    samples: pd.DataFrame, image_size: int, *, skip_unreadable: bool = False
) -> tuple[pd.DataFrame, ImageCache]:
    """Decode and group `samples`. From here on, a sample's index is its row index in the image cache.

    Raises:
        InvalidValueError: If a sample is unreadable and `skip_unreadable` is false.
    """
    image_cache = open_image_cache(samples, image_size)
    samples = _exclude_unreadable_samples(samples, image_cache.metadata.error)
    if not skip_unreadable:
        _check_readable(samples)
    samples = exclude_samples(samples, image_cache.metadata.blank, ExclusionReason.BLANK)
    duplicate_index = open_duplicate_index(samples, image_cache)
    return add_groups(samples, image_cache.metadata, duplicate_index), image_cache


def add_groups(samples: pd.DataFrame, metadata: pd.DataFrame, duplicate_index: DuplicateIndex) -> pd.DataFrame:
    """Add the grouping columns that `endec.data.samples` describes. `metadata` is that of the image cache."""
    sample_count = len(samples)
    pairs = duplicate_index.pairs[["a", "b"]].to_numpy()
    scores = duplicate_index.pairs.score.to_numpy()

    # The identifiers that the user or the file headers declare.
    source_patients = samples.source_patient.replace("", None)
    source_groups = samples.source_group.replace("", None)
    header_patients = _drop_ambiguous_ids(metadata.patient, source_patients)
    declared_patients = _merge_identifiers(source_patients, header_patients)
    studies = _drop_ambiguous_ids(metadata.study, declared_patients)
    series = _drop_ambiguous_ids(metadata.series, declared_patients)
    declared_groups = _merge_identifiers(declared_patients, source_groups, studies, series, metadata.volume)

    is_within_scan = _have_equal_ids(declared_groups, pairs, default=False)
    is_duplicate_pair = scores >= np.where(is_within_scan, _WITHIN_SCAN_DUPLICATE_THRESHOLD, DUPLICATE_THRESHOLD)
    included_digests = metadata.digest.where(samples.exclusion_reason == "")
    duplicate_ids = find_connected_components(sample_count, included_digests, pairs=pairs[is_duplicate_pair])
    crystal_clean_keys = get_crystal_clean_keys(samples, duplicate_ids)
    duplicate_ids = find_connected_components(sample_count, duplicate_ids, crystal_clean_keys)

    # A duplicate that is too altered to match a Figshare slice inherits the match of its original.
    figshare_slices = duplicate_index.figshare_slices
    figshare_slices = figshare_slices.fillna(figshare_slices.groupby(duplicate_ids).transform("first"))
    patients = _merge_identifiers(declared_patients, get_figshare_patients(figshare_slices))
    known_groups = _merge_identifiers(declared_groups, patients)

    # A weak similarity indicates adjacent slices, so it cannot link two patients or scans that are known to differ.
    is_related_pair = (scores >= NEAR_DUPLICATE_THRESHOLD) | _have_equal_ids(known_groups, pairs, default=True)
    roboflow_keys = get_roboflow_keys(samples, duplicate_ids, patients)
    linked_pairs = np.concatenate([pairs[is_related_pair], _find_equal_id_pairs(samples, header_patients)])
    groups = find_connected_components(sample_count, duplicate_ids, known_groups, roboflow_keys, pairs=linked_pairs)
    return samples.assign(
        duplicate_id=duplicate_ids,
        group=groups,
        patient=_format_patient_ids(patients),
        figshare_slice=figshare_slices,
        has_shared_id=_has_shared_id(header_patients, studies),
        is_augmented_copy=is_crystal_clean_copy(samples),
        digest=metadata.digest,
    )


def has_label_conflict(samples: pd.DataFrame) -> pd.Series:
    """Return whether the included duplicates of each sample have more than one label."""
    label_counts = select_included(samples).groupby("duplicate_id").label.nunique()
    return samples.duplicate_id.isin(label_counts.index[label_counts > 1])


def get_grouping_messages(samples: pd.DataFrame) -> list[str]:
    """Return the messages that tell the user about questionable identifiers behind the groups."""
    if "has_shared_id" not in samples or not samples.has_shared_id.any():
        return []
    return [
        f"{samples.has_shared_id.sum():,} DICOM images have the same PatientID, so they count as one patient. If an "
        "anonymizer assigned that ID to several people, list the images in a manifest with a `patient` column, which "
        "overrides it."
    ]


def _exclude_unreadable_samples(samples: pd.DataFrame, decode_errors: pd.Series) -> pd.DataFrame:
    """Exclude the included samples that have an entry in `decode_errors`, and record it as their error message."""
    has_failed = (decode_errors != "") & (samples.exclusion_reason == "")
    samples = samples.assign(error_message=samples.error_message.mask(has_failed, decode_errors))
    return exclude_samples(samples, has_failed, ExclusionReason.UNREADABLE)


def _check_readable(samples: pd.DataFrame) -> None:
    """Raise `EndecError` with the cause of every unreadable sample, including those that the source has detected."""
    unreadable_samples = samples[samples.exclusion_reason == ExclusionReason.UNREADABLE]
    if unreadable_samples.empty:
        return
    errors = zip(get_sample_names(unreadable_samples), unreadable_samples.error_message, strict=True)
    error_list = format_item_list(f"{name}: {error_message}" for name, error_message in errors)
    raise InvalidValueError(
        f"{len(unreadable_samples):,} of {len(samples):,} images cannot be used:{error_list}\n"
        "Fix or remove these files, or set data.skip_unreadable=true (--skip-unreadable for evaluate)."
    )


def _find_equal_id_pairs(samples: pd.DataFrame, header_patients: pd.Series) -> np.ndarray:
    """Return (P, 2) pairs that connect the samples with one patient ID, in any dataset and from any source."""
    hashes = hash_patient_keys(samples)
    # Reading headers is slow, and needless if all IDs are in headers, or if the user has named every patient.
    has_only_header_id = header_patients.notna() & (samples.source_patient == "")
    if not hashes.empty and has_only_header_id.any():
        hashes = pd.concat([hashes, read_header_hashes(samples, header_patients)])
    row_indices = pd.Series(hashes.index, dtype=np.int64)
    return np.column_stack([row_indices, row_indices.groupby(hashes.to_numpy()).transform("first")])


def _merge_identifiers(*identifiers: pd.Series) -> pd.Series:
    """Number the sets of rows that equal `identifiers` connect. A row that has none of them gets a missing value."""
    components = find_connected_components(len(identifiers[0]), *identifiers).astype("Int64")
    has_identifier = pd.concat(identifiers, axis=1).notna().any(axis=1)
    return components.where(has_identifier)


def _drop_ambiguous_ids(header_ids: pd.Series, patients: pd.Series) -> pd.Series:
    """Drop the `header_ids` that span several known `patients`, since an anonymizer may give many people one ID."""
    is_ambiguous = patients.groupby(header_ids).transform("nunique").fillna(0) > 1
    return header_ids.mask(is_ambiguous & patients.notna())


def _have_equal_ids(identifiers: pd.Series, pairs: np.ndarray, *, default: bool) -> np.ndarray:
    """Return whether both rows of each of the (P, 2) `pairs` have one identifier, or `default` if either has none."""
    is_equal = identifiers.array[pairs[:, 0]] == identifiers.array[pairs[:, 1]]
    return is_equal.to_numpy(bool, na_value=default)


def _format_patient_ids(patients: pd.Series) -> pd.Series:
    """Name the patients `endec-1`, `endec-2` and so on. A plain number could be mistaken for one of the user's IDs."""
    name_by_patient = {
        patient: f"{GENERATED_ID_PREFIX}{number}" for number, patient in enumerate(patients.dropna().unique(), 1)
    }
    return patients.map(name_by_patient).astype("string")


def _has_shared_id(header_patients: pd.Series, studies: pd.Series) -> pd.Series:
    """Return whether each file's DICOM PatientID is on all files, or on most of them and on many studies."""
    file_fractions = header_patients.groupby(header_patients).transform("size") / len(header_patients)
    has_many_studies = studies.groupby(header_patients).transform("nunique") >= _MIN_SHARED_ID_STUDY_COUNT
    is_shared = (file_fractions > _SHARED_ID_FILE_FRACTION) & (has_many_studies | (file_fractions == 1))
    return is_shared.fillna(False).astype(bool)
