"""The schema of audit.json. An alias is the stored key of its field."""

from typing import Annotated

from pydantic import Field

from endec.evaluation.metrics_schema import MetricsModel


class ClassCounts(MetricsModel):
    """The size of one class."""

    image_count: Annotated[int, Field(alias="files")]
    unique_image_count: Annotated[int, Field(alias="pictures")]
    group_count: Annotated[int, Field(alias="groups")]


class SplitLeakage(MetricsModel):
    """The overlap of a predefined validation or test split with the splits before it, counted in its images."""

    image_count: Annotated[int, Field(alias="images")]
    unique_image_count: Annotated[int, Field(alias="pictures")]
    known_patient_image_count: Annotated[int, Field(alias="known_patient")]
    duplicate_count: Annotated[int, Field(alias="copies")]
    related_count: Annotated[int, Field(alias="related")]  # Images whose group is in an earlier split.
    shared_patient_count: Annotated[int, Field(alias="patients")]


class FigshareLabelMismatch(MetricsModel):
    """An image whose label differs from that of its slice in Cheng's Figshare dataset."""

    label: str
    figshare_label: str
    figshare_slice: int


class FigshareMatches(MetricsModel):
    """The images that are slices of Cheng's Figshare dataset."""

    image_count: Annotated[int, Field(alias="files")]
    slice_count: Annotated[int, Field(alias="slices")]
    patient_count: Annotated[int, Field(alias="patients")]
    label_mismatches: Annotated[dict[str, FigshareLabelMismatch], Field(alias="other_label")]  # By sample name.


class ShortcutScore(MetricsModel):
    """The cross-validated performance of a decision tree on one feature that should not predict the class."""

    mean_recall: float
    chance_level: Annotated[float, Field(alias="chance")]
    most_separable_class: Annotated[str, Field(alias="easiest_class")]
    auc: float  # One-vs-rest, for `most_separable_class`.
    is_shortcut: Annotated[bool, Field(alias="alarming")]


class ReferenceOverlap(MetricsModel):
    """The size of the reference dataset of `--against`, and the numbers of audited images that overlap with it."""

    reference_image_count: Annotated[int, Field(alias="images")]
    unreadable_reference_count: Annotated[int, Field(alias="unreadable")]
    duplicate_count: Annotated[int, Field(alias="copies")]
    near_duplicate_count: Annotated[int, Field(alias="near")]  # Includes the duplicates.
    shared_figshare_patient_count: Annotated[int, Field(alias="figshare_patients")]


class AuditSummary(MetricsModel):
    """The contents of audit.json."""

    image_count: Annotated[int, Field(alias="files")]
    is_synthetic: Annotated[bool, Field(alias="synthetic")]
    unique_image_count: Annotated[int, Field(alias="pictures")]
    group_count: Annotated[int, Field(alias="groups")]
    max_group_size: Annotated[int, Field(alias="largest_group")]
    class_counts: Annotated[dict[str, ClassCounts], Field(alias="classes")]
    unusable_samples: Annotated[dict[str, str], Field(alias="unusable")]  # The reason by sample name.
    blank_image_count: Annotated[int, Field(alias="blank")]
    known_patient_image_count: Annotated[int, Field(alias="known_patient")]
    patient_count: Annotated[int, Field(alias="patients")]
    figshare: FigshareMatches
    exact_duplicate_count: Annotated[int, Field(alias="exact_duplicates")]
    duplicate_count: Annotated[int, Field(alias="copies")]
    # For each set of duplicates with several labels, the label by sample name.
    label_conflicts: Annotated[list[dict[str, str]], Field(alias="conflicts")]
    leakage: Annotated[dict[str, SplitLeakage], Field(alias="leaks")]  # By split.
    shortcuts: dict[str, ShortcutScore]  # By feature name.
    messages: Annotated[list[str], Field(alias="notes")]
    reference_overlap: Annotated[ReferenceOverlap | None, Field(alias="against")] = None  # Absent without `--against`.
