"""Unification of the spellings of the patient IDs in a samples table."""

from collections.abc import Sequence

import pandas as pd

from endec.data.samples import SampleSet
from endec.io.patient_keys import COLLECTION_ID_PATTERN, GENERATED_ID_PREFIX, normalize_patient_id
from endec.runtime.text import format_count

_MAX_EXAMPLE_COUNT = 5


def is_collection_id(patient_id: str) -> bool:
    """Return whether `patient_id` contains the ID of a public collection, which is the same person everywhere."""
    return bool(COLLECTION_ID_PATTERN.search(patient_id.casefold()))


def _get_unqualified_ids(samples: pd.DataFrame) -> pd.Series:
    """Return `source_patient` without the class that qualifies it, as in `glioma/01`, whose `source_group` is `01`."""
    ids = [
        group if group and patient.endswith(f"/{group}") else patient
        for patient, group in zip(samples.source_patient, samples.source_group, strict=True)
    ]
    return pd.Series(ids, samples.index, dtype="str")


def unify_patient_ids(sample_set: SampleSet) -> SampleSet:
    """Give each patient and each group one spelling, and fill the `patient_key` of the samples that have a patient."""
    samples = sample_set.table
    ids = _get_unqualified_ids(samples)
    keys = _normalize_ids(ids)
    qualifiers = pd.Series(map(str.removesuffix, samples.source_patient, ids, strict=True), samples.index)
    qualifiers = qualifiers.mask(ids.map(is_collection_id), "")
    is_named = (ids != "") & ~ids.str.startswith(GENERATED_ID_PREFIX)
    samples = samples.assign(
        source_patient=qualifiers + ids.groupby(keys).transform("first"),
        source_group=samples.source_group.groupby(_normalize_ids(samples.source_group)).transform("first"),
        patient_key=keys.where(is_named, samples.patient_key),
    )

    spellings = ids[ids != ""].drop_duplicates()
    similar_ids = spellings[keys[spellings.index].duplicated(keep=False)].groupby(keys).agg(" = ".join)
    if similar_ids.empty:
        return sample_set.with_table(samples)
    return sample_set.with_table(samples).with_messages(
        "IDs that differ only in case, separators, leading zeros or a prefix are kept in one split. This applies to "
        f"{format_count(len(similar_ids), 'patient')}, such as {', '.join(similar_ids.head(_MAX_EXAMPLE_COUNT))}."
    )


def format_shared_id_message(datasets: Sequence[SampleSet]) -> str:
    """Describe the patient IDs that occur in several of `datasets`, or return "" if there are none."""
    samples = pd.concat([dataset.table.drop_duplicates("patient_key") for dataset in datasets], ignore_index=True)
    named_samples = samples[samples.patient_key != ""]
    is_shared = named_samples.duplicated("patient_key", keep=False)
    shared_ids = _get_unqualified_ids(named_samples[is_shared].drop_duplicates("patient_key"))
    shared_ids = shared_ids.where(shared_ids != "", named_samples.patient_key)
    if shared_ids.empty:
        return ""
    return (
        "Images with one patient ID are kept in one split, even if they are in different datasets. This applies to "
        f"{format_count(len(shared_ids), 'ID')}, such as {', '.join(shared_ids.head(_MAX_EXAMPLE_COUNT))}."
    )


def _normalize_ids(ids: pd.Series) -> pd.Series:
    """Apply `normalize_patient_id` once to each unique value of `ids`."""
    return ids.map({patient_id: normalize_patient_id(patient_id) for patient_id in ids.unique()}).astype("str")
