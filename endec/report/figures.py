"""The figures of a report. They use matplotlib's object-oriented API only, so no global state or window is touched."""

import contextlib
import io
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import roc_curve

from endec.evaluation.aggregate import compute_coverage_curve, compute_reliability_bins
from endec.evaluation.metrics_schema import ClassMetrics
from endec.io.atomic_write import write_atomically
from endec.io.data_urls import encode_data_url
from endec.labels import SPLITS
from endec.report.cards import ImageCard
from endec.report.fonts import replace_missing_glyphs, select_font_families

FIGURES_DIRECTORY_NAME = "figures"

_OKABE_ITO_COLORS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#555555"]
_ERROR_COLOR = "#b3261e"
_RC_PARAMS: Any = {
    "axes.prop_cycle": cycler(color=_OKABE_ITO_COLORS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Journals reject Type 3 fonts.
    "text.parse_math": False,  # A class named $x$ is rendered literally.
}
_REFERENCE_LINE_STYLE: dict[str, Any] = {"color": "gray", "linestyle": ":"}
_FIGURE_SIZE_INCHES = (4.2, 3.3)
_DPI = 300
_ANNOTATION_FONT_SIZE = 7
_BAR_GROUP_HEIGHT = 0.8
_MAX_MARKED_POINT_COUNT = 4  # A shorter curve is hard to see without markers.
_MAX_ANNOTATED_CLASS_COUNT = 12

_GRID_COLUMN_COUNT = 4
_TILE_WIDTH_INCHES = 1.8
_TILE_HEIGHT_INCHES = 2.1
# The position of an image as fractions of its tile, measured from the top left. The title takes the space above it.
_IMAGE_LEFT = 0.04
_IMAGE_BOTTOM = 0.98
_IMAGE_WIDTH = 0.92
_IMAGE_HEIGHT = 0.79


@contextlib.contextmanager
def use_figure_style(names: Iterable[str] = ()) -> Iterator[None]:
    """Apply the report's matplotlib style within the block, with fonts that can render the user-defined `names`."""
    rc_params = _RC_PARAMS | {"font.family": select_font_families(names)}
    with matplotlib.rc_context(rc_params), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied")
        yield


def render_figure(figure: Figure, image_format: str) -> bytes:
    """Encode `figure` in `image_format`, and freeze its layout so that further formats do not recompute it."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=image_format, dpi=_DPI)
    figure.set_layout_engine("none")
    return buffer.getvalue()


def save_figure(output_directory: Path, name: str, figure: Figure) -> str:
    """Write `figure` to figures/ in `output_directory` as PNG and PDF, and return the PNG as a data URL."""
    figures_directory = output_directory / FIGURES_DIRECTORY_NAME
    png_bytes = render_figure(figure, "png")
    write_atomically(figures_directory / f"{name}.png", png_bytes)
    write_atomically(figures_directory / f"{name}.pdf", render_figure(figure, "pdf"))
    return encode_data_url(png_bytes, "png")


def create_axes(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    """Create a figure of the standard size with one labeled pair of axes."""
    figure = Figure(_FIGURE_SIZE_INCHES, layout="constrained")
    return figure, figure.add_subplot(xlabel=x_label, ylabel=y_label)


def plot_class_counts(samples: pd.DataFrame) -> Figure:
    """Plot the number of images per class and split as horizontal bars."""
    figure, axes = create_axes("Images", "")
    counts = pd.crosstab(samples.label, samples.split)
    splits = [split for split in SPLITS if split in counts]
    for split_index, split in enumerate(splits):
        bar_height = _BAR_GROUP_HEIGHT / len(splits)
        positions = np.arange(len(counts)) - _BAR_GROUP_HEIGHT / 2 + (split_index + 0.5) * bar_height
        bars = axes.barh(positions, counts[split], bar_height, label=split)
        axes.bar_label(bars, padding=2, fontsize=_ANNOTATION_FONT_SIZE)
    axes.set_yticks(range(len(counts)), [replace_missing_glyphs(name) for name in counts.index])
    axes.invert_yaxis()
    axes.margins(x=0.12)
    if len(splits) > 1:
        figure.legend(loc="outside upper center", ncols=len(SPLITS))
    return figure


def plot_learning_curves(history: pd.DataFrame, metric_name: str, selected_epoch: int) -> Figure:
    """Plot the training and validation values of `metric_name` by epoch, and mark `selected_epoch`."""
    figure, axes = create_axes("Epoch", metric_name.capitalize())
    validated_history = history.dropna(subset=f"val_{metric_name}")
    for label, prefix, epochs in (("training", "train", history), ("validation", "val", validated_history)):
        marker = "o" if len(epochs) <= _MAX_MARKED_POINT_COUNT else None
        axes.plot(epochs.epoch, epochs[f"{prefix}_{metric_name}"], label=label, marker=marker)
    axes.axvline(selected_epoch, label="selected epoch", **_REFERENCE_LINE_STYLE)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend()
    return figure


def plot_confusion_matrix(counts: Sequence[Sequence[int]], classes: Sequence[str]) -> Figure:
    """Plot `counts`, with one row per true class, colored by the fraction of each row."""
    figure, axes = create_axes("Predicted", "True")
    row_fractions = np.array(counts) / np.maximum(np.sum(counts, axis=1, keepdims=True), 1)
    axes.imshow(row_fractions, cmap="Blues", vmin=0, vmax=1)
    tick_labels = [replace_missing_glyphs(name) for name in classes]
    axes.set_xticks(range(len(classes)), tick_labels, rotation=25, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(classes)), tick_labels)
    if len(classes) <= _MAX_ANNOTATED_CLASS_COUNT:
        for (row, column), fraction in np.ndenumerate(row_fractions):
            color = "white" if fraction > 0.5 else "black"
            axes.text(column, row, str(counts[row][column]), ha="center", va="center", color=color)
    return figure


def plot_roc_curves(predictions: pd.DataFrame, metrics_by_class: Mapping[str, ClassMetrics]) -> Figure:
    """Plot the one-vs-rest ROC curve of each class whose AUROC is defined."""
    figure, axes = create_axes("False positive rate", "True positive rate")
    legend_labels = []
    for name, metrics in metrics_by_class.items():
        if metrics.auroc is None:
            continue
        false_positive_rates, true_positive_rates, _ = roc_curve(predictions.truth == name, predictions[f"p_{name}"])
        axes.plot(false_positive_rates, true_positive_rates)
        legend_labels.append(f"{replace_missing_glyphs(name)} (AUC {metrics.auroc:.3f})")
    axes.legend(axes.lines, legend_labels, loc="lower right")
    axes.plot([0, 1], [0, 1], **_REFERENCE_LINE_STYLE)
    return figure


def plot_reliability_diagram(predictions: pd.DataFrame) -> Figure:
    """Plot accuracy against mean confidence per bin, annotated with the image counts."""
    figure, axes = create_axes("Confidence (labels: images in the bin)", "Accuracy")
    bins = compute_reliability_bins(predictions)
    axes.plot([0, 1], [0, 1], **_REFERENCE_LINE_STYLE)
    axes.plot(bins.confidence, bins.accuracy, marker="o")
    for confidence, accuracy, image_count in bins.itertuples(index=False):
        axes.annotate(
            str(image_count),
            (confidence, accuracy),
            xytext=(4, -10),
            textcoords="offset points",
            fontsize=_ANNOTATION_FONT_SIZE,
        )
    return figure


def plot_coverage_curve(predictions: pd.DataFrame) -> Figure:
    """Plot the accuracy of the most confident predictions against their fraction of all."""
    figure, axes = create_axes("Coverage, most confident predictions first", "Accuracy")
    coverages = np.arange(1, len(predictions) + 1) / len(predictions)
    axes.plot(coverages, compute_coverage_curve(predictions))
    axes.set_xlim(0, 1)
    return figure


def plot_image_grid(cards: Sequence[ImageCard]) -> Figure:
    """Plot the last image of each card in a grid, under its title and first caption line."""
    row_count = math.ceil(len(cards) / _GRID_COLUMN_COUNT)
    figure = Figure((_TILE_WIDTH_INCHES * _GRID_COLUMN_COUNT, _TILE_HEIGHT_INCHES * row_count))
    for card_index, card in enumerate(cards):
        row, column = divmod(card_index, _GRID_COLUMN_COUNT)
        left = (column + _IMAGE_LEFT) / _GRID_COLUMN_COUNT
        bottom = 1 - (row + _IMAGE_BOTTOM) / row_count
        axes = figure.add_axes((left, bottom, _IMAGE_WIDTH / _GRID_COLUMN_COUNT, _IMAGE_HEIGHT / row_count))
        axes.imshow(card.images[-1], cmap="gray", vmin=0, vmax=255, interpolation="none")
        title = replace_missing_glyphs("\n".join([card.title, *card.caption_lines[:1]]))
        axes.set_title(title, fontsize=8, pad=3, color=_ERROR_COLOR if card.is_error else "black")
        axes.set_axis_off()
    return figure
