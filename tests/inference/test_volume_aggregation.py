from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import torch

from endec.evaluation.aggregate import aggregate_metrics
from endec.inference.inputs import InputSlice
from endec.inference.prediction import Prediction, Status
from endec.inference.volume_aggregation import aggregate_slice_predictions
from endec.io.geometry import VolumeGeometry


class Lesion(NamedTuple):
    """A square lesion on one slice. `offset` is the row and column of its first pixel."""

    label: str
    offset: int
    size: int


SLICE_COUNT = 40
LOGIT_EPSILON = 1e-6
CONFIDENCE_THRESHOLDS = {"glioma": 0.9, "normal": 0.8, "pituitary": 0.9}
PIXELS = np.pad(np.full((24, 24), 100, np.uint8), 4)
NO_LESION = Lesion("normal", 0, 0)
GLIOMA = Lesion("glioma", 10, 10)
GLIOMA_SLICES = dict.fromkeys([20, 21, 22], GLIOMA)
GLIOMA_VOLUME_ML = (3 * 5) * (20 * 2) * (20 * 2) / 1000  # 3 slices of 5 mm, and 20 by 20 source voxels of 2 mm.


def make_predictions(lesions, *, has_segmentation_head=True, spacing=(2, 2, 5), status=Status.OK):
    """Return the slice predictions of a volume with `lesions`, a mapping from slice index to `Lesion`."""
    affine = np.diag([*(spacing or (1, 1, 1)), 1.0])
    geometry = VolumeGeometry((64, 64, SLICE_COUNT), affine, has_spacing=spacing is not None)
    predictions = []
    for index in range(SLICE_COUNT):
        label, offset, size = lesions.get(index, NO_LESION)
        prediction = Prediction(
            source=InputSlice("v.nii", index, PIXELS, volume_path="v.nii", geometry=geometry),
            status=status,
            label=label,
            confidence=0.99,
            probabilities=dict.fromkeys(CONFIDENCE_THRESHOLDS, 0.005) | {label: 0.99},
            confidence_thresholds=CONFIDENCE_THRESHOLDS,
            detection_threshold=0.9,
        )
        if has_segmentation_head:
            probability_map = torch.zeros(PIXELS.shape)
            probability_map[offset : offset + size, offset : offset + size] = 0.99
            prediction.segmentation_logits = probability_map.logit(LOGIT_EPSILON)
        predictions.append(prediction)
    return predictions


@pytest.fixture(params=[True, False], ids=["segmentation", "classification"])
def has_segmentation_head(request):
    return request.param


@pytest.fixture
def glioma_prediction(has_segmentation_head):
    lesions = GLIOMA_SLICES | {5: Lesion("pituitary", 2, 3)}
    return aggregate_slice_predictions(make_predictions(lesions, has_segmentation_head=has_segmentation_head))


def test_volume_prediction_detects_tumor_among_normal_slices(glioma_prediction):
    assert glioma_prediction.label == "glioma"
    assert glioma_prediction.status == Status.OK
    assert (glioma_prediction.first_slice, glioma_prediction.last_slice) == (20, 22)


def test_volume_prediction_probabilities_sum_to_one(glioma_prediction):
    assert sum(glioma_prediction.probabilities.values()) == pytest.approx(1, abs=1e-5)


def test_volume_prediction_summary_includes_disclaimer(glioma_prediction):
    assert "not a diagnosis" in glioma_prediction.format_summary()


def test_volume_prediction_measures_tumor_only_with_segmentation_head(glioma_prediction, has_segmentation_head):
    assert glioma_prediction.volume_ml == (GLIOMA_VOLUME_ML if has_segmentation_head else None)
    assert ("no segmentation head" in glioma_prediction.note) != has_segmentation_head


def test_volume_prediction_omits_tumor_volume_without_spacing():
    prediction = aggregate_slice_predictions(make_predictions(GLIOMA_SLICES, spacing=None))
    assert prediction.volume_ml is None
    assert "voxel size" in prediction.note


def test_volume_prediction_ignores_minor_component():
    lesions = GLIOMA_SLICES | dict.fromkeys(range(5, 11), Lesion("pituitary", 2, 2))
    prediction = aggregate_slice_predictions(make_predictions(lesions))
    assert prediction.label == "glioma"
    assert np.flatnonzero(prediction.predicted_mask.any((1, 2))).tolist() == [20, 21, 22]


def test_volume_prediction_is_uncertain_normal_with_isolated_tumor_slice(has_segmentation_head):
    prediction = aggregate_slice_predictions(make_predictions({7: GLIOMA}, has_segmentation_head=has_segmentation_head))
    assert prediction.label == "normal"
    assert prediction.status == Status.UNCERTAIN
    assert prediction.first_slice is None
    assert prediction.volume_ml is None
    assert "slice 7" in prediction.note
    assert not np.any(prediction.predicted_mask)


def test_volume_prediction_is_ok_without_tumor_slices(has_segmentation_head):
    prediction = aggregate_slice_predictions(make_predictions({}, has_segmentation_head=has_segmentation_head))
    assert prediction.status == Status.OK


def test_volume_prediction_smooths_mask_across_slices():
    predictions = make_predictions(dict.fromkeys(range(20, 26), GLIOMA) | {24: Lesion("glioma", 10, 18)})
    predictions[21].segmentation_logits = (0.5 * predictions[21].segmentation_logits.sigmoid()).logit()
    mask_areas = aggregate_slice_predictions(predictions).predicted_mask[20:26].sum((1, 2))
    assert mask_areas.tolist() == [GLIOMA.size**2] * 6


def test_volume_prediction_is_unfamiliar_with_ood_slices():
    predictions = make_predictions(GLIOMA_SLICES, status=Status.UNFAMILIAR)
    assert aggregate_slice_predictions(predictions).status == Status.UNFAMILIAR


@pytest.mark.parametrize(("volume_label", "expected_accuracy"), [("normal", 1), ("glioma", 0)])
def test_patient_accuracy_follows_volume_prediction(volume_label, expected_accuracy):
    predictions = pd.DataFrame(
        {"label": ["normal", "glioma", "normal"], "p_glioma": [0.1, 0.9, 0.1], "p_normal": [0.9, 0.1, 0.9]}
    ).assign(confidence=0.9, path="v.nii", truth="normal", status="ok", group=0, patient="a")
    volume_predictions = pd.DataFrame({"path": ["v.nii"], "label": volume_label})
    metrics = aggregate_metrics(predictions, ["glioma", "normal"], volume_predictions)
    assert metrics.by_patient.accuracy == expected_accuracy
