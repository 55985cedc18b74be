import numpy as np
import pandas as pd
import pytest

from endec.evaluation.aggregate import compute_reliability_bins
from endec.evaluation.evaluation_output import build_evaluation_metrics
from endec.evaluation.metrics_schema import EvaluationContext
from endec.evaluation.summary_text import format_headline, format_summary_lines


@pytest.fixture(scope="module")
def two_patient_metrics():
    """Metrics of two patients with one positive slice each, of whom only the first has a tumor."""
    rows = [("a", "glioma", 0.9), ("a", "normal", 0.1), ("a", "normal", 0.1), ("b", "normal", 0.9), ("b", "normal", 0)]
    table = pd.DataFrame(rows, columns=["patient", "truth", "p_glioma"]).astype({"patient": "string"})
    predictions = table.assign(
        p_normal=1 - table.p_glioma,
        label=np.where(table.p_glioma > 0.5, "glioma", "normal"),
        confidence=0.9,
        status="ok",
        group=pd.factorize(table.patient)[0],
    )
    context = EvaluationContext(title="", split_description="", is_synthetic=True)
    return build_evaluation_metrics(predictions, ["normal", "glioma"], context)


def test_patient_accuracy_aggregates_slices_without_true_labels(two_patient_metrics):
    assert two_patient_metrics.to_dict()["test"]["by_patient"] == {"count": 2, "accuracy": 0.5, "interval": None}


def test_headline_explains_missing_confidence_interval(two_patient_metrics):
    assert "too few scans or patients for a confidence interval" in format_headline(two_patient_metrics)


def test_summary_lines_report_patient_accuracy(two_patient_metrics):
    assert any("each patient (2 in all): 50.0%" in line for line in format_summary_lines(two_patient_metrics))


def test_evaluation_metrics_omit_inapplicable_keys(two_patient_metrics):
    stored_metrics = two_patient_metrics.to_dict()
    assert stored_metrics.keys() == {"title", "split", "synthetic", "classes", "test", "versions", "hardware"}
    assert stored_metrics["test"].keys().isdisjoint({"dice", "volumes"})


def test_reliability_bins_put_full_confidence_in_last_bin():
    predictions = pd.DataFrame({"confidence": [0.55, 0.55, 0.9, 1.0], "label": list("aaaa"), "truth": list("abaa")})
    assert compute_reliability_bins(predictions).to_numpy().tolist() == [[0.55, 0.5, 2], [0.95, 1, 2]]
