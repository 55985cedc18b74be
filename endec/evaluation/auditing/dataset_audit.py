"""The audit of a labeled dataset, based on the same grouping that training uses."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd

from endec.data.duplicates.duplicate_index import open_duplicate_index
from endec.data.duplicates.figshare_matching import get_figshare_patients, load_slice_records
from endec.data.duplicates.groups import get_grouping_messages, has_label_conflict, load_samples
from endec.data.duplicates.keypoints import INPUT_SIZE
from endec.data.exclusion import ExclusionReason, format_stored_reasons, select_included
from endec.data.overlap import count_overlap
from endec.data.samples import SampleSet, get_sample_names
from endec.data.sources.phantom import is_phantom_dataset
from endec.evaluation.auditing.audit_schema import (
    AuditSummary,
    ClassCounts,
    FigshareLabelMismatch,
    FigshareMatches,
    SplitLeakage,
)
from endec.evaluation.auditing.reference_dataset import CachedDataset, load_reference_dataset, match_reference_dataset
from endec.evaluation.auditing.shortcuts import score_shortcut_features
from endec.labels import NORMAL, SPLITS, TUMOR_TYPES

# These exclusions are routine, and do not indicate a defective file.
_BENIGN_REASONS = (ExclusionReason.BLANK, ExclusionReason.BACKGROUND_SLICE, ExclusionReason.TUMOR_BOUNDARY)


class PairType(StrEnum):
    """The relation between two similar images. The values are those of the column `kind` in pairs.csv."""

    LABEL_CONFLICT = "conflict"
    SPLIT_LEAKAGE = "leak"
    REFERENCE_MATCH = "against"
    EXACT_DUPLICATE = "exact"
    ALTERED_DUPLICATE = "copy"
    NEAR_DUPLICATE = "near"


@dataclass(frozen=True)
class AuditData:
    """The results of an audit, with the images that its report shows.

    Attributes:
        pairs: Tables of `a`, `b` and `score`. Both indices refer to `dataset`, except that for
            `PairType.REFERENCE_MATCH`, `b` refers to `reference`.
    """

    summary: AuditSummary
    dataset: CachedDataset
    pairs: dict[PairType, pd.DataFrame]
    reference: CachedDataset | None = None


def audit_dataset(sample_set: SampleSet, reference_root: str | None = None) -> AuditData:
    """Decode and group the samples, and find their issues and their overlap with the dataset at `reference_root`."""
    samples, image_cache = load_samples(sample_set.table, INPUT_SIZE, skip_unreadable=True)
    dataset = CachedDataset(samples, image_cache)
    pairs = _classify_pairs(samples, open_duplicate_index(samples, image_cache).pairs)
    summary = _summarize_dataset(dataset, [*sample_set.messages, *get_grouping_messages(samples)])
    if not reference_root:
        return AuditData(summary, dataset, pairs)

    reference = load_reference_dataset(reference_root)
    reference_matches, overlap = match_reference_dataset(select_included(samples), image_cache, reference)
    pairs[PairType.REFERENCE_MATCH] = reference_matches
    return AuditData(summary.model_copy(update={"reference_overlap": overlap}), dataset, pairs, reference)


def _has_equal_values(pairs: pd.DataFrame, values: pd.Series) -> np.ndarray:
    """Return for each pair whether its two samples have equal `values`."""
    codes, _ = pd.factorize(values)
    return codes[pairs.a] == codes[pairs.b]


def _classify_pairs(samples: pd.DataFrame, similar_pairs: pd.DataFrame) -> dict[PairType, pd.DataFrame]:
    """Select the pairs of each type among the included samples. A pair can have several types."""
    included_index = select_included(samples).index
    pairs = similar_pairs[similar_pairs.a.isin(included_index) & similar_pairs.b.isin(included_index)]
    pairs = pairs[_has_equal_values(pairs, samples.group)]  # Drops coincidental matches between different patients.
    is_duplicate = _has_equal_values(pairs, samples.duplicate_id)
    is_identical = _has_equal_values(pairs, samples.digest)
    has_same_label = _has_equal_values(pairs, samples.label)
    has_same_split = _has_equal_values(pairs, samples.split.replace("", "train"))
    return {
        PairType.LABEL_CONFLICT: pairs[is_duplicate & ~has_same_label],
        PairType.SPLIT_LEAKAGE: pairs[~has_same_split],
        PairType.EXACT_DUPLICATE: pairs[is_identical],
        PairType.ALTERED_DUPLICATE: pairs[is_duplicate & ~is_identical],
        PairType.NEAR_DUPLICATE: pairs[~is_duplicate],
    }


def _summarize_dataset(dataset: CachedDataset, messages: list[str]) -> AuditSummary:
    """Compute the contents of audit.json that do not depend on a reference dataset."""
    samples = dataset.samples
    included_samples = select_included(samples)
    return AuditSummary(
        image_count=len(samples),
        is_synthetic=is_phantom_dataset(samples.path),
        unique_image_count=included_samples.duplicate_id.nunique(),
        group_count=included_samples.group.nunique(),
        max_group_size=int(included_samples.group.value_counts().to_numpy().max(initial=0)),
        class_counts=_count_classes(included_samples),
        unusable_samples=_find_unusable_samples(samples),
        blank_image_count=int((samples.exclusion_reason == ExclusionReason.BLANK).sum()),
        known_patient_image_count=int(included_samples.patient.count()),
        patient_count=included_samples.patient.nunique(),
        figshare=_summarize_figshare_matches(included_samples),
        exact_duplicate_count=int(included_samples.digest.duplicated().sum()),
        duplicate_count=int(included_samples.duplicate_id.duplicated().sum()),
        label_conflicts=_find_label_conflicts(samples),
        leakage=_count_split_leakage(included_samples),
        shortcuts=score_shortcut_features(included_samples, dataset.image_cache.metadata),
        messages=messages,
    )


def _count_classes(included_samples: pd.DataFrame) -> dict[str, ClassCounts]:
    """Count the images, unique images and groups of each class."""
    return {
        str(label): ClassCounts(
            image_count=len(class_samples),
            unique_image_count=class_samples.duplicate_id.nunique(),
            group_count=class_samples.group.nunique(),
        )
        for label, class_samples in included_samples.groupby("label")
    }


def _find_unusable_samples(samples: pd.DataFrame) -> dict[str, str]:
    """Return the reason, by sample name, for each sample that is excluded because of a defect."""
    unusable_samples = samples[~samples.exclusion_reason.isin(["", *_BENIGN_REASONS])]
    return dict(zip(get_sample_names(unusable_samples), format_stored_reasons(unusable_samples), strict=True))


def _find_label_conflicts(samples: pd.DataFrame) -> list[dict[str, str]]:
    """Return the labels by sample name for each set of duplicates that has more than one label."""
    conflicting_samples = select_included(samples[has_label_conflict(samples)])
    return [
        dict(zip(get_sample_names(duplicates), duplicates.label, strict=True))
        for _, duplicates in conflicting_samples.groupby("duplicate_id")
    ]


def iter_held_out_splits(included_samples: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
    """Yield the name and samples of each predefined held-out split, and the samples of earlier splits or of none."""
    for split_index, split in enumerate(SPLITS[1:], 1):
        held_out_samples = included_samples[included_samples.split == split]
        if not held_out_samples.empty:
            yield split, held_out_samples, included_samples[included_samples.split.isin(["", *SPLITS[:split_index]])]


def _count_split_leakage(included_samples: pd.DataFrame) -> dict[str, SplitLeakage]:
    """Count the overlap of each predefined held-out split with the splits before it and the unassigned samples."""
    leakage = {}
    for split, held_out_samples, earlier_samples in iter_held_out_splits(included_samples):
        overlap = count_overlap(held_out_samples, earlier_samples)
        leakage[split] = SplitLeakage(
            image_count=len(held_out_samples),
            unique_image_count=held_out_samples.duplicate_id.nunique(),
            known_patient_image_count=int(held_out_samples.patient.count()),
            duplicate_count=overlap["copies"],
            related_count=overlap["related"],
            shared_patient_count=overlap["patients"],
        )
    return leakage


def _summarize_figshare_matches(included_samples: pd.DataFrame) -> FigshareMatches:
    """Count the slices of Cheng's Figshare dataset, and find those whose label contradicts the original."""
    figshare_samples = included_samples[included_samples.figshare_slice.notna()]
    figshare_samples = figshare_samples.assign(
        figshare_label=figshare_samples.figshare_slice.map(load_slice_records().label)
    )
    # A label with another meaning, such as a grade, cannot contradict a tumor type.
    is_comparable = figshare_samples.label.isin([*TUMOR_TYPES, NORMAL])
    mismatches = figshare_samples[is_comparable & (figshare_samples.label != figshare_samples.figshare_label)]
    records = mismatches[list(FigshareLabelMismatch.model_fields)].to_dict("records")
    return FigshareMatches(
        image_count=len(figshare_samples),
        slice_count=figshare_samples.figshare_slice.nunique(),
        patient_count=get_figshare_patients(figshare_samples.figshare_slice).nunique(),
        label_mismatches={
            name: FigshareLabelMismatch.model_validate(record)
            for name, record in zip(get_sample_names(mismatches), records, strict=True)
        },
    )
