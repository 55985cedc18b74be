"""The schema of metrics.json. An alias is the stored key of a field, and an unset field is absent from the file."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

METRICS_FILE_NAME = "metrics.json"

# The lower and upper bound at 95%, or None if there are too few groups for the cluster bootstrap.
ConfidenceInterval = list[float] | None


class MetricsModel(BaseModel):
    """A section of metrics.json. Unknown keys are ignored, so that the files of later releases can be read."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True, frozen=True, defer_build=True)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that were set, under their stored keys."""
        return self.model_dump(exclude_unset=True)


class AccuracyMetrics(MetricsModel):
    """Top-1 accuracy on `count` images, volumes or patients."""

    count: int
    accuracy: float
    confidence_interval: Annotated[ConfidenceInterval, Field(alias="interval")]

    def to_accuracy_metrics(self) -> AccuracyMetrics:
        """Return a copy without the fields that a subclass adds."""
        return AccuracyMetrics(count=self.count, accuracy=self.accuracy, confidence_interval=self.confidence_interval)


class OneVsRestMetrics(MetricsModel):
    """One-vs-rest metrics of a class, or their average over the classes. An undefined metric is None."""

    accuracy: float | None
    precision: float | None
    recall: float | None
    f1: float | None
    specificity: float | None
    auroc: float | None


class ClassMetrics(OneVsRestMetrics):
    """The metrics of one class. `recall_interval` is unset if `support` is 0."""

    support: int
    recall_interval: ConfidenceInterval = None


class DiceMetrics(MetricsModel):
    """The mean Dice coefficient over `count` images or volumes with a non-empty target mask."""

    count: int
    mean: float
    confidence_interval: Annotated[ConfidenceInterval, Field(alias="interval")]


class DetectionStatusMetrics(MetricsModel):
    """The fractions of all, of the normal and of the tumor images with the `detection_status` `ok`.

    The two rates count only the images whose binary decision is wrong.
    """

    ok_fraction: float
    false_positive_rate: float
    false_negative_rate: float


class TumorDetectionMetrics(MetricsModel):
    """Metrics of binary tumor detection.

    The two rates count only the errors whose `status` is `ok`. `detection` is unset for predictions without a
    `detection_status`.
    """

    auroc: float
    false_positive_rate: Annotated[float, Field(alias="false_alarms_ok")]
    false_negative_rate: Annotated[float, Field(alias="misses_ok")]
    detection: DetectionStatusMetrics | None = None


class VolumeMetrics(AccuracyMetrics):
    """Metrics with one prediction per volume."""

    by_class: dict[str, AccuracyMetrics]
    dice: DiceMetrics | None


class PredictionMetrics(AccuracyMetrics):
    """All metrics of a predictions table. The last three fields are unset where they do not apply."""

    per_class: dict[str, ClassMetrics]
    macro: OneVsRestMetrics
    weighted: OneVsRestMetrics
    confusion: list[list[int]]  # One row per true class.
    group_count: Annotated[int, Field(alias="groups")]
    known_patients: AccuracyMetrics | None  # Per image, over the images whose patient is known.
    by_patient: AccuracyMetrics | None  # With one prediction per patient.
    calibration_error: float
    status_fractions: Annotated[dict[str, float], Field(alias="status")]
    with_ok_status: Annotated[AccuracyMetrics | None, Field(alias="answered")]
    accuracy_by_coverage: Annotated[dict[str, float], Field(alias="accuracy_by_share_answered")]
    tumor_detection: Annotated[TumorDetectionMetrics | None, Field(alias="tumour")] = None
    dice: DiceMetrics | None = None
    volumes: VolumeMetrics | None = None


class LeakageMetrics(MetricsModel):
    """The numbers of test images that overlap with a run's training split. Release 0.2.0 lacks the optional ones."""

    duplicate_count: Annotated[int, Field(alias="copies")]
    related_count: Annotated[int, Field(alias="related")]  # In a training image's group; includes the duplicates.
    shared_patient_count: Annotated[int | None, Field(alias="patients")] = None
    unique_image_count: Annotated[int | None, Field(alias="pictures")] = None
    without_duplicates: Annotated[AccuracyMetrics | None, Field(alias="without_copies")] = None
    is_overlap_unknown: Annotated[bool, Field(alias="overlap_unknown")] = False  # `init` lacked fingerprints.


class TrainingMatches(MetricsModel):
    """The numbers of images that `evaluate` excluded for matching the model's training fingerprints."""

    image_count: Annotated[int, Field(alias="images")]
    related_count: Annotated[int, Field(alias="related")]  # Further images of the same scans or patients.


class TrainingSummary(MetricsModel):
    """The length and outcome of training. Pooled folds set `val_accuracy` and have no epochs or image counts."""

    epoch_count: Annotated[int | None, Field(alias="epochs")] = None
    selected_epoch: Annotated[dict[str, Any] | None, Field(alias="best")] = None  # Its row of history.csv.
    seconds: float
    cpu_seconds: float
    image_counts: Annotated[dict[str, int] | None, Field(alias="images")] = None  # By split.
    parameter_count: Annotated[int | None, Field(alias="parameters")] = None
    val_accuracy: float | None = None


class HardwareInfo(MetricsModel):
    """The machine that computed the metrics."""

    system: str
    cpu: str
    core_count: Annotated[int, Field(alias="cores")]
    thread_count: Annotated[int, Field(alias="threads")]
    gpu: str | None


class ValidationScores(MetricsModel):
    """The scores of a model on `count` validation images. A score that does not apply to the model is None."""

    count: int
    accuracy: float | None
    dice: float | None


class FineTuningMetrics(MetricsModel):
    """The validation scores of the `init` model and of the model that was trained from it."""

    is_binary: Annotated[bool, Field(alias="binary")]  # Whether the accuracies are those of tumor against normal.
    initial: ValidationScores
    trained: ValidationScores


class EvaluationContext(MetricsModel):
    """The part of metrics.json that describes the model and data, and cannot be computed from the predictions."""

    title: str
    split_description: Annotated[str, Field(alias="split")]
    is_synthetic: Annotated[bool, Field(alias="synthetic")]
    messages: Annotated[list[str], Field(alias="notes")] = []

    # Set by `train`.
    leakage: Annotated[LeakageMetrics | None, Field(alias="leak")] = None
    calibration: dict[str, Any] | None = None
    fine_tuning: FineTuningMetrics | None = None
    folds: dict[str, AccuracyMetrics] | None = None
    training: TrainingSummary | None = None

    # Set by `evaluate`.
    training_matches: Annotated[TrainingMatches | None, Field(alias="seen")] = None
    is_overlap_unknown: Annotated[bool, Field(alias="overlap_unknown")] = False
    is_calibrated: Annotated[bool, Field(alias="calibrated")] = True
    robustness: dict[str, AccuracyMetrics] | None = None


class EvaluationMetrics(EvaluationContext):
    """The metrics.json of a training run, of pooled folds, or of a model's evaluation."""

    classes: list[str]
    test: PredictionMetrics
    versions: dict[str, str]
    hardware: HardwareInfo


class AccuracyByLeakage(MetricsModel):
    """Accuracy on subsets of external predictions, by their overlap with training. An empty subset is None."""

    duplicate: Annotated[AccuracyMetrics | None, Field(alias="copy")]
    related: AccuracyMetrics | None
    leaked: AccuracyMetrics | None
    unleaked: AccuracyMetrics | None
    unleaked_unique: Annotated[AccuracyMetrics | None, Field(alias="unleaked_distinct")]


class ClassRecall(MetricsModel):
    """The recall of one class on all of its images, and on those without leakage."""

    overall: Annotated[AccuracyMetrics, Field(alias="all")]
    unleaked: AccuracyMetrics | None


class ExternalMetrics(MetricsModel):
    """The metrics.json of a CSV file of external predictions."""

    title: str
    is_synthetic: Annotated[bool, Field(alias="synthetic")]
    classes: list[str]
    test: AccuracyMetrics
    by_leakage: Annotated[AccuracyByLeakage | None, Field(alias="by_leak")]  # None if no training image is known.
    recall: dict[str, ClassRecall]
    summary_lines: Annotated[list[str], Field(alias="findings")]
