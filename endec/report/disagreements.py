"""The images on which configurations disagree, as a table and as a section of the comparison report."""

import os
import statistics
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from endec.evaluation.comparison.prediction_alignment import AlignedPredictions
from endec.io.intensity import resize_image
from endec.io.read_errors import UnreadableError
from endec.io.reader import read_image
from endec.report.cards import ImageCard
from endec.report.pages import ReportSection, format_row_reference

DISAGREEMENTS_FILE_NAME = "disagreements.csv"
_PREDICTION_COLUMN_PREFIX = "answer of "  # As stored in disagreements.csv.
_MAX_DISPLAYED_IMAGES = 24
_DISPLAY_SIZE = 224


def find_disagreements(aligned: AlignedPredictions) -> pd.DataFrame:
    """Return the images on which the configurations' majority votes differ, the most consistent across seeds first."""
    true_labels = aligned.images.truth.to_numpy()
    majority_votes = pd.DataFrame(
        {
            _PREDICTION_COLUMN_PREFIX + name: [statistics.mode(image_labels) for image_labels in labels.T]
            for name, labels in aligned.predicted_labels.items()
        }
    )
    # Of shape (configurations, images).
    correct_fractions = np.array([(labels == true_labels).mean(0) for labels in aligned.predicted_labels.values()])
    order = np.argsort(-np.ptp(correct_fractions, axis=0), kind="stable")
    is_disagreement = majority_votes.nunique(axis=1).to_numpy() > 1
    return aligned.images.join(majority_votes).iloc[order[is_disagreement[order]]]


def build_disagreement_section(aligned: AlignedPredictions, disagreements: pd.DataFrame) -> ReportSection:
    """Build the section that shows the first of `disagreements`, one for each group, with the classes interleaved."""
    examples = disagreements.assign(row_index=range(len(disagreements))).drop_duplicates("group")
    rank_within_class = examples.groupby("truth").cumcount()
    examples = examples.iloc[rank_within_class.argsort(kind="stable")].head(_MAX_DISPLAYED_IMAGES)
    text = f"They disagree on {len(disagreements):,} of {len(aligned.images):,} images, which disagreements.csv lists."
    if len(examples):
        text += " These cases are the most consistent across seeds, one from each group."
        text += " ✓ marks a correct prediction, and ✗ an error."
    cards = [_build_card(example, aligned) for example in examples.to_dict("records")]
    return ReportSection("Where the models disagree", text, cards=cards)


def _resolve_image_path(path: str, aligned: AlignedPredictions) -> str:
    """Resolve `path` against the parent directory of the first input beside which it exists."""
    for runs in aligned.configurations.values():
        for run in runs:
            candidate_path = run.source.parent / path
            if os.path.exists(candidate_path):
                return str(candidate_path)
    return path


def _build_card(example: Mapping[Any, Any], aligned: AlignedPredictions) -> ImageCard:
    """Build the card of one row of `find_disagreements`, without an image if its file is unavailable."""
    slice_index = 0 if pd.isna(example["slice"]) else example["slice"]
    try:
        slices = read_image(_resolve_image_path(example["path"], aligned)).slices
        images = [resize_image(slices[slice_index], _DISPLAY_SIZE)]
    except UnreadableError, IndexError:  # The predictions may come from another machine.
        images = []
    caption_lines = []
    for name in aligned.configurations:
        label = example[_PREDICTION_COLUMN_PREFIX + name]
        symbol = "✓" if label == example["truth"] else "✗"
        caption_lines.append(f"{symbol} {name}: {label}")
    caption_lines.append(format_row_reference(DISAGREEMENTS_FILE_NAME, example["row_index"]))
    return ImageCard(images, f"True: {example['truth']}", caption_lines)
