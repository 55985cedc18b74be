"""The output of an audit: its HTML report, its CSV files and audit.json, and its file lists as text."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from endec.data.exclusion import select_included
from endec.data.samples import get_sample_names
from endec.data.sources.manifest import write_manifest
from endec.errors import format_item_list
from endec.evaluation.auditing.audit_result import AuditResult
from endec.evaluation.auditing.audit_schema import AuditSummary, FigshareLabelMismatch
from endec.evaluation.auditing.audit_text import (
    TABLE_EXPLANATIONS,
    build_audit_tables,
    format_audit_headline,
    format_audit_lines,
    format_next_step,
)
from endec.evaluation.auditing.dataset_audit import AuditData, PairType
from endec.evaluation.auditing.issue_table import ISSUES_FILE_NAME, IssueType, build_issue_table
from endec.evaluation.auditing.reference_dataset import CachedDataset
from endec.io.atomic_write import write_json
from endec.io.csv_files import read_table, write_csv, write_table
from endec.report.cards import ImageCard
from endec.report.pages import ReportSection, format_row_reference, write_page
from endec.report.redaction import NOTES_FILE_NAME, MessageRedactor
from endec.runtime.text import format_count

_MAX_DISPLAYED_PAIRS = 24  # For each pair type.
_SIMILARITY_DECIMALS = 3
_PAIR_COLUMNS = ("kind", "a", "b", "correlation")  # As stored in pairs.csv.
_PAIRS_FILE_NAME = "pairs.csv"
_TITLE_BY_ISSUE: dict[str, str] = {
    IssueType.SPLIT_LEAKAGE: "Leakage across the predefined splits",
    IssueType.LABEL_CONFLICT: "Conflicting labels",
    IssueType.LABEL_MISMATCH: "Labels that differ from Cheng's",
    IssueType.REFERENCE_MATCH: "Also in the reference dataset",
    IssueType.EXACT_DUPLICATE: "Exact duplicates",
    IssueType.ALTERED_DUPLICATE: "Altered duplicates",
    IssueType.BLANK: "Blank images",
    IssueType.UNUSABLE: "Unusable images",
    PairType.NEAR_DUPLICATE: "Near-duplicates",
}
_LINKED_FILES = {
    ISSUES_FILE_NAME: "The path of each affected image, once for each of its issues.",
    _PAIRS_FILE_NAME: "The paths and the similarity of each matching pair.",
    "manifest.csv": "The usable images with their groups, for data=manifest.",
    AuditResult.metrics_file_name: "All results.",
    NOTES_FILE_NAME: "The full text of the notes that name a file or a patient.",
}


def write_audit_report(directory: Path, dataset_name: str, audit_data: AuditData, *, has_export: bool) -> None:
    """Write all output files of an audit to `directory`. `has_export` is whether `--export` was passed."""
    summary = audit_data.summary
    issues = build_issue_table(audit_data)
    write_table(directory / ISSUES_FILE_NAME, issues)
    write_csv(directory / _PAIRS_FILE_NAME, _PAIR_COLUMNS, _iter_pair_rows(audit_data))
    write_manifest(directory / "manifest.csv", select_included(audit_data.dataset.samples), "duplicate_id")
    write_json(directory / AuditResult.metrics_file_name, summary.to_dict())

    redactor = MessageRedactor(audit_data.dataset.samples)
    redacted_summary = summary.model_copy(update={"messages": [redactor.redact(text) for text in summary.messages]})
    redactor.write_notes(directory)
    write_page(
        directory / AuditResult.report_file_name,
        f"Audit of {dataset_name}",
        format_audit_headline(summary),
        format_audit_lines(redacted_summary),
        [*_build_issue_sections(issues), *_build_table_sections(summary), *_build_pair_sections(audit_data, issues)],
        next_step=format_next_step(summary, has_export=has_export),
        linked_files=_LINKED_FILES,
    )


def format_file_lists(result: AuditResult) -> list[str]:
    """List the first files that leak, have a conflicting label or one that is not Cheng's, or are blank or unusable."""
    summary = result.parsed_metrics
    issues = read_table(result.directory / ISSUES_FILE_NAME)
    items_by_issue_type = {
        IssueType.SPLIT_LEAKAGE: list(issues.path[issues.issue == IssueType.SPLIT_LEAKAGE].unique()),
        IssueType.LABEL_CONFLICT: [_format_label_conflict(conflict) for conflict in summary.label_conflicts],
        IssueType.LABEL_MISMATCH: [
            f"{name}: {mismatch.label}, but {mismatch.figshare_label} in Figshare's slice {mismatch.figshare_slice}"
            for name, mismatch in _select_label_mismatches(summary)
        ],
        IssueType.BLANK: list(issues.path[(issues.issue == IssueType.BLANK) & (issues["slice"] == "")]),
        IssueType.UNUSABLE: [f"{name}: {reason}" for name, reason in summary.unusable_samples.items()],
    }
    return [
        f"{_TITLE_BY_ISSUE[issue_type]}:{format_item_list(items)}"
        for issue_type, items in items_by_issue_type.items()
        if items
    ]


def _shorten_path(path: str) -> str:
    """Return the last two components of `path`, joined by a slash, for the terminal."""
    return "/".join(path.split(os.sep)[-2:])


def _format_label_conflict(label_by_name: dict[str, str]) -> str:
    """Equate the first file of each label, as in `glioma/1.jpg = normal/2.jpg`."""
    first_name_by_label: dict[str, str] = {}
    for name, label in label_by_name.items():
        first_name_by_label.setdefault(label, _shorten_path(name))
    return " = ".join(sorted(first_name_by_label.values()))


def _select_label_mismatches(summary: AuditSummary) -> list[tuple[str, FigshareLabelMismatch]]:
    """Select the file with the shortest name for each Figshare slice and differing label, ordered by slice."""
    mismatches = summary.figshare.label_mismatches
    name_by_key = {}
    for name in sorted(mismatches, key=len, reverse=True):  # A shorter name overwrites a longer one.
        name_by_key[mismatches[name].figshare_slice, mismatches[name].label] = name
    return [(_shorten_path(name), mismatches[name]) for _, name in sorted(name_by_key.items())]


def _build_issue_sections(issues: pd.DataFrame) -> list[ReportSection]:
    """Build the section that counts the images of each issue type and cites their rows, if there are any."""
    if issues.empty:
        return []
    definitions = {}
    for issue, rows in issues.groupby("issue", sort=False):
        reference = format_row_reference(ISSUES_FILE_NAME, *rows.index[[0, -1]])
        definitions[_TITLE_BY_ISSUE[str(issue)]] = f"{format_count(len(rows), 'image')}: {reference}."
    text = f"{ISSUES_FILE_NAME} names every affected file. Of a set of duplicates, it lists all but the first."
    return [ReportSection("Affected images", text, definitions=definitions)]


def _build_table_sections(summary: AuditSummary) -> list[ReportSection]:
    """Build the sections for the classes and the shortcuts."""
    tables = build_audit_tables(summary)
    return [ReportSection(title, TABLE_EXPLANATIONS[title], table=table) for title, table in tables.items()]


def _iter_pair_tables(audit_data: AuditData) -> Iterator[tuple[PairType, pd.DataFrame, CachedDataset]]:
    """Yield each pair type that occurs, with its pairs and the dataset to which their column `b` refers."""
    for pair_type in PairType:
        pairs = audit_data.pairs.get(pair_type)
        if pairs is None or pairs.empty:
            continue
        if pair_type is PairType.REFERENCE_MATCH and audit_data.reference is not None:
            yield pair_type, pairs, audit_data.reference
        else:
            yield pair_type, pairs, audit_data.dataset


def _iter_pair_rows(audit_data: AuditData) -> Iterator[tuple[str, str, str, float]]:
    """Yield the rows of pairs.csv."""
    names_a = get_sample_names(audit_data.dataset.samples)
    for pair_type, pairs, dataset_b in _iter_pair_tables(audit_data):
        names_b = get_sample_names(dataset_b.samples)
        for index_a, index_b, score in zip(pairs.a, pairs.b, pairs.score.round(_SIMILARITY_DECIMALS), strict=True):
            yield pair_type.value, names_a[index_a], names_b[index_b], score


def _build_pair_sections(audit_data: AuditData, issues: pd.DataFrame) -> list[ReportSection]:
    """Build a section with example pairs for each pair type that occurs."""
    dataset_a = audit_data.dataset
    sections = []
    row_offset = 0
    for pair_type, pairs, dataset_b in _iter_pair_tables(audit_data):
        numbered_pairs = pairs.assign(row_index=range(row_offset, row_offset + len(pairs)))
        row_offset += len(pairs)
        examples = _select_example_pairs(numbered_pairs, dataset_a.samples.group.to_numpy())
        cards = [
            ImageCard(
                [dataset_a.image_cache.pixels[pair["a"]], dataset_b.image_cache.pixels[pair["b"]]],
                f"similarity {pair['score']:.3f}",
                [
                    f"left: {_format_sample_caption(dataset_a.samples, pair['a'])}",
                    f"right: {_format_sample_caption(dataset_b.samples, pair['b'])}",
                    format_row_reference(_PAIRS_FILE_NAME, pair["row_index"]),
                ],
            )
            for pair in examples.to_dict("records")
        ]
        text = f"Examples, at most one for each group. {_PAIRS_FILE_NAME} lists all pairs."
        image_count = int((issues.issue == pair_type).sum())
        if image_count:
            text = f"{ISSUES_FILE_NAME} lists {format_count(image_count, 'image')}. {text}"
        sections.append(ReportSection(_TITLE_BY_ISSUE[pair_type], text, cards=cards))
    return sections


def _select_example_pairs(pairs: pd.DataFrame, sample_groups: np.ndarray) -> pd.DataFrame:
    """Select at most one pair per group, evenly spaced by score, so that the least similar pairs are shown too."""
    candidates = pairs.assign(group=sample_groups[pairs.a]).drop_duplicates("group")
    candidates = candidates.sort_values("score", ascending=False)
    example_count = min(_MAX_DISPLAYED_PAIRS, len(candidates))
    return candidates.iloc[np.linspace(0, len(candidates) - 1, example_count).astype(int)]


def _format_sample_caption(samples: pd.DataFrame, index: int) -> str:
    """State the label and the split of the sample at `index`, as far as it has them."""
    return ", ".join(value for value in (samples.label[index], samples.split[index]) if value) or "unlabeled"
