import numpy as np
import pytest
import torch
from helpers import CLASSES
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import precision_recall_fscore_support, roc_auc_score

from endec.metrics.classification import compute_classification_metrics

# This matrix has the paper's true positive, false negative and false positive counts.
PAPER_CONFUSION = [[311, 5, 1, 0], [3, 291, 0, 1], [0, 0, 281, 0], [0, 0, 0, 355]]
PAPER_METRIC_NAMES = ("accuracy", "precision", "recall", "f1", "specificity")
PAPER_PERCENTAGES = [  # One row per class, then the macro average.
    [99.28, 99.04, 98.11, 98.57, 99.68],
    [99.28, 98.31, 98.64, 98.48, 99.48],
    [99.92, 99.64, 100, 99.82, 99.90],
    [99.92, 99.72, 100, 99.86, 99.89],
    [99.60, 99.18, 99.19, 99.18, 99.74],
]


def test_classification_metrics_reproduce_paper_table():
    label_pairs = [pair for pair, count in np.ndenumerate(PAPER_CONFUSION) for _ in range(count)]
    targets, predicted = torch.tensor(label_pairs).T

    metrics = compute_classification_metrics(torch.eye(4)[predicted], targets, CLASSES)

    rows = [*metrics["per_class"].values(), metrics["macro"]]
    percentages = [[100 * row[name] for name in PAPER_METRIC_NAMES] for row in rows]
    np.testing.assert_allclose(percentages, PAPER_PERCENTAGES, atol=0.01)
    assert metrics["accuracy"] == 1238 / 1248
    assert metrics["confusion"] == PAPER_CONFUSION


@given(st.integers(0, 10_000))
def test_classification_metrics_match_scikit_learn(seed):
    torch.manual_seed(seed)
    probabilities = torch.randn(40, 4).softmax(1)
    targets = torch.cat([torch.arange(4), torch.randint(4, (36,))])

    metrics = compute_classification_metrics(probabilities, targets, CLASSES)

    for average in ("macro", "weighted"):
        precision, recall, f1, _ = precision_recall_fscore_support(
            targets, probabilities.argmax(1), average=average, zero_division=0
        )
        auroc = roc_auc_score(targets, probabilities, multi_class="ovr", average=average)
        expected = {"precision": precision, "recall": recall, "f1": f1, "auroc": auroc}
        assert {name: metrics[average][name] for name in expected} == pytest.approx(expected)


def test_classification_metrics_exclude_absent_class_from_averages():
    targets = torch.tensor([0, 1, 3])

    metrics = compute_classification_metrics(torch.eye(4)[targets], targets, CLASSES)

    assert metrics["macro"]["auroc"] == 1
    assert metrics["macro"]["recall"] == 1
    assert metrics["per_class"]["normal"]["recall"] is None
