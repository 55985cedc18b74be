"""Tables of the training runs that `benchmarks.accuracy.reproduce` saves."""

import statistics
from typing import Any

from benchmarks.docs_tables.table_formatting import (
    build_transposed_table,
    format_accuracy,
    format_cpu_minutes,
    format_percentages,
    format_recall,
)
from benchmarks.docs_tables.table_registry import Rows, register_table
from benchmarks.result_files import RESULTS_DIRECTORY, load_result

# The published accuracies in percent (train / validation / test) and losses (train / validation).
_PAPER_OPTIMIZER_RESULTS = {
    "Adam": ("99.36 / 99.10 / 99.20", "0.062 / 0.067"),
    "Adamax": ("98.68 / 99.22 / 97.97", "0.127 / 0.115"),
    "RMSprop": ("97.73 / 97.91 / 97.55", "0.116 / 0.110"),
}
_PAPER_METRIC_NAMES = ("accuracy", "precision", "recall", "f1", "specificity")
_PAPER_CLASS_METRICS = {
    "glioma": (99.28, 99.04, 98.11, 98.57, 99.68),
    "meningioma": (99.28, 98.31, 98.64, 98.48, 99.48),
    "normal": (99.92, 99.64, 100, 99.82, 99.90),
    "pituitary": (99.92, 99.72, 100, 99.86, 99.89),
    "mean": (99.60, 99.18, 99.19, 99.18, 99.74),
}
_PAPER_BINARY_ACCURACIES = {"standard_cnn": "99.60", "multilayer_cnn": "86.17", "multilayer_wide_cnn": "86.17"}

_HEADLINE_RUNS = {
    "Our reproduction: `experiment=paper`": "paper-adam",
    "Our configuration on the paper's split: `experiment=paper_best`": "paper-best",
    "Unseen patients, the paper's configuration: the default": "default-adam",
    "Unseen patients, EnDeC with a teacher: `experiment=best folds=5`": "folds-best",
    "Unseen patients, EfficientNet-B0: `experiment=best_timm folds=5`": "folds-best_timm",
}


@register_table("headline")
def build_headline_table() -> Rows:
    """Yield the README's accuracies, omitting any run that has no result file."""
    yield ["On Crystal Clean", "Test images with a duplicate in training", "Accuracy (95% confidence interval)"]
    yield ["EnDeC in the paper", "not stated", "99.2%"]
    for title, run_name in _HEADLINE_RUNS.items():
        for run in _load_runs(run_name).values():
            yield [title, f"{run['leak']['copies']:,} of {run['test']['count']:,}", format_accuracy(run["test"])]


@register_table("optimizers")
def build_optimizer_table() -> Rows:
    """Yield the published and the reproduced results of the paper's three optimizers."""
    yield [
        "Optimizer",
        "",
        "Accuracy %: train / val / test",
        "Test 95% CI",
        "All files",
        "Loss: train / val",
        "Epochs",
        "Minutes",
    ]
    for optimizer, (paper_accuracies, paper_losses) in _PAPER_OPTIMIZER_RESULTS.items():
        yield [optimizer, "paper", paper_accuracies, "", "", paper_losses, "", ""]
        run = load_result(f"runs/paper-{optimizer.lower()}")
        selected_epoch = run["training"]["best"]
        accuracies = (selected_epoch["train_accuracy"], selected_epoch["val_accuracy"], run["test"]["accuracy"])
        yield [
            "",
            "endec",
            format_percentages(accuracies, " / ", decimals=2),
            format_percentages(run["test"]["interval"], " to "),
            f"{100 * run['all_images_accuracy']:.2f}",
            f"{selected_epoch['train_loss']:.3f} / {selected_epoch['val_loss']:.3f}",
            run["training"]["epochs"],
            format_cpu_minutes(run),
        ]


@register_table("augmentation_variants")
def build_augmentation_table() -> Rows:
    """Yield the early validation metrics for each interpretation of the paper's augmentation."""
    yield ["Flips", "Rotation", "Validation loss", "Validation accuracy"]
    for run in (_load_runs("reading-*") | _load_runs("paper-adam")).values():
        yield [
            "both axes" if run["augment"]["flip"] else "horizontal",
            f"±{run['augment']['rotate']:.0f}°",
            f"{run['early']['val_loss']:.3f}",
            f"{run['early']['val_accuracy']:.1%}",
        ]


@register_table("paper_classes")
def build_per_class_table() -> Rows:
    """Yield the reproduced per-class metrics, with the published values in parentheses."""
    test_metrics = load_result("runs/paper-adam")["test"]
    yield ["Class", "One-vs-rest accuracy", "Precision", "Recall", "F1", "Specificity"]
    for class_name, metrics in (test_metrics["per_class"] | {"mean": test_metrics["macro"]}).items():
        paper_metrics = zip(_PAPER_METRIC_NAMES, _PAPER_CLASS_METRICS[class_name], strict=True)
        yield [class_name, *(f"{100 * metrics[name]:.2f} ({paper_value:.2f})" for name, paper_value in paper_metrics)]


@register_table("leak")
def build_leakage_table() -> Rows:
    """Yield the metrics of the paper's configuration on the paper's split and on the default split."""
    runs = {
        "`experiment=paper`": load_result("runs/paper-adam"),
        "The same configuration, default split": load_result("runs/default-adam"),
    }
    yield from build_transposed_table(runs, _format_run_column)


@register_table("folds")
def build_cross_validation_table() -> Rows:
    """Yield the pooled metrics of the cross-validation runs."""
    runs = {f"`experiment={name.removeprefix('folds-')}`": run for name, run in _load_runs("folds-best*").items()}
    yield from build_transposed_table(runs, _format_cross_validation_column)


@register_table("paper_protocol")
def build_paper_protocol_table() -> Rows:
    """Yield the results of both configurations on the paper's split."""
    yield ["`experiment=`", "Validation", "Test", "Test errors", "Epochs", "Minutes"]
    for experiment, run_name in {"paper": "paper-adam", "paper_best": "paper-best"}.items():
        run = load_result(f"runs/{run_name}")
        image_count = run["test"]["count"]
        error_count = round(image_count * (1 - run["test"]["accuracy"]))
        yield [
            f"`{experiment}`",
            f"{run['training']['best']['val_accuracy']:.1%}",
            format_accuracy(run["test"]),
            f"{error_count} of {image_count:,}",
            run["training"]["epochs"],
            format_cpu_minutes(run),
        ]


@register_table("binary")
def build_binary_table() -> Rows:
    """Yield the accuracies of the binary CNNs over all their seeds."""
    yield ["Model", "Paper", "All 253 images", "Held out", "Held out, no duplicate", "Held out, by seed", "Seconds"]
    for architecture, paper_accuracy in _PAPER_BINARY_ACCURACIES.items():
        runs = _load_runs(f"binary-{architecture}-*").values()
        test_accuracies = [run["test"]["accuracy"] for run in runs]
        yield [
            f"`{architecture}`",
            paper_accuracy,
            _format_mean_and_std([run["all_images_accuracy"] for run in runs]),
            _format_mean_and_std(test_accuracies),
            _format_mean_and_std([run["leak"]["without_copies"]["accuracy"] for run in runs]),
            format_percentages(test_accuracies),
            f"{statistics.mean(run['training']['cpu_seconds'] for run in runs):.0f}",
        ]


def _load_runs(name_pattern: str) -> dict[str, Any]:
    """Load the results of the runs whose names match the glob `name_pattern`, keyed by name."""
    paths = sorted(RESULTS_DIRECTORY.glob(f"runs/{name_pattern}.json"))
    return {path.stem: load_result(f"runs/{path.stem}") for path in paths}


def _format_run_column(run: dict[str, Any]) -> dict[str, object]:
    """Format the leakage and test metrics of `run`, keyed by row title."""
    metrics = run["test"]
    return {
        "Test images": f"{metrics['count']:,}",
        "... with a duplicate in training": f"{run['leak']['copies']:,}",
        "... with their scan or patient in training": f"{run['leak']['related']:,}",
        "... whose patient is known": f"{metrics['known_patients']['count'] / metrics['count']:.0%}",
        "Accuracy": format_accuracy(metrics),
        "... on known patients only": format_accuracy(metrics["known_patients"]),
        "... with one prediction per known patient": format_accuracy(metrics["by_patient"]),
        **{f"Recall of {name}": format_recall(class_metrics) for name, class_metrics in metrics["per_class"].items()},
        "Status `ok`": f"{metrics['status']['ok']:.1%}",
        "Status `unfamiliar`": f"{metrics['status']['unfamiliar']:.1%}",
        "Calibration error": f"{metrics['calibration_error']:.3f}",
    }


def _format_cross_validation_column(run: dict[str, Any]) -> dict[str, object]:
    """Format the pooled and per-fold metrics of `run`, keyed by row title."""
    return {
        **_format_run_column(run),
        "Accuracy where `ok`": format_accuracy(run["test"]["answered"]),
        "Accuracy by fold": format_percentages(fold["accuracy"] for fold in run["folds"].values()),
        "Minutes, all folds": format_cpu_minutes(run),
    }


def _format_mean_and_std(proportions: list[float]) -> str:
    """Format the mean in percent, with the standard deviation if there are several `proportions`."""
    percentages = [100 * proportion for proportion in proportions]
    text = f"{statistics.mean(percentages):.1f}"
    if len(percentages) > 1:
        text += f" ± {statistics.stdev(percentages):.1f}"
    return text
