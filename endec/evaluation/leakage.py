"""Overlap between test and training data: its counts, and a description of what was and was not compared."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from endec.data.duplicates.groups import get_grouping_messages
from endec.data.duplicates.training_fingerprints import TrainingFingerprints
from endec.data.exclusion import ExclusionReason, count_exclusions, select_included
from endec.data.overlap import find_overlap
from endec.data.prepared_data import PreparedData
from endec.evaluation.aggregate import compute_optional_accuracy
from endec.evaluation.metrics_schema import LeakageMetrics, TrainingMatches
from endec.runtime.text import format_count

_POOLED_COUNT_FIELDS = ("duplicate_count", "related_count", "shared_patient_count", "unique_image_count")


def count_leaks(
    data: PreparedData, predictions: pd.DataFrame, inherited_fingerprints: TrainingFingerprints
) -> LeakageMetrics:
    """Count the test images that overlap with the training split, and score `predictions` without the duplicates.

    `inherited_fingerprints` are those of the images that the model was trained on before this run.
    """
    included_samples = select_included(data.samples)
    test_samples = included_samples[included_samples.split == "test"]
    overlap = find_overlap(test_samples, included_samples[included_samples.split == "train"])
    return LeakageMetrics(
        duplicate_count=int(overlap.copies.sum()),
        related_count=int(overlap.related.sum()),
        shared_patient_count=int(overlap.patients.sum()),
        unique_image_count=int(test_samples.duplicate_id.nunique()),
        without_duplicates=compute_optional_accuracy(predictions[~overlap.copies]),
        is_overlap_unknown=inherited_fingerprints.is_incomplete,
    )


def pool_leakage_metrics(folds: Sequence[LeakageMetrics]) -> LeakageMetrics:
    """Sum the counts of all folds. A count is omitted if a fold lacks it, as those of release 0.2.0 do."""
    totals: dict[str, Any] = {}
    for field_name in _POOLED_COUNT_FIELDS:
        counts = [getattr(fold, field_name) for fold in folds]
        if None not in counts:
            totals[field_name] = sum(counts)
    return LeakageMetrics(**totals, is_overlap_unknown=any(fold.is_overlap_unknown for fold in folds))


def describe_split(data: PreparedData, leakage: LeakageMetrics) -> str:
    """Describe how a run's test split was formed, and what it was checked for."""
    if data.config.split == "file":
        return "Split by file, as in the papers: duplicates of an image and slices of a patient are in several splits."
    sentences = [
        "The test set is the dataset's predefined one." if data.has_predefined_test_split else "Split by group.",
        "Images were compared by their pixels, which detects duplicates even when flipped, rotated, shifted or "
        "cropped, and by their scan and patient where those are known.",
    ]
    if leakage.related_count:
        sentences.append("The run kept its stored split, in which the current duplicate detection finds an overlap.")
    excluded_count = int((data.samples.exclusion_reason == ExclusionReason.SPLIT_LEAKAGE).sum())
    if excluded_count:
        sentences.append(
            "Excluded for sharing a scan or patient with the predefined test or validation set: "
            f"{format_count(excluded_count, 'image')}. Set data.keep_split=false to split all images again."
        )
    return " ".join([*sentences, *get_grouping_messages(data.samples)])


def _describe_patient_matching(fingerprints: TrainingFingerprints, samples: pd.DataFrame) -> str:
    """Describe whether and for which of `samples` patient IDs were compared."""
    if not fingerprints.can_match_patient_ids:
        return (
            "These images were compared with the model's training and validation images by their pixels only, not by "
            "names or IDs. That identifies the patient only for slices of Cheng's Figshare dataset, so this result may "
            "include other scans of a patient whom the model was trained on."
        )
    description = (
        "These images were compared with the model's training and validation images by their pixels and by their "
        "patient IDs."
    )
    included_samples = select_included(samples)
    unidentified_count = int((included_samples.patient.isna() & (included_samples.patient_key == "")).sum())
    if unidentified_count:
        description += (
            f" The patient is unknown for {format_count(unidentified_count, 'evaluated image')}, so this result may "
            "include other scans of a patient whom the model was trained on."
        )
    return description


def _describe_fingerprint_matching(
    fingerprints: TrainingFingerprints, matches: TrainingMatches, samples: pd.DataFrame
) -> list[str]:
    """Describe the comparison of `samples` with `fingerprints`, its limits and its outcome."""
    if not len(fingerprints):
        return [
            "The model has no model.fingerprints file, so this result may include its training images. To exclude "
            "them, name them with --trained-on."
        ]
    sentences = [_describe_patient_matching(fingerprints, samples)]
    if not fingerprints.can_match_shifted_copies:
        sentences.append("The model has fingerprints from endec 0.2.0, which can miss a shifted or cropped duplicate.")
    if fingerprints.is_incomplete:
        sentences.append("The model was fine-tuned from one without fingerprints, whose images could not be compared.")
    if matches.image_count or matches.related_count:
        sentences.append(
            f"Excluded from this result: {format_count(matches.image_count, 'image')} matching the model's training or "
            f"validation images, and {matches.related_count:,} more of the same scans or patients."
        )
    else:
        sentences.append("No match was found.")
    if matches.related_count and fingerprints.can_match_patient_ids:
        sentences.append(
            "If this dataset reuses the model's patient IDs for other people, pass --no-match-patient-ids."
        )
    return sentences


def describe_evaluation(fingerprints: TrainingFingerprints, matches: TrainingMatches, samples: pd.DataFrame) -> str:
    """Describe which of `samples` an evaluation excluded, and why."""
    sentences = _describe_fingerprint_matching(fingerprints, matches, samples)
    for reason, count in count_exclusions(samples).items():
        if reason != ExclusionReason.IN_TRAINING_SET:
            sentences.append(f"Excluded {count:,}: {reason.description}.")
    return " ".join([*sentences, *get_grouping_messages(samples)])
