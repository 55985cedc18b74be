"""Tables of the model card, from the results of `pretrained_models`, `package_weights` and `reproduce`."""

from typing import Any

from benchmarks.docs_tables.table_formatting import (
    build_transposed_table,
    format_accuracy,
    format_cpu_minutes,
    format_percentages,
    format_recall,
)
from benchmarks.docs_tables.table_registry import Rows, register_table
from benchmarks.result_files import load_result

# These map the titles in the tables to the names in the result files.
_CURRENT_MODELS = {"EnDeC (default)": "endec", "ResNet": "resnet"}
_ALL_MODELS = _CURRENT_MODELS | {"The weights of 0.2.0": "0.2.0"}
_SEQUENCES = {"Contrast T1": "t1c", "FLAIR": "flair"}
_EXTERNAL_DATASETS = {"Br35H": "br35h", "Yes/no dataset": "yes-no"}

_EXPERIMENT_BY_MODEL = {"endec": "localize", "resnet": "localize_resnet"}
_OOD_CATEGORY_TITLES = {"Photographs cut to a head's outline": "Photographs with a head-shaped mask"}
_STATUSES = ("ok", "uncertain", "unfamiliar")


@register_table("pretrained_models")
def build_pretrained_model_table() -> Rows:
    """Yield the size, experiment and training time of each pretrained model."""
    yield ["Model", "`--model`", "Parameters, with the segmentation head", "Configuration", "CPU minutes of training"]
    for title, name in _CURRENT_MODELS.items():
        run = load_result(f"runs/packaged-{name}")
        yield [
            title,
            f"`packaged_{name}`",
            f"{run['training']['parameters']:,}",
            f"`experiment={_EXPERIMENT_BY_MODEL[name]}`",
            format_cpu_minutes(run),
        ]


@register_table("clinical")
def build_clinical_table() -> Rows:
    """Yield the slice-level and volume-level metrics on the clinical volumes."""
    results = {title: _load_evaluation(name)["sets"] for title, name in _ALL_MODELS.items()}
    yield from build_transposed_table(results, _format_clinical_column)


@register_table("detection_status")
def build_detection_status_table() -> Rows:
    """Yield the coverage and the error rates of `detection_status` on the clinical volumes."""
    results = {title: _load_evaluation(name)["sets"] for title, name in _CURRENT_MODELS.items()}
    yield from build_transposed_table(results, _format_detection_column)


@register_table("held_out")
def build_held_out_table() -> Rows:
    """Yield the metrics of the pretrained models on their held-out images."""
    results = {
        title: (_load_evaluation(name)["sets"], load_result(f"runs/packaged-{name}")["test"]["volumes"])
        for title, name in _CURRENT_MODELS.items()
    }
    yield from build_transposed_table(results, lambda result: _format_held_out_column(*result))


@register_table("segmentation_folds")
def build_segmentation_fold_table() -> Rows:
    """Yield the cross-validation metrics of the pretrained models' training configurations."""
    runs = {"EnDeC": load_result("runs/folds-localize"), "ResNet": load_result("runs/folds-localize_resnet")}
    yield from build_transposed_table(runs, _format_cross_validation_column)


@register_table("external_datasets")
def build_external_dataset_table() -> Rows:
    """Yield the metrics of binary tumor detection on the external datasets."""
    yield ["Dataset", "Model", "Sensitivity", "Specificity", "Balanced accuracy", "False negatives with `ok`"]
    for dataset_title, dataset_name in _EXTERNAL_DATASETS.items():
        for model_title, model_name in _ALL_MODELS.items():
            metrics = _load_evaluation(model_name)["sets"][dataset_name]
            per_class = [metrics["per_class"][label] for label in ("tumor", "normal")]
            yield [
                dataset_title,
                model_title,
                *(f"{format_recall(class_metrics)} of {class_metrics['support']}" for class_metrics in per_class),
                f"{metrics['macro']['recall']:.1%}",
                f"{metrics['tumour']['misses_ok']:.1%}",
            ]


@register_table("statuses")
def build_status_table() -> Rows:
    """Yield the fraction of each status on MRI datasets and on out-of-distribution images."""
    evaluations = [_load_evaluation(name) for name in _CURRENT_MODELS.values()]
    yield ["Input", "Images", *(f"{title}: `ok` / `uncertain` / `unfamiliar`" for title in _CURRENT_MODELS)]
    for title, dataset_name in ({"Crystal Clean, held out": "crystal-clean"} | _EXTERNAL_DATASETS).items():
        model_metrics = [evaluation["sets"][dataset_name] for evaluation in evaluations]
        yield [title, model_metrics[0]["count"], *(_format_statuses(metrics["status"]) for metrics in model_metrics)]
    for category in evaluations[0]["not_scans"]:
        model_counts = [evaluation["not_scans"][category] for evaluation in evaluations]
        image_count = sum(model_counts[0].values())
        title = _OOD_CATEGORY_TITLES.get(category, category)
        yield [title, image_count, *(_format_statuses(counts, image_count) for counts in model_counts)]


@register_table("head_ablation")
def build_head_ablation_table() -> Rows:
    """Yield EnDeC's slice AUROC with and without its segmentation head."""
    evaluation = _load_evaluation("endec")
    auroc = evaluation["sets"]["t1c"]["tumour"]["auroc"]
    yield ["EnDeC on the contrast T1 volumes", "With the segmentation head", "The paper's layers only"]
    yield ["Slice AUROC", f"{auroc:.3f}", f"{evaluation['looking']['bare_auroc']:.3f}"]


@register_table("saliency_overlap")
def build_saliency_table() -> Rows:
    """Yield the fractions of pixels and of Grad-CAM saliency inside the tumor masks."""
    yield ["Model", "Fraction of pixels in the tumor", "Fraction of saliency in the tumor"]
    for title, name in _ALL_MODELS.items():
        overlap = _load_evaluation(name)["looking"]
        yield [title, f"{overlap['area']:.1%}", f"{overlap['heat']:.1%}"]


def _load_evaluation(model_name: str) -> dict[str, Any]:
    """Load the result that `pretrained_models` saved for `model_name`."""
    return load_result(f"trust-{model_name}")


def _format_clinical_column(datasets: dict[str, Any]) -> dict[str, object]:
    """Format one model's metrics on the clinical `datasets`, keyed by row title."""
    column: dict[str, object] = {}
    for sequence, dataset_name in _SEQUENCES.items():
        metrics = datasets[dataset_name]
        detection = metrics["tumour"]
        outcome_counts = metrics["volumes"]["answers"]  # The keys have the form "<label>, <status>".
        volume_count = sum(outcome_counts.values())
        detected_count = sum(count for outcome, count in outcome_counts.items() if not outcome.startswith("normal"))
        ok_count = sum(count for outcome, count in outcome_counts.items() if outcome.endswith(", ok"))
        column |= {
            f"**{sequence}**: slice AUROC": f"{detection['auroc']:.3f}",
            f"{sequence}: tumor-free slices classified as a tumor with `ok`": f"{detection['false_alarms_ok']:.1%}",
            f"{sequence}: tumor slices classified as `normal` with `ok`": f"{detection['misses_ok']:.1%}",
            f"{sequence}: slices with `ok`": f"{metrics['status']['ok']:.1%}",
            f"{sequence}: volumes with a detected tumor": f"{detected_count} of {volume_count}",
            f"{sequence}: volumes classified as glioma": _format_correct_count(metrics["volumes"]),
            f"{sequence}: volumes with `ok`": f"{ok_count} of {volume_count}",
            f"{sequence}: mean Dice of the volumes": _format_dice(metrics["volumes"]["dice"]),
        }
    normal_volumes = datasets["no-tumour"]["volumes"]
    column["**No known tumor**: volumes classified as `normal`"] = _format_correct_count(normal_volumes)
    return column


def _format_detection_column(datasets: dict[str, Any]) -> dict[str, object]:
    """Format one model's metrics of `detection_status` on the clinical `datasets`, keyed by row title."""
    column: dict[str, object] = {}
    for sequence, dataset_name in _SEQUENCES.items():
        detection = datasets[dataset_name]["tumour"]["detection"]
        volumes = datasets[dataset_name]["volumes"]
        column |= {
            f"**{sequence}**: slices with `ok`": f"{detection['ok_fraction']:.1%}",
            f"{sequence}: tumor-free slices classified as a tumor with `ok`": f"{detection['false_positive_rate']:.1%}",
            f"{sequence}: tumor slices classified as `normal` with `ok`": f"{detection['false_negative_rate']:.1%}",
            f"{sequence}: volumes with `ok`": f"{volumes['detection_statuses'].get('ok', 0)} of {volumes['count']}",
        }
    return column


def _format_held_out_column(datasets: dict[str, Any], ixi_metrics: dict[str, Any]) -> dict[str, object]:
    """Format one model's metrics on the held-out `datasets` and IXI volumes, keyed by row title."""
    figshare = datasets["figshare"]
    crystal_clean = datasets["crystal-clean"]
    return {
        "Figshare: slices": f"{figshare['count']:,}",
        "Figshare: accuracy of the most probable tumor type": format_accuracy(figshare["kind"]),
        "Figshare: accuracy with `normal` as a fourth class": format_accuracy(figshare),
        "Figshare: mean Dice": _format_dice(figshare["dice"]),
        "Crystal Clean: images": f"{crystal_clean['count']:,}",
        "Crystal Clean: accuracy on four classes": format_accuracy(crystal_clean),
        "Crystal Clean: accuracy where `ok`": format_accuracy(crystal_clean["answered"]),
        "IXI: volumes classified as `normal`": _format_correct_count(ixi_metrics),
    }


def _format_cross_validation_column(run: dict[str, Any]) -> dict[str, object]:
    """Format the pooled, per-fold and per-type metrics of `run`, keyed by row title."""
    figshare = run["sets"]["figshare"]
    return {
        **_format_held_out_column(run["sets"], run["test"]["volumes"]),
        "Figshare: tumor type accuracy by fold": format_percentages(figshare["kind_by_fold"]),
        **{f"Figshare: Dice of {tumor_type}": f"{dice:.2f}" for tumor_type, dice in figshare["dice_by_kind"].items()},
        "CPU minutes, all folds": format_cpu_minutes(run),
    }


def _format_dice(dice: dict[str, Any] | None) -> str:
    """Format a mean Dice score, with its confidence interval if it has one."""
    if not dice:
        return "no segmentation"
    if not dice["interval"]:
        return f"{dice['mean']:.2f}"
    low, high = dice["interval"]
    return f"{dice['mean']:.2f} ({low:.2f} to {high:.2f})"


def _format_correct_count(metrics: dict[str, Any]) -> str:
    """Format the number of correct predictions as "18 of 20"."""
    return f"{round(metrics['accuracy'] * metrics['count'])} of {metrics['count']}"


def _format_statuses(values: dict[str, float], total: int = 1) -> str:
    """Format the value of each status as a percentage of `total`."""
    return " / ".join(f"{values.get(status, 0) / total:.1%}" for status in _STATUSES)
