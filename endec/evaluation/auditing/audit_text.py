"""The headline, summary lines and tables of an audit, for the terminal and the HTML report."""

from endec.evaluation.auditing.audit_schema import (
    AuditSummary,
    FigshareMatches,
    ReferenceOverlap,
    ShortcutScore,
    SplitLeakage,
)
from endec.evaluation.auditing.shortcuts import SHORTCUT_AUC_THRESHOLD
from endec.evaluation.base_result import Table
from endec.runtime.text import format_count

TABLE_EXPLANATIONS = {
    "Classes": "Duplicates count as one unique image. A group holds the images that must be in the same split.",
    "Shortcuts": (
        "A decision tree was trained to predict the class from one feature that should not reveal it. Mean recall "
        "near the chance level, and an AUC near 0.5, mean that it cannot. From an AUC of "
        f"{SHORTCUT_AUC_THRESHOLD}, a model could score well without using the tumor, so test it on external data."
    ),
}


def format_next_step(summary: AuditSummary, *, has_export: bool) -> str:
    """State what the user should do about the results. `has_export` is whether `--export` was passed."""
    if not summary.unique_image_count:
        return "Fix or replace the files in issues.csv, because no image is usable."
    if has_export:
        return "Train on the exported dataset, which has no duplicates, conflicting labels or detected leakage."
    export_hint = (
        "again with --export DIR to write a copy that is split by group, without duplicates or label conflicts"
    )
    if any(leakage.related_count for leakage in summary.leakage.values()):
        return (
            f"Do not report results on the predefined splits as they are. Run the audit {export_hint}, or delete the "
            'files whose issue is "leak" in issues.csv.'
        )
    if summary.duplicate_count or summary.max_group_size > 1:
        return f"endec.train keeps each group in one split. For other tools, run the audit {export_hint}."
    return "No duplicate or leakage was found. Train with endec.train, or split the data for other tools with --export."


def format_audit_headline(summary: AuditSummary) -> str:
    """State the numbers of images, unique images and groups."""
    images = format_count(summary.image_count, "synthetic image" if summary.is_synthetic else "image")
    unique_images = format_count(summary.unique_image_count, "unique image")
    return f"{images}: {unique_images} in {format_count(summary.group_count, 'group')}"


def format_audit_lines(summary: AuditSummary) -> list[str]:
    """Describe the leakage, patients, duplicates, unusable images and shortcuts, in this order."""
    lines = [_format_leakage(split, leakage) for split, leakage in summary.leakage.items()]
    lines += _format_figshare_lines(summary.figshare)
    lines += _format_patient_lines(summary)
    lines.append(
        f"Duplicates of another image: {summary.duplicate_count:,}, of which {summary.exact_duplicate_count:,} are "
        f"exact. The largest group has {format_count(summary.max_group_size, 'image')}."
    )
    lines.append(
        f"Unique images with conflicting labels: {len(summary.label_conflicts):,}. "
        f"Blank images: {summary.blank_image_count:,}. Unusable images: {len(summary.unusable_samples):,}."
    )
    lines += summary.messages
    if summary.reference_overlap is not None:
        lines.append(_format_reference_overlap(summary.reference_overlap))
    lines += _format_shortcut_lines(summary.shortcuts)
    return lines


def build_audit_tables(summary: AuditSummary) -> dict[str, Table]:
    """Build the table of the classes and, if they were scored, that of the shortcut features, by title."""
    class_rows = [
        [name, f"{counts.image_count:,}", f"{counts.unique_image_count:,}", f"{counts.group_count:,}"]
        for name, counts in summary.class_counts.items()
    ]
    tables: dict[str, Table] = {"Classes": (["Class", "Images", "Unique images", "Groups"], class_rows)}
    shortcut_rows = [
        [name, f"{score.mean_recall:.0%}", f"{score.chance_level:.0%}", score.most_separable_class, f"{score.auc:.2f}"]
        for name, score in summary.shortcuts.items()
    ]
    if shortcut_rows:
        tables["Shortcuts"] = (["Feature", "Mean recall", "Chance level", "Most separable class", "AUC"], shortcut_rows)
    return tables


def _format_leakage(split: str, leakage: SplitLeakage) -> str:
    """Describe the overlap of the held-out `split` with the splits before it."""
    if split == "val":
        noun = "validation image"
        earlier_splits = "the training split"
    else:
        noun = "test image"
        earlier_splits = "the training or validation split"
    line = (
        f"Of {format_count(leakage.image_count, noun)} ({leakage.unique_image_count:,} unique), "
        f"{leakage.related_count:,} share an image, scan or patient with {earlier_splits}: "
        f"{leakage.duplicate_count:,} have a duplicate there"
    )
    if leakage.known_patient_image_count:
        line += (
            f", and {leakage.shared_patient_count:,} of the {leakage.known_patient_image_count:,} with a known patient "
            "have that patient there"
        )
    return f"{line}."


def _format_figshare_lines(matches: FigshareMatches) -> list[str]:
    """Describe the images that are slices of Cheng's Figshare dataset, if there are any."""
    lines = []
    if matches.image_count:
        lines.append(
            f"Matched by pixels to Cheng's Figshare dataset: {format_count(matches.image_count, 'image')}, showing "
            f"{format_count(matches.slice_count, 'slice')} of {format_count(matches.patient_count, 'patient')}."
        )
    if matches.label_mismatches:
        slices = {mismatch.figshare_slice for mismatch in matches.label_mismatches.values()}
        lines.append(
            f"The label differs from Cheng's for {format_count(len(matches.label_mismatches), 'image')}, showing "
            f"{format_count(len(slices), 'slice')}."
        )
    return lines


def _format_patient_lines(summary: AuditSummary) -> list[str]:
    """State for how many images the patient is known, and the risk of leakage for the others."""
    included_count = sum(counts.image_count for counts in summary.class_counts.values())
    known_count = summary.known_patient_image_count
    lines = []
    if known_count:
        lines.append(
            f"The patient is known for {known_count:,} of {included_count:,} images: "
            f"{format_count(summary.patient_count, 'patient')}."
        )
    if known_count < included_count:
        lines.append(
            f"The patient is unknown for {format_count(included_count - known_count, 'image')}. Their groups link only "
            "duplicates, similar slices and slices of one scan, so a patient may be in several groups and in more "
            "than one split."
        )
    return lines


def _format_reference_overlap(overlap: ReferenceOverlap) -> str:
    """Describe the overlap with the reference dataset."""
    return (
        f"Compared by pixels with the {overlap.reference_image_count:,} images of the reference dataset "
        f"({overlap.unreadable_reference_count:,} unreadable): {overlap.duplicate_count:,} have a duplicate there, "
        f"{overlap.near_duplicate_count:,} a duplicate or near-duplicate, and "
        f"{overlap.shared_figshare_patient_count:,} show a Figshare patient who is in both datasets."
    )


def _format_shortcut_lines(scores: dict[str, ShortcutScore]) -> list[str]:
    """Name each feature that is a shortcut, or state that none could be scored."""
    if not scores:
        return ["There are too few groups to test for shortcuts."]
    return [
        f"Shortcut: {name} alone separates {score.most_separable_class} from the other classes (AUC {score.auc:.2f})."
        for name, score in scores.items()
        if score.is_shortcut
    ]
