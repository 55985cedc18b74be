"""Train each documented run that has no result file. After an interruption, the same command resumes."""

import argparse
import fnmatch
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from benchmarks.accuracy.dataset_metrics import compute_dataset_metrics
from benchmarks.result_files import RESULTS_DIRECTORY, get_current_commit, get_result_path, save_result
from endec import Classifier
from endec.compare import compare

_OPTIMIZERS = ("adam", "adamax", "rmsprop")
_OPTIMIZER_SEEDS = (1, 2, 3)
_OPTIMIZER_PREDICTIONS_DIRECTORY = RESULTS_DIRECTORY / "optimizers"
_SEGMENTATION_EPOCHS = {"localize": 30, "localize_resnet": 15}  # Both take about the same time.
_BINARY_SEED_COUNTS = {"standard_cnn": 5, "multilayer_cnn": 5, "multilayer_wide_cnn": 1}

# The paper's description of its augmentation is ambiguous. The `reading-*` runs compare interpretations of it.
_INTERPRETATION_ROTATIONS = (72, 18)
_INTERPRETATION_EPOCHS = 15


def build_run_overrides() -> dict[str, list[str]]:
    """Return the overrides of each run by name, with `{runs}` as a placeholder for the runs' parent directory."""
    runs = {
        "default-adam": [],
        "folds-best_timm": ["experiment=best_timm", "folds=5"],
        # `experiment=best` would otherwise train the same teachers again.
        "folds-best": ["experiment=best", "folds=5", "teacher={runs}/folds-best_timm"],
    }
    for experiment, epoch_count in _SEGMENTATION_EPOCHS.items():
        runs[f"folds-{experiment}"] = [f"experiment={experiment}", "folds=5", f"trainer.max_epochs={epoch_count}"]
    runs["paper-best"] = ["experiment=paper_best"]
    for optimizer in _OPTIMIZERS:
        runs[f"paper-{optimizer}"] = ["experiment=paper", f"optimizer={optimizer}"]
    for optimizer in _OPTIMIZERS:
        for seed in _OPTIMIZER_SEEDS:
            runs[f"optimizers-{optimizer}-{seed}"] = ["experiment=paper", f"optimizer={optimizer}", f"seed={seed}"]
    for degrees in _INTERPRETATION_ROTATIONS:
        runs[f"reading-both-{degrees}"] = [
            "experiment=paper",
            "augment.flip=true",
            f"augment.rotate={degrees}",
            f"trainer.max_epochs={_INTERPRETATION_EPOCHS}",
        ]
    for architecture, seed_count in _BINARY_SEED_COUNTS.items():
        for seed in range(1, seed_count + 1):
            runs[f"binary-{architecture}-{seed}"] = [
                "experiment=paper_binary",
                f"model={architecture}",
                f"seed={seed}",
                f"data.split_seed={seed}",
            ]
    return runs


def build_data_overrides(run_name: str, args: argparse.Namespace) -> list[str] | None:
    """Return the `data` overrides of a run, or None if the command line lacks one of its datasets."""
    if run_name.startswith("binary"):
        return [f"data.root={args.yes_no}"]
    if not run_name.startswith("folds-localize"):
        return [f"data.root={args.crystal_clean}"]
    if not (args.figshare and args.ixi):
        return None
    source = "manifest" if args.figshare.endswith(".csv") else "figshare"
    return [
        f"data={source}",
        f"data.root={args.figshare}",
        f"data.extra={args.crystal_clean}",
        f"data.normals={args.ixi}",
    ]


def train_or_resume(run_directory: Path, overrides: list[str]) -> str:
    """Train the run unless it has finished, and return the commit at which it started."""
    commit_path = run_directory.with_name(f"{run_directory.name}.commit")
    if (run_directory / "config.yaml").exists():
        arguments = [f"resume={run_directory}"]
    else:
        arguments = [*overrides, f"run_dir={run_directory}"]
        commit_path.write_text(get_current_commit())
    if not (run_directory / "metrics.json").exists():
        subprocess.run([sys.executable, "-m", "endec.train", *arguments], check=True)
    return commit_path.read_text().strip()


def summarize_run(run_directory: Path, metrics: dict[str, Any]) -> dict[str, Any]:
    """Collect the settings and metrics of a finished run that the documentation's tables use."""
    run_name = run_directory.name
    config = yaml.safe_load((run_directory / "config.yaml").read_bytes())
    summary = {key: config[key] for key in ("seed", "augment")}
    summary |= {key: metrics[key] for key in ("training", "test", "leak", "versions", "folds") if key in metrics}

    teacher_metrics_path = run_directory / "teacher" / "metrics.json"
    if teacher_metrics_path.exists():
        teacher_metrics = json.loads(teacher_metrics_path.read_bytes())
        summary["teacher"] = {key: teacher_metrics[key] for key in ("training", "test")}
    if run_name.startswith("folds-localize"):
        summary["sets"] = compute_dataset_metrics(run_directory)
    if run_name.startswith(("paper", "reading")):
        history = pd.read_csv(run_directory / "history.csv").head(_INTERPRETATION_EPOCHS)
        summary["early"] = history.loc[history.val_loss.idxmin(), ["val_loss", "val_accuracy"]].to_dict()
    if run_name.startswith(("paper", "binary")):  # Both papers appear to include training images in their accuracy.
        samples = pd.read_csv(run_directory / "split.csv")
        predictions = Classifier.load(run_directory).predict(samples.path)
        summary["all_images_accuracy"] = float((predictions.label == samples.label).mean())
    return summary


def reproduce_run(run_directory: Path, overrides: list[str], data_overrides: list[str]) -> None:
    """Train one run and save its result file, whose `command` omits the local paths in `data_overrides`."""
    local_overrides = [override.replace("{runs}", str(run_directory.parent)) for override in overrides]
    commit = train_or_resume(run_directory, [*local_overrides, *data_overrides])
    command = " ".join(["python -m endec.train", *overrides, "data.root=..."]).replace("{runs}", "runs")
    metrics = json.loads((run_directory / "metrics.json").read_bytes())
    result = {"commit": commit, "command": command, **summarize_run(run_directory, metrics)}
    if run_directory.name.startswith("optimizers"):
        save_optimizer_predictions(run_directory)
    save_result(f"runs/{run_directory.name}", result, gpu_name=metrics["hardware"].get("gpu"))


def save_optimizer_predictions(run_directory: Path) -> None:
    """Save a run's test predictions with the results, so that the optimizer runs can train on different machines."""
    _, optimizer, seed = run_directory.name.split("-")
    predictions = pd.read_csv(run_directory / "predictions.csv")
    columns = {
        "path": predictions.path.map(os.path.basename),
        "prediction": predictions.label,
        "truth": predictions.truth,
        "group": predictions.group,
    }
    _OPTIMIZER_PREDICTIONS_DIRECTORY.mkdir(exist_ok=True)
    pd.DataFrame(columns).to_csv(_OPTIMIZER_PREDICTIONS_DIRECTORY / f"{optimizer}-seed{seed}.csv", index=False)


def compare_optimizers() -> None:
    """Save `optimizers.json` if it is missing and the predictions of every optimizer and seed exist."""
    prediction_paths = {
        name: sorted(_OPTIMIZER_PREDICTIONS_DIRECTORY.glob(f"{name}-seed*.csv")) for name in _OPTIMIZERS
    }
    is_complete = all(len(paths) == len(_OPTIMIZER_SEEDS) for paths in prediction_paths.values())
    if not is_complete or get_result_path("optimizers").exists():
        return
    with tempfile.TemporaryDirectory() as output_directory:
        comparison = compare(prediction_paths, out=output_directory)
        configurations = comparison.settings.drop(columns="sources").reset_index().to_dict("records")
        save_result("optimizers", comparison.metrics | {"settings": configurations})
        print(comparison.verdict)


def main() -> None:
    """Reproduce the selected runs, and then compare the optimizers."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crystal-clean", required=True, help="the Crystal Clean dataset")
    parser.add_argument("--yes-no", required=True, help="the binary dataset")
    parser.add_argument("--figshare", help="the Figshare dataset, or a manifest of it with masks; for folds-localize*")
    parser.add_argument("--ixi", help="the T1 volumes of IXI; for folds-localize*")
    parser.add_argument("--runs", type=Path, default=Path("runs/reproduce"), help="the parent of the run directories")
    parser.add_argument("--only", default="*", help="a glob pattern for the run names, such as 'paper-*'")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="hardware overrides, such as trainer=cuda")
    args = parser.parse_args()

    args.runs.mkdir(parents=True, exist_ok=True)
    run_overrides = build_run_overrides()
    for run_name in fnmatch.filter(run_overrides, args.only):
        data_overrides = build_data_overrides(run_name, args)
        if data_overrides is None:
            print(f"Skipping {run_name}, which requires --figshare and --ixi.")
        elif not get_result_path(f"runs/{run_name}").exists():
            reproduce_run(args.runs / run_name, [*run_overrides[run_name], *args.overrides], data_overrides)
    compare_optimizers()


if __name__ == "__main__":
    main()
