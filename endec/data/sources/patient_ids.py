"""Inference of patient and volume IDs from file names."""

import os
import re

import pandas as pd

from endec.data.samples import SampleSet
from endec.data.sources.file_names import get_stem
from endec.data.sources.patient_spellings import unify_patient_ids
from endec.errors import InvalidValueError
from endec.io.patient_keys import COLLECTION_ID_PATTERN, PATIENT_WORD_PATTERN, normalize_patient_id
from endec.labels import NORMAL
from endec.runtime.text import format_count

_PATIENT_ID_PATTERN = re.compile(rf"(?<![a-z])((?:{PATIENT_WORD_PATTERN})[-_ ]?(?:id)?[-_ ]?\d+|^sub-[a-z0-9]+(?=_))")
_VOLUME_ID_PATTERN = re.compile(r"^(.*\d[a-z]*)[-_. ]+(?:slice|slc|frame)[-_ ]?\d+")
_ROBOFLOW_SUFFIX_PATTERN = re.compile(r"_[a-z]+\.rf\.[0-9a-f]+$")


def is_patient_name(name: str) -> bool:
    """Return whether the file or directory name `name` starts with a patient ID."""
    folded_name = name.casefold()
    return bool(COLLECTION_ID_PATTERN.match(folded_name) or _PATIENT_ID_PATTERN.match(folded_name))


def infer_patient_ids(sample_set: SampleSet, root: str, pattern: str = "auto") -> SampleSet:
    """Fill missing patient IDs by the regular expression `pattern`, by naming conventions (`auto`) or not (`none`)."""
    if pattern == "auto":
        sample_set = _apply_naming_conventions(sample_set)
    elif pattern != "none":
        sample_set = _apply_custom_pattern(sample_set, root, pattern)
    return unify_patient_ids(sample_set)


def _apply_custom_pattern(sample_set: SampleSet, root: str, pattern: str) -> SampleSet:
    """Fill missing patient IDs with the first group of `pattern`, or its entire match, in the paths below `root`."""
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise InvalidValueError(f"The patient pattern {pattern} is not a regular expression: {error}.") from error
    samples = sample_set.table
    relative_paths = [path.removeprefix(root + os.sep).replace(os.sep, "/") for path in samples.path]
    group_index = 1 if expression.groups else 0
    matches = map(expression.search, relative_paths)
    ids = pd.Series([(match[group_index] or "") if match else "" for match in matches], index=samples.index)
    matched_ids = ids[ids != ""]
    if matched_ids.empty:
        raise InvalidValueError(
            f"The patient pattern {pattern} matches none of the paths in {root}, such as {relative_paths[0]}."
        )
    samples = samples.assign(source_patient=samples.source_patient.mask(samples.source_patient == "", ids))
    return sample_set.with_table(samples).with_messages(
        f"The patient pattern matched {format_count(matched_ids.nunique(), 'patient')} in the paths of "
        f"{len(matched_ids):,} of {format_count(len(ids), 'image')}."
    )


def _apply_naming_conventions(sample_set: SampleSet) -> SampleSet:
    """Fill the group and patient of included samples that have neither, from the first ID pattern that matches."""
    samples = sample_set.table.copy()
    stems = samples.path.map(_normalize_stem).astype("str")
    # This ID links a sample even to a dataset that does not have the manifest or the directories of this one.
    collection_ids = stems.str.extract(COLLECTION_ID_PATTERN, expand=False).fillna("")
    samples["collection_key"] = collection_ids.map(normalize_patient_id)

    stems = stems[(samples.source_patient == "") & (samples.exclusion_reason == "")]
    messages = []
    for expression in (COLLECTION_ID_PATTERN, _PATIENT_ID_PATTERN, _VOLUME_ID_PATTERN):
        spellings = stems.str.extract(expression, expand=False).dropna()
        ids = spellings.map(normalize_patient_id)
        if ids.empty:
            continue
        # case1.png, case2.png and so on are only numbered files: a generic ID must occur in two different stems.
        is_numbering = expression is not COLLECTION_ID_PATTERN and stems[ids.index].groupby(ids).nunique().max() < 2
        if expression is _PATIENT_ID_PATTERN:
            # case1_followup.png may still have its counterpart in another dataset.
            key_ids = ids[spellings != stems[ids.index]] if is_numbering else ids
            samples.loc[key_ids.index, "patient_key"] = key_ids
        ids = ids[samples.source_group[ids.index] == ""]
        if is_numbering or ids.empty:
            continue
        stems = stems.drop(ids.index)
        spellings = spellings[ids.index]
        samples.loc[ids.index, "source_group"] = spellings
        unit = "volume" if expression is _VOLUME_ID_PATTERN else "patient"
        if unit == "patient":
            samples.loc[ids.index, "source_patient"] = _qualify_reused_ids(spellings, ids, samples.label[ids.index])
        messages.append(
            f"File names identify {format_count(ids.nunique(), unit)} in "
            f"{format_count(samples.path[ids.index].nunique(), 'file')}. Each {unit} is kept in one split. If the "
            "names have another meaning, set data.patient_pattern=none (--patient-pattern none)."
        )
    return sample_set.with_table(samples).with_messages(*messages)


def _normalize_stem(path: str) -> str:
    """Return the case-folded stem of `path` without the hash that Roboflow appends."""
    return _ROBOFLOW_SUFFIX_PATTERN.sub("", get_stem(path).casefold())


def _qualify_reused_ids(spellings: pd.Series, ids: pd.Series, labels: pd.Series) -> pd.Series:
    """Prefix the `spellings` of `ids` with `labels` if the numbering restarts in each tumor class."""
    restarts_in_each_class = labels[labels != NORMAL].groupby(ids).nunique().max() > 1
    return labels + "/" + spellings if restarts_in_each_class else spellings
