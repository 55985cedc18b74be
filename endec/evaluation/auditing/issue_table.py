"""The table of the images with issues that an audit finds, which issues.csv stores."""

from enum import StrEnum

import pandas as pd

from endec.data.duplicates.groups import has_label_conflict
from endec.data.exclusion import ExclusionReason, format_stored_reasons, select_included
from endec.data.overlap import find_overlap
from endec.data.samples import get_sample_names
from endec.evaluation.auditing.audit_schema import AuditSummary
from endec.evaluation.auditing.dataset_audit import AuditData, PairType, iter_held_out_splits

ISSUES_FILE_NAME = "issues.csv"


class IssueType(StrEnum):
    """A value of the column `issue`. Those that pairs.csv also has are spelled as there."""

    SPLIT_LEAKAGE = PairType.SPLIT_LEAKAGE.value
    LABEL_CONFLICT = PairType.LABEL_CONFLICT.value
    LABEL_MISMATCH = "other_label"
    REFERENCE_MATCH = PairType.REFERENCE_MATCH.value
    EXACT_DUPLICATE = PairType.EXACT_DUPLICATE.value
    ALTERED_DUPLICATE = PairType.ALTERED_DUPLICATE.value
    BLANK = "blank"
    UNUSABLE = "unusable"


def build_issue_table(audit_data: AuditData) -> pd.DataFrame:
    """Tabulate each image once for each of its issues, with the columns issue, path, slice, label, split and detail."""
    samples = audit_data.dataset.samples
    tables = [
        samples.loc[details.index, ["path", "slice", "label", "split"]].assign(issue=issue_type.value, detail=details)
        for issue_type, details in _describe_issues(audit_data).items()
    ]
    return pd.concat(tables, ignore_index=True)[["issue", "path", "slice", "label", "split", "detail"]]


def _describe_issues(audit_data: AuditData) -> dict[IssueType, pd.Series]:
    """Return for each issue type a description of each affected sample, by sample index."""
    samples = audit_data.dataset.samples
    samples = samples.assign(name=get_sample_names(samples))
    included = select_included(samples)
    is_exact_duplicate = included.digest.duplicated()
    is_altered_duplicate = included.duplicate_id.duplicated() & ~is_exact_duplicate
    identical_names = included.groupby("digest")["name"].transform("first")
    original_names = included.groupby("duplicate_id")["name"].transform("first")
    conflicting = included[has_label_conflict(samples)[included.index]]
    labels_by_duplicate_id = conflicting.groupby("duplicate_id").label.agg(lambda labels: ", ".join(labels.unique()))
    return {
        IssueType.SPLIT_LEAKAGE: _describe_leaks(included),
        IssueType.LABEL_CONFLICT: conflicting.duplicate_id.map(labels_by_duplicate_id).map("labeled {}".format),
        IssueType.LABEL_MISMATCH: _describe_label_mismatches(included, audit_data.summary),
        IssueType.REFERENCE_MATCH: _describe_reference_matches(audit_data),
        IssueType.EXACT_DUPLICATE: identical_names[is_exact_duplicate].map("identical to {}".format),
        IssueType.ALTERED_DUPLICATE: original_names[is_altered_duplicate].map("duplicate of {}".format),
        IssueType.BLANK: format_stored_reasons(samples[samples.exclusion_reason == ExclusionReason.BLANK]),
        IssueType.UNUSABLE: samples["name"].map(audit_data.summary.unusable_samples).dropna(),
    }


def _describe_leaks(included: pd.DataFrame) -> pd.Series:
    """Name, for each held-out sample whose group is in an earlier split, a sample of that group there."""
    descriptions = {}
    for _, held_out_samples, earlier_samples in iter_held_out_splits(included):
        name_by_group = earlier_samples.groupby("group")["name"].first()
        leaked_samples = held_out_samples[find_overlap(held_out_samples, earlier_samples).related]
        for sample_index, group in leaked_samples.group.items():
            descriptions[sample_index] = f"shares an image, scan or patient with {name_by_group[group]}"
    return pd.Series(descriptions, dtype="str")


def _describe_label_mismatches(included: pd.DataFrame, summary: AuditSummary) -> pd.Series:
    """State Cheng's label for each sample whose own label differs from it."""
    description_by_name = {
        name: f"{mismatch.figshare_label} in Figshare's slice {mismatch.figshare_slice}"
        for name, mismatch in summary.figshare.label_mismatches.items()
    }
    return included["name"].map(description_by_name).dropna()


def _describe_reference_matches(audit_data: AuditData) -> pd.Series:
    """Name the best match of each sample that has a duplicate or near-duplicate in the reference dataset."""
    if audit_data.reference is None:
        return pd.Series(dtype="str")
    reference_names = get_sample_names(audit_data.reference.samples)
    pairs = audit_data.pairs[PairType.REFERENCE_MATCH]
    return pd.Series([f"matches {reference_names[index]}" for index in pairs.b], pairs.a.to_numpy(), dtype="str")
