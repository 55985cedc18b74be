"""The report sections and figures on classification: per-class metrics, data, training and example images."""

from pathlib import Path

import pandas as pd

from endec.evaluation import summary_text
from endec.evaluation.evaluation_output import EvaluationOutput
from endec.evaluation.metrics_schema import EvaluationMetrics, PredictionMetrics
from endec.evaluation.result import PREDICTIONS_FILE_NAME
from endec.io.csv_files import write_csv
from endec.report import figures
from endec.report.cards import ImageCard
from endec.report.pages import ReportSection, format_row_reference

_EXAMPLE_COUNT = 16  # Divided among the classes, with at least one each.
_MAX_EXAMPLE_COUNT = 32
_PREDICTION_CARD_COUNT = 16
_ERROR_CARD_COUNT = 12
_GRAD_CAM_LEGEND = (
    "Red to yellow marks the regions that support the predicted class (Grad-CAM). It is coarse, and not a segmentation."
)


def _build_class_section(directory: Path, test: PredictionMetrics, predictions: pd.DataFrame) -> ReportSection:
    """Write per_class.csv, the confusion matrix, the ROC curves and the reliability diagram, and show them."""
    columns, rows = summary_text.format_class_table(test)
    csv_rows = [["" if value == summary_text.MISSING_VALUE else value for value in row] for row in rows]
    write_csv(directory / figures.FIGURES_DIRECTORY_NAME / "per_class.csv", columns, csv_rows)

    confusion_matrix = figures.plot_confusion_matrix(test.confusion, list(test.per_class))
    roc_curves = figures.plot_roc_curves(predictions, test.per_class)
    reliability_diagram = figures.plot_reliability_diagram(predictions)
    figure_urls = {
        "Confusion matrix": figures.save_figure(directory, "confusion", confusion_matrix),
        "One-vs-rest ROC curves": figures.save_figure(directory, "roc", roc_curves),
        "Reliability diagram": figures.save_figure(directory, "reliability", reliability_diagram),
    }
    return ReportSection("By class", table=(columns, rows), figures=figure_urls)


def _build_data_section(directory: Path, metrics: EvaluationMetrics, output: EvaluationOutput) -> ReportSection:
    """Write and show the class counts, the coverage curve, and the learning curves of a single training run."""
    title = "Data"
    class_counts = figures.plot_class_counts(output.reported_samples)
    figure_urls = {"Images per class": figures.save_figure(directory, "class_counts", class_counts)}

    history_path = directory / "history.csv"
    if history_path.exists() and metrics.training and metrics.training.selected_epoch:
        title = "Data and training"
        history = pd.read_csv(history_path)
        for metric_name in ("loss", "accuracy"):
            curves = figures.plot_learning_curves(history, metric_name, metrics.training.selected_epoch["epoch"])
            figure_urls[metric_name.capitalize()] = figures.save_figure(directory, metric_name, curves)

    coverage_curve = figures.plot_coverage_curve(output.predictions)
    figure_urls["Accuracy against coverage"] = figures.save_figure(directory, "coverage", coverage_curve)
    return ReportSection(title, figures=figure_urls)


def _build_example_cards(output: EvaluationOutput) -> list[ImageCard]:
    """Select random images of each class, preferring originals to augmented copies."""
    examples_per_class = max(1, _EXAMPLE_COUNT // len(output.classes))
    shuffled = output.reported_samples.sample(frac=1, random_state=0).sort_values("is_augmented_copy", kind="stable")
    examples = shuffled.groupby("label").head(examples_per_class).sort_values("label", kind="stable")
    examples = examples.head(_MAX_EXAMPLE_COUNT)
    return [
        ImageCard([output.image_cache.pixels[sample_index]], label)
        for sample_index, label in zip(examples.index, examples.label, strict=True)
    ]


def format_prediction_reference(output: EvaluationOutput, sample_index: int) -> str:
    """Cite the row of predictions.csv that has the path of a sample."""
    return format_row_reference(PREDICTIONS_FILE_NAME, output.predictions.index.tolist().index(sample_index))


def _build_prediction_cards(
    predictions: pd.DataFrame, output: EvaluationOutput, *, with_grad_cam: bool = False
) -> list[ImageCard]:
    """Build a card for each row of `predictions`, optionally with its Grad-CAM overlay as a second image."""
    cards = []
    for sample_index, row in zip(predictions.index, predictions.to_dict("records"), strict=True):
        pixels = output.image_cache.pixels[sample_index]
        images = [pixels]
        if with_grad_cam:
            images.append(output.get_classifier(sample_index).explain(pixels)[0].overlay)
        title = f"{row['label']} {row['confidence']:.1%}"
        caption_lines = [f"true: {row['truth']}", row["status"], format_prediction_reference(output, sample_index)]
        cards.append(ImageCard(images, title, caption_lines, is_error=row["label"] != row["truth"]))
    return cards


def _build_image_sections(directory: Path, output: EvaluationOutput) -> list[ReportSection]:
    """Write and show grids of example images, random predictions and the most confident errors."""
    predictions = output.predictions
    random_predictions = predictions.sample(min(_PREDICTION_CARD_COUNT, len(predictions)), random_state=0)
    errors = predictions[predictions.label != predictions.truth].sort_values("confidence", ascending=False)
    errors = errors.drop_duplicates("group").head(_ERROR_CARD_COUNT)

    example_cards = _build_example_cards(output)
    prediction_cards = _build_prediction_cards(random_predictions, output)
    error_cards = _build_prediction_cards(errors, output, with_grad_cam=True)
    cards_by_file_name = {"samples": example_cards, "predictions": prediction_cards, "mistakes": error_cards}
    for file_name, cards in cards_by_file_name.items():
        if cards:
            figures.save_figure(directory, file_name, figures.plot_image_grid(cards))

    error_text = f"At most one per group. {_GRAD_CAM_LEGEND}" if error_cards else "There are none."
    return [
        ReportSection("Samples", cards=example_cards),
        ReportSection("Predictions", "A random sample. Errors are red.", cards=prediction_cards),
        ReportSection("Most confident errors", error_text, cards=error_cards),
    ]


def build_classification_sections(
    directory: Path, metrics: EvaluationMetrics, output: EvaluationOutput
) -> list[ReportSection]:
    """Write the files of figures/ in `directory`, and return the sections that show them, the per-class one first."""
    accuracy_tables = summary_text.format_accuracy_tables(metrics)
    with figures.use_figure_style({*output.reported_samples.label, *output.predictions.label}):
        return [
            _build_class_section(directory, metrics.test, output.predictions),
            *(ReportSection(title, table=table) for title, table in accuracy_tables.items()),
            _build_data_section(directory, metrics, output),
            *_build_image_sections(directory, output),
        ]
