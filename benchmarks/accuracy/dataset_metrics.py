"""Per-dataset metrics of a cross-validation run on the union of Figshare, Crystal Clean and IXI."""

from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.baselines.workload import IMAGE_SIZE
from endec.config import Config, load_run_config, validate_config
from endec.data.pipeline import prepare_data
from endec.data.stored_split import StoredSplit
from endec.evaluation.aggregate import compute_accuracy
from endec.evaluation.result import Result
from endec.inference.prediction import Status
from endec.labels import TUMOR_TYPES
from endec.metrics.bootstrap import bootstrap_confidence_interval


def compute_tumor_type_accuracy(predictions: pd.DataFrame) -> dict[str, Any] | None:
    """Compute the accuracy of the most probable tumor type on the tumor images, or return None if there are none."""
    tumor_predictions = predictions[predictions.truth.isin(TUMOR_TYPES)]
    if tumor_predictions.empty:
        return None
    probabilities = tumor_predictions[[f"p_{tumor_type}" for tumor_type in TUMOR_TYPES]]
    predicted_types = probabilities.idxmax(axis=1).str.removeprefix("p_")
    return compute_accuracy(tumor_predictions.assign(label=predicted_types)).to_dict()


def compute_dataset_metrics(run_directory: Path) -> dict[str, Any]:
    """Compute the metrics of the pooled folds for Figshare and for Crystal Clean.

    Each unique image is tested once, so an image in both datasets counts for both with its Figshare prediction.
    """
    config = validate_config(Config, load_run_config(run_directory / "config.yaml"))
    predictions = Result(run_directory).predictions
    samples = prepare_data(config.data, IMAGE_SIZE, stored_split=StoredSplit.read(run_directory / "fold-1")).samples

    duplicate_ids = samples[samples["slice"].isna()].set_index("path").duplicate_id
    crystal_clean_ids = duplicate_ids[duplicate_ids.index.str.startswith(config.data.extra[0])]
    crystal_clean = predictions[predictions.path.map(duplicate_ids).isin(crystal_clean_ids)]
    figshare = predictions[predictions.path.isin(samples.path[samples["mask"] != ""])]
    return {
        "figshare": _compute_figshare_metrics(figshare),
        "crystal-clean": {
            **compute_accuracy(crystal_clean).to_dict(),
            "answered": compute_accuracy(crystal_clean[crystal_clean.status == Status.OK]).to_dict(),
        },
    }


def _compute_figshare_metrics(predictions: pd.DataFrame) -> dict[str, Any]:
    """Compute the accuracy, the tumor type accuracy and the Dice scores of the Figshare `predictions`."""
    return {
        **compute_accuracy(predictions).to_dict(),
        "kind": compute_tumor_type_accuracy(predictions),
        "kind_by_fold": [compute_tumor_type_accuracy(fold)["accuracy"] for _, fold in predictions.groupby("fold")],
        "dice": {
            "mean": predictions.dice.mean(),
            "interval": bootstrap_confidence_interval(predictions.dice, predictions.group),
        },
        "dice_by_kind": predictions.groupby("truth").dice.mean().to_dict(),
    }
