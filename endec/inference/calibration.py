"""Temperature scaling and confidence thresholds, fitted on a validation set."""

from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from endec.inference.network_outputs import NetworkOutputs, count_features
from endec.inference.ood_detection import OODDetector
from endec.labels import BINARY_CLASSES, NORMAL
from endec.nets import Net

_TARGET_ACCURACY = 0.95  # Required of the validation images whose confidence reaches the threshold.
_MIN_ACCEPTED_COUNT = 20  # With fewer, a model at chance level could meet the target with one correct prediction.
_MAX_FALSE_POSITIVE_RATE = 0.03  # Of the normal validation images, at the detection threshold.
_MIN_CONFIDENCE_THRESHOLD = 0.6
_MAX_CONFIDENCE_THRESHOLD = 0.99
_LOG10_TEMPERATURE_RANGE = (-0.7, 1.3)
_TEMPERATURE_CANDIDATE_COUNT = 201

# The open intervals that the values in a model file must lie in.
_VALID_TEMPERATURE_RANGE = (0.01, 100)
_VALID_BACKGROUND_LIMIT_RANGE = (0.01, 1000)


def _fit_temperature(logits: Tensor, targets: Tensor) -> float:
    """Find the temperature that minimizes the cross-entropy of (N, num_classes) `logits`, by grid search."""
    # As in Platt scaling, label smoothing keeps a validation set without errors from driving every confidence to 1.
    label_smoothing = 1 / (len(targets) + 2)

    def compute_loss(temperature: float) -> float:
        return F.cross_entropy(logits / temperature, targets, label_smoothing=label_smoothing).item()

    candidates = torch.logspace(*_LOG10_TEMPERATURE_RANGE, _TEMPERATURE_CANDIDATE_COUNT).tolist()
    return min(candidates, key=compute_loss)


def _fit_confidence_threshold(confidences: Tensor, is_correct: Tensor) -> float:
    """Find the lowest threshold on (N,) `confidences` at which the accepted predictions reach `_TARGET_ACCURACY`."""
    confidences, order = confidences.sort(descending=True)
    cumulative_accuracy = is_correct[order].cumsum(0) / torch.arange(1, len(confidences) + 1)
    if cumulative_accuracy[-1] >= _TARGET_ACCURACY:
        return _MIN_CONFIDENCE_THRESHOLD
    cumulative_accuracy[: _MIN_ACCEPTED_COUNT - 1] = 0
    candidates = confidences[cumulative_accuracy >= _TARGET_ACCURACY].clamp(min=_MIN_CONFIDENCE_THRESHOLD)
    return min([_MAX_CONFIDENCE_THRESHOLD, *candidates.tolist()])


def _fit_detection_threshold(probabilities: Tensor, targets: Tensor, normal_index: int | None) -> float | None:
    """Find the lowest tumor probability that meets both `_TARGET_ACCURACY` and `_MAX_FALSE_POSITIVE_RATE`.

    The second limit is needed because a dataset with few normal images meets the first at any threshold. The result is
    None if the model has no tumor types to confuse, or if there is no normal image or no predicted tumor.
    """
    if normal_index is None or probabilities.shape[1] == len(BINARY_CLASSES):
        return None
    is_normal = targets == normal_index
    is_positive = probabilities.argmax(1) != normal_index
    if not is_normal.any() or not is_positive.any():
        return None
    tumor_probabilities = 1 - probabilities[:, normal_index]
    accuracy_threshold = _fit_confidence_threshold(tumor_probabilities[is_positive], ~is_normal[is_positive])
    normal_quantile = tumor_probabilities[is_normal].quantile(1 - _MAX_FALSE_POSITIVE_RATE).item()
    return min(max(accuracy_threshold, normal_quantile), _MAX_CONFIDENCE_THRESHOLD)


def _read_stored_value(settings: dict[str, Any], key: str, valid_range: tuple[float, float]) -> float:
    """Return `settings[key]`, or raise `ValueError` if it is outside the open interval `valid_range`."""
    value = float(settings[key])
    lower_bound, upper_bound = valid_range
    if not lower_bound < value < upper_bound:
        raise ValueError(f"calibration.{key} must be between {lower_bound} and {upper_bound}, got {value}")
    return value


def _read_stored_threshold(settings: dict[str, Any], key: str) -> float:
    """Return `settings[key]`, or raise `ValueError` if it is not a probability."""
    threshold = float(settings[key])
    if not 0 <= threshold <= 1:
        raise ValueError(f"calibration.{key} must be between 0 and 1, got {threshold}")
    return threshold


class Calibration(nn.Module):
    """The mapping from a network's outputs to calibrated probabilities and OOD distances.

    Attributes:
        ood_detector: The detector behind the status `unfamiliar`.
        temperature: The divisor of the logits.
        confidence_threshold: The confidence below which a prediction has the status `uncertain`.
        tumor_confidence_threshold: An optional, higher threshold for every class except `normal`.
        detection_threshold: The tumor probability at which a tumor of uncertain type has the `detection_status` `ok`,
            or None if it was not fitted.
    """

    def __init__(
        self,
        ood_detector: OODDetector,
        temperature: float = 1.0,
        confidence_threshold: float = _MIN_CONFIDENCE_THRESHOLD,
        tumor_confidence_threshold: float = 0.0,
        detection_threshold: float | None = None,
    ) -> None:
        super().__init__()
        self.ood_detector = ood_detector
        self.temperature = temperature
        self.confidence_threshold = confidence_threshold
        self.tumor_confidence_threshold = tumor_confidence_threshold
        self.detection_threshold = detection_threshold

    @classmethod
    def fit(
        cls,
        outputs: NetworkOutputs,
        targets: Tensor,
        groups: Tensor,
        *augmented_outputs: NetworkOutputs,
        normal_index: int | None = None,
    ) -> Self:
        """Fit the temperature and thresholds on validation `outputs`, with their (N,) `targets` and `groups`.

        `augmented_outputs` belong to augmented copies of the same images, which also count as in-distribution.
        `normal_index` is the index of the class `normal`, which the detection threshold requires.
        """
        temperature = _fit_temperature(outputs.logits, targets)
        probabilities = (outputs.logits / temperature).softmax(1)
        confidence_threshold = _fit_confidence_threshold(probabilities.amax(1), probabilities.argmax(1) == targets)
        detection_threshold = _fit_detection_threshold(probabilities, targets, normal_index)
        features = [outputs.features, *(augmented.features for augmented in augmented_outputs)]
        ood_detector = OODDetector.fit(torch.cat(features), groups.repeat(len(features)), outputs.background_intensity)
        return cls(ood_detector, temperature, confidence_threshold, detection_threshold=detection_threshold)

    @classmethod
    def create_unfitted(cls, network: Net) -> Self:
        """Create a calibration that leaves the probabilities unchanged, for a network without a validation set."""
        return cls(OODDetector.create_unfitted(count_features(network)))

    @classmethod
    def from_dict(cls, settings: dict[str, Any], detector_state: dict[str, Tensor], network: Net) -> Self:
        """Restore the calibration of `network` from the result of `to_dict` and the OOD detector's state dict."""
        temperature = _read_stored_value(settings, "temperature", _VALID_TEMPERATURE_RANGE)
        background_limit = _read_stored_value(settings, "background_limit", _VALID_BACKGROUND_LIMIT_RANGE)
        confidence_threshold = _read_stored_threshold(settings, "least_confidence")
        ood_detector = OODDetector.create_unfitted(count_features(network), background_limit)
        ood_detector.load_state_dict(detector_state)
        calibration = cls(ood_detector, temperature, confidence_threshold)
        if "tumour_confidence" in settings:
            calibration.tumor_confidence_threshold = _read_stored_threshold(settings, "tumour_confidence")
        if "detection_threshold" in settings:
            calibration.detection_threshold = _read_stored_threshold(settings, "detection_threshold")
        return calibration

    def to_dict(self) -> dict[str, float]:
        """Return the scalar parameters under the keys that model files and metrics.json store."""
        settings = {
            "temperature": self.temperature,
            "least_confidence": self.confidence_threshold,
            "background_limit": self.ood_detector.background_limit,
        }
        if self.tumor_confidence_threshold:
            settings["tumour_confidence"] = self.tumor_confidence_threshold
        if self.detection_threshold is not None:
            settings["detection_threshold"] = self.detection_threshold
        return settings

    @property
    def is_fitted(self) -> bool:
        """Whether the calibration was fitted on a validation set."""
        return self.ood_detector.is_fitted

    def get_confidence_threshold(self, label: str) -> float:
        """Return the confidence that a prediction of `label` requires for the status `ok`."""
        if label == NORMAL:
            return self.confidence_threshold
        return max(self.confidence_threshold, self.tumor_confidence_threshold)

    def get_detection_threshold(self) -> float:
        """Return the tumor probability at which a tumor of uncertain type has the `detection_status` `ok`.

        Without a fitted threshold, the tumor types together must reach the confidence that is required of one type.
        """
        threshold = self.confidence_threshold if self.detection_threshold is None else self.detection_threshold
        return max(threshold, self.tumor_confidence_threshold)

    def forward(self, outputs: NetworkOutputs) -> tuple[Tensor, Tensor]:
        """Return the (N, num_classes) calibrated probabilities and the (N,) OOD distances."""
        ood_distances = self.ood_detector(outputs.features, outputs.background_intensity)
        return (outputs.logits / self.temperature).softmax(1), ood_distances
