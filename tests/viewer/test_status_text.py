import pytest

from endec.inference.inputs import InputSlice
from endec.inference.prediction import Prediction, Status
from endec.viewer.status_text import Severity, format_explanation, format_headline


def make_prediction(status, **probabilities):
    label = max(probabilities, key=probabilities.get)
    return Prediction(InputSlice(""), status, "", label, probabilities[label], probabilities, detection_threshold=0.9)


@pytest.mark.parametrize(
    ("probabilities", "expected_severity", "expected_headline"),
    [
        ({"glioma": 0.6, "meningioma": 0.38, "normal": 0.02}, Severity.FINDING, "Signs of a tumor, type uncertain"),
        ({"glioma": 0.6, "normal": 0.4}, Severity.UNCERTAIN, "Uncertain if there is a tumor"),
        ({"glioma": 0.4, "normal": 0.6}, Severity.UNCERTAIN, "Uncertain if there is a tumor"),
        ({"stroke": 0.6, "normal": 0.4}, Severity.UNCERTAIN, "Uncertain if there is a finding"),
        ({"glioma": 0.6, "meningioma": 0.4}, Severity.UNCERTAIN, "Uncertain, most likely glioma"),
    ],
)
def test_format_headline_names_source_of_uncertainty(probabilities, expected_severity, expected_headline):
    prediction = make_prediction(Status.UNCERTAIN, **probabilities)
    assert Severity.from_prediction(prediction) == expected_severity
    assert format_headline(prediction) == expected_headline


def test_format_explanation_states_tumor_probability_first():
    prediction = make_prediction(Status.UNCERTAIN, glioma=0.6, meningioma=0.399, normal=0.001)
    assert format_explanation(prediction).startswith("The probability of a tumor is over 99%.")
