"""Training and evaluation of models with the segmentation head."""

import json

import numpy as np
import pandas as pd
import pytest
import safetensors
from helpers import run_python, save_nifti

from endec import Classifier
from endec.data.sources.phantom import generate_phantom_with_mask
from endec.evaluate import evaluate
from endec.evaluation.result import Result
from endec.report import figure_switch
from endec.train import train

VOLUME_LABELS = ["meningioma", "normal"]
SLICE_COUNT = 10
VOXEL_SIZE = (1, 1, 5)
TUMOR_SLICES = range(3, 7)
MINIMAL_PREDICTION_SCRIPT = """\
import sys, numpy, endec
prediction = next(endec.Classifier.load(sys.argv[1]).stream(numpy.eye(99)))
assert prediction.outline.shape == (224, 224)
assert not {"timm", "torchvision", "scipy", "cv2"} & set(sys.modules)
"""


def save_phantom_volume(directory, label, seed):
    """Save a volume with a tumor of class `label` in `TUMOR_SLICES`, and its mask, and return their manifest row."""
    images = []
    masks = []
    for slice_index in range(SLICE_COUNT):
        slice_label = label if slice_index in TUMOR_SLICES else "normal"
        # One seed fixes the head and the tumor's position, so that the slices differ only in their noise.
        image, mask = generate_phantom_with_mask(slice_label, np.random.default_rng([7, 7, seed]))
        images.append(image)
        masks.append(mask)
    volume_path = save_nifti(directory / f"{label}.nii.gz", np.stack(images).astype(np.uint8), VOXEL_SIZE)
    mask_volume = np.stack(masks).astype(np.uint8)
    mask_path = save_nifti(directory / f"{label}_mask.nii.gz", mask_volume, VOXEL_SIZE) if mask_volume.any() else ""
    return {"path": volume_path, "label": label, "mask": mask_path}


@pytest.fixture(scope="module")
def volume_manifest_path(tmp_path_factory):
    """A manifest of one volume for each of `VOLUME_LABELS`."""
    directory = tmp_path_factory.mktemp("volumes")
    rows = [save_phantom_volume(directory, label, seed) for seed, label in enumerate(VOLUME_LABELS)]
    pd.DataFrame(rows).to_csv(directory / "manifest.csv", index=False)
    return directory / "manifest.csv"


@pytest.fixture(scope="module")
def volume_result(volume_manifest_path, segmentation_run_directory, tmp_path_factory):
    """The evaluation of the segmentation model on `volume_manifest_path`."""
    return evaluate(volume_manifest_path, segmentation_run_directory, out=tmp_path_factory.mktemp("evaluation"))


@pytest.fixture(scope="module")
def resnet_result(tmp_path_factory):
    """The result of two folds of the segmentation ResNet, trained on patches of phantoms."""
    model_overrides = ["experiment=localize_resnet", "model.pretrained=false", "augment.patch=64"]
    run_overrides = ["folds=2", "data=phantom", "data.phantoms=6", "trainer.max_epochs=1", "trainer.accelerator=cpu"]
    with figure_switch.disable_figures():
        return train(*model_overrides, *run_overrides, f"run_dir={tmp_path_factory.mktemp('resnet')}")


def test_segmentation_run_scores_dice_of_tumor_images(segmentation_run_directory):
    mean_dice = Result(segmentation_run_directory).metrics["test"]["dice"]["mean"]
    predictions = pd.read_csv(segmentation_run_directory / "predictions.csv")
    assert mean_dice == pytest.approx(predictions.dice.mean())
    assert mean_dice > 0.5
    assert predictions.dice.notna().equals(predictions.truth != "normal")


def test_segmentation_run_records_validation_dice(segmentation_run_directory):
    assert pd.read_csv(segmentation_run_directory / "history.csv").val_dice.iloc[-1] > 0.5


def test_segmentation_run_report_shows_lowest_dice(segmentation_run_directory):
    report_html = (segmentation_run_directory / "report.html").read_text(encoding="utf-8")
    assert "Segmentations with the lowest Dice" in report_html


def test_segmentation_run_writes_model_format_2(segmentation_run_directory):
    with safetensors.safe_open(segmentation_run_directory / "model.safetensors", "pt") as model_file:
        assert json.loads(model_file.metadata()["endec"])["format"] == 2


def test_evaluate_volumes_match_predict_volumes(volume_result, volume_manifest_path, segmentation_run_directory):
    volume_paths = pd.read_csv(volume_manifest_path).path.tolist()
    expected = Classifier.load(segmentation_run_directory).predict_volumes(volume_paths)
    assert volume_result.volumes.truth.tolist() == VOLUME_LABELS
    assert volume_result.volumes.label.tolist() == expected.label.tolist()
    assert volume_result.volumes.volume_ml[0] == expected.volume_ml[0]
    assert expected.volume_ml[0] > 0
    assert expected.first_slice[0] == TUMOR_SLICES[0]
    assert expected.last_slice[0] == TUMOR_SLICES[-1]
    assert expected.label[1] == "normal"


def test_evaluate_scores_volumes(volume_result):
    test_metrics = volume_result.metrics["test"]
    assert test_metrics["volumes"]["dice"]["mean"] > 0.5
    assert test_metrics["tumour"]["auroc"] == 1
    assert "each volume (2 in all)" in repr(volume_result)


def test_cross_validation_pools_dice(resnet_result):
    assert resnet_result.metrics["test"]["dice"]["count"] == 18


def test_resnet_predicts_without_importing_training_dependencies(resnet_result):
    run_python(MINIMAL_PREDICTION_SCRIPT, resnet_result.directory / "fold-1")
