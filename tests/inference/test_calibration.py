import pytest
import torch

from endec.inference.calibration import Calibration
from endec.inference.network_outputs import NetworkOutputs

SAMPLE_COUNT = 4000
TRUE_TEMPERATURE = 3


def make_outputs(logits, feature_count):
    sample_count = len(logits)
    return NetworkOutputs(
        logits=logits,
        features=torch.randn(sample_count, feature_count),
        background_intensity=torch.zeros(sample_count),
        segmentation_logits=torch.zeros(sample_count, 0, 0),
    )


@pytest.fixture(scope="module")
def validation_set():
    """The outputs of a network that is overconfident by `TRUE_TEMPERATURE`, and the targets."""
    torch.manual_seed(0)
    true_logits = 2 * torch.randn(SAMPLE_COUNT, 4)
    targets = torch.multinomial(true_logits.softmax(1), 1)[:, 0]
    return make_outputs(TRUE_TEMPERATURE * true_logits, feature_count=8), targets


@pytest.fixture(scope="module")
def calibration(validation_set):
    outputs, targets = validation_set
    return Calibration.fit(outputs, targets, groups=torch.arange(SAMPLE_COUNT))


def test_calibration_recovers_temperature(calibration):
    assert calibration.temperature == pytest.approx(TRUE_TEMPERATURE, rel=0.1)


def test_calibration_threshold_reaches_target_accuracy(calibration, validation_set):
    outputs, targets = validation_set
    probabilities, _ = calibration(outputs)
    is_accepted = probabilities.amax(1) >= calibration.confidence_threshold
    is_correct = outputs.logits.argmax(1) == targets
    assert is_correct[is_accepted].float().mean() == pytest.approx(0.95, abs=0.005)


def test_calibration_flags_two_percent_as_ood(calibration, validation_set):
    outputs, _ = validation_set
    _, ood_distances = calibration(outputs)
    assert (ood_distances > 1).float().mean() == pytest.approx(0.02, abs=0.005)


def test_calibration_threshold_ignores_few_correct_predictions():
    logits = torch.stack([torch.linspace(4, 0.1, 40), torch.zeros(40)], dim=1)
    targets = torch.tensor([0] * 6 + [1, 0, 0] * 11 + [1])
    calibration = Calibration.fit(make_outputs(logits, feature_count=3), targets, groups=torch.arange(40))
    assert calibration.confidence_threshold == 0.99


@pytest.mark.parametrize("normal_logit_shift", [-2, 0, 2])
def test_detection_threshold_meets_both_error_limits(normal_logit_shift):
    torch.manual_seed(0)
    logits = 3 * torch.randn(SAMPLE_COUNT, 4) + torch.tensor([normal_logit_shift, 0, 0, 0])
    targets = torch.multinomial(logits.softmax(1), 1)[:, 0]
    outputs = make_outputs(logits, feature_count=3)
    calibration = Calibration.fit(outputs, targets, torch.arange(SAMPLE_COUNT), normal_index=0)
    probabilities, _ = calibration(outputs)
    is_accepted = 1 - probabilities[:, 0] >= calibration.get_detection_threshold()
    is_normal = targets == 0
    limit_ratios = [is_accepted[is_normal].float().mean() / 0.03, is_normal[is_accepted].float().mean() / 0.05]
    assert max(limit_ratios) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("class_count", "targets"), [(2, [0, 1] * 20), (3, [1, 2] * 20)], ids=["binary", "no-normals"])
def test_detection_threshold_defaults_to_confidence_threshold(class_count, targets):
    outputs = make_outputs(torch.randn(len(targets), class_count), feature_count=3)
    calibration = Calibration.fit(outputs, torch.tensor(targets), torch.arange(len(targets)), normal_index=0)
    assert calibration.get_detection_threshold() == calibration.confidence_threshold
