"""The outputs and the reproducibility of the train command."""

import shutil
import subprocess
import sys

import pandas as pd
import pytest
import torch
from helpers import CLASSES, have_equal_weights, make_phantom, save_dicom
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from endec import Classifier
from endec.compare import compare
from endec.evaluation.comparison.comparison_result import ComparisonResult
from endec.evaluation.result import Result
from endec.models import EnDeC
from endec.report import figure_switch
from endec.train import train

pytestmark = pytest.mark.usefixtures("disable_figures")

TWO_EPOCHS = "trainer.max_epochs=2"
SCRIPT_WITHOUT_MAIN_GUARD = """\
from endec.data.module import ScanDataModule
print("started")
data = ScanDataModule("phantom", phantoms=8, workers=1)
data.setup()
print(sum(len(images) for images, _ in data.train_dataloader()) == len(data.get_split_indices("train")))
"""


@pytest.fixture(scope="module")
def reference_run_directory(fast_overrides, tmp_path_factory):
    """A run of two epochs with the default seed and no DataLoader workers."""
    directory = tmp_path_factory.mktemp("reference")
    with figure_switch.disable_figures():
        train(*fast_overrides, TWO_EPOCHS, "data.workers=0", f"run_dir={directory}")
    return directory


def test_train_demo_learns_without_leakage(demo_run_directory):
    metrics = Result(demo_run_directory).metrics
    assert metrics["test"]["accuracy"] > 0.7
    assert metrics["leak"]["related"] == 0


def test_train_demo_is_marked_synthetic(demo_run_directory):
    assert Result(demo_run_directory).metrics["synthetic"]
    assert "synthetic images" in (demo_run_directory / "report.html").read_text(encoding="utf-8")


def test_train_saves_epoch_with_lowest_validation_loss(demo_run_directory):
    history = pd.read_csv(demo_run_directory / "history.csv")
    assert Result(demo_run_directory).metrics["training"]["best"]["epoch"] == history.val_loss.idxmin() + 1
    checkpoint_path = demo_run_directory / "checkpoints/best.ckpt"
    best_model = EnDeC.load_from_checkpoint(checkpoint_path, weights_only=True, map_location="cpu")
    torch.testing.assert_close(EnDeC.from_pretrained(demo_run_directory).state_dict(), best_model.state_dict())


def test_train_logs_expected_tensorboard_tags(demo_run_directory):
    tags = EventAccumulator(str(demo_run_directory / "tensorboard")).Reload().Tags()
    expected_scalars = {"val/loss", "train/penalty", "train/cross_entropy", "learning_rate", "images_per_second"}
    for stage in ("train", "val", "test"):
        for metric_name in ("accuracy", "auroc/macro", "f1/weighted", "specificity/glioma"):
            expected_scalars.add(f"{stage}/{metric_name}")
    assert expected_scalars <= set(tags["scalars"])
    assert set(tags["images"]) == {"train/augmented_samples", "test/confusion_matrix"}


def test_train_weights_do_not_depend_on_worker_count(run_cli, fast_overrides, reference_run_directory, tmp_path):
    run_cli("train", *fast_overrides, TWO_EPOCHS, "data.workers=2", f"run_dir={tmp_path}")
    assert have_equal_weights(tmp_path, reference_run_directory)


def test_train_seed_changes_weights_but_not_split(run_cli, fast_overrides, reference_run_directory, tmp_path):
    run_cli("train", *fast_overrides, TWO_EPOCHS, "seed=1", f"run_dir={tmp_path}")
    assert not have_equal_weights(tmp_path, reference_run_directory)
    assert (tmp_path / "split.csv").read_bytes() == (reference_run_directory / "split.csv").read_bytes()


def test_train_prints_metrics_before_run_directory(run_cli, custom_model_overrides, tmp_path):
    output = run_cli("train", *custom_model_overrides, "run_dir=run")
    assert "Specificity" in output
    assert output.endswith(f"Run directory: {tmp_path / 'run'}\n")


def test_train_reproduces_run_from_stored_config(run_cli, reference_run_directory, tmp_path):
    run_cli("train", "--config", reference_run_directory / "config.yaml", f"run_dir={tmp_path}")
    assert have_equal_weights(tmp_path, reference_run_directory)


def test_train_reproduces_run_from_stored_split(run_cli, fast_overrides, reference_run_directory, tmp_path):
    manifest_overrides = ["data=manifest", f"data.root={reference_run_directory / 'split.csv'}"]
    run_cli("train", *fast_overrides, *manifest_overrides, TWO_EPOCHS, f"run_dir={tmp_path}")
    assert have_equal_weights(tmp_path, reference_run_directory)


@pytest.mark.skipif(sys.platform != "linux", reason="DataLoader workers are forked only on Linux")
def test_dataloader_workers_do_not_rerun_main_script(tmp_path):
    script_path = tmp_path / "script.py"
    script_path.write_text(SCRIPT_WITHOUT_MAIN_GUARD)
    process = subprocess.run([sys.executable, script_path], capture_output=True, text=True, timeout=120)
    assert process.stdout == "started\nTrue\n", process.stderr


def test_train_reports_leakage_of_paper_protocol(run_cli, dataset_directory, tmp_path):
    root = shutil.copytree(dataset_directory, tmp_path / "data")
    for path in list(root.rglob("*.png")):
        for suffix in "abc":
            shutil.copy(path, path.with_stem(path.stem + suffix))
    run_directory = tmp_path / "run"
    overrides = ["experiment=paper", f"data.root={root}", "trainer.max_epochs=1", f"run_dir={run_directory}"]
    output = run_cli("train", *overrides)
    metrics = Result(run_directory).metrics
    duplicate_count = metrics["leak"]["copies"]
    test_count = metrics["test"]["count"]
    assert duplicate_count > 0.8 * test_count
    assert f"{duplicate_count} of {test_count} test images have a duplicate in" in output


def test_train_multirun_summarizes_configurations(run_cli, fast_overrides, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output = run_cli("train", "-m", *fast_overrides, "trainer.max_epochs=1", "optimizer=adamax,rmsprop", "seed=1,2")
    (sweep_directory,) = (tmp_path / "runs").iterdir()
    runs = pd.read_csv(sweep_directory / "sweep.csv")
    assert len(runs) == 4
    assert len(list(sweep_directory.glob("*/model.safetensors"))) == 4

    percentages = runs.test_accuracy[runs.setting == "optimizer=rmsprop"] * 100
    printed_row = output.split("Mean ± SD")[1].split("optimizer=rmsprop")[1]
    assert f"{percentages.mean():.2f} ± {percentages.std():.2f}" in printed_row

    comparison = ComparisonResult(sweep_directory / "comparison")
    assert comparison.settings.runs.to_dict() == {"optimizer=adamax": 2, "optimizer=rmsprop": 2}
    assert comparison.settings.accuracy["optimizer=rmsprop"] == pytest.approx(percentages.mean() / 100)
    assert comparison.verdict in output
    assert compare(sweep_directory).differences.equals(comparison.differences)


@pytest.mark.parametrize(
    ("overrides", "expected_classes"),
    [
        (["model=standard_cnn", "data.balance=weights"], ["normal", "tumor"]),
        (
            ["model=timm", "model.name=test_vit", "model.pretrained=false", "optimizer=adamw", "schedule=one_cycle"],
            CLASSES,
        ),
    ],
    ids=["standard_cnn", "timm"],
)
def test_train_supports_architecture(run_cli, fast_overrides, tmp_path, overrides, expected_classes):
    run_cli("train", *fast_overrides, *overrides, "trainer.max_epochs=1", f"run_dir={tmp_path}")
    expected = pd.read_csv(tmp_path / "predictions.csv")
    classifier = Classifier.load(tmp_path)
    assert classifier.classes == expected_classes
    assert classifier.predict(expected.path).confidence.tolist() == pytest.approx(expected.confidence, abs=1e-4)
    assert "within" in run_cli("export", tmp_path / "model.onnx", "--model", tmp_path)


def test_outputs_omit_dicom_patient_identifiers(run_cli, tmp_path):
    root = tmp_path / "data"
    output_directory = tmp_path / "out"
    for seed in range(16):
        class_name = "no" if seed % 2 else "yes"
        identifiers = {"PatientID": f"SECRET{seed // 2}", "PatientName": "SECRET^NAME"}
        save_dicom(root / class_name / str(seed), make_phantom(seed), **identifiers)
    overrides = ["data=folder", f"data.root={root}", "trainer.max_epochs=1", f"run_dir={output_directory / 'run'}"]
    output = run_cli("train", *overrides)
    output += run_cli("audit", root, "--out", output_directory / "audit")
    assert pd.read_csv(output_directory / "run/split.csv").group.nunique() == 8
    assert "SECRET" not in output
    assert not any(b"SECRET" in path.read_bytes() for path in output_directory.rglob("*") if path.is_file())
