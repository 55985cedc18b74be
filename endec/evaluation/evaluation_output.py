"""The test predictions of a run, of pooled folds or of an evaluation, and their conversion to metrics.json."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import pandas as pd

from endec.data.exclusion import select_included
from endec.data.image_cache import ImageCache
from endec.evaluation.aggregate import aggregate_metrics
from endec.evaluation.environment import get_hardware_info, get_versions
from endec.evaluation.metrics_schema import EvaluationContext, EvaluationMetrics
from endec.evaluation.segmentation_metrics import add_segmentation_metrics
from endec.evaluation.volume_table import predict_slices_and_volumes
from endec.inference.classifier import Classifier


@dataclass(frozen=True, kw_only=True)
class EvaluationOutput:
    """Test predictions, with the images and models that a report needs to illustrate them.

    Attributes:
        classes: The classes that are scored.
        predictions: One row per test sample, indexed like `samples`.
        volume_predictions: One row per complete test volume.
        samples: The full table for which `image_cache` was opened, including excluded samples.
        reported_samples: The samples whose class counts and examples the report shows.
        image_cache: The images, by sample index.
        get_classifier: Returns the classifier that predicted a sample index. Each fold has its own.
        has_segmentation_head: Whether the classifiers predict masks.
    """

    classes: list[str]
    predictions: pd.DataFrame
    volume_predictions: pd.DataFrame
    samples: pd.DataFrame
    reported_samples: pd.DataFrame
    image_cache: ImageCache
    get_classifier: Callable[[int], Classifier]
    has_segmentation_head: bool

    @classmethod
    def from_classifier(
        cls, classifier: Classifier, samples: pd.DataFrame, image_cache: ImageCache, classes: list[str]
    ) -> Self:
        """Run `classifier` on the included samples of the test split."""
        included_samples = select_included(samples)
        test_samples = included_samples[included_samples.split == "test"]
        predictions, volume_predictions = predict_slices_and_volumes(
            classifier, samples, test_samples, image_cache, classes
        )
        return cls(
            classes=classes,
            predictions=predictions,
            volume_predictions=volume_predictions,
            samples=samples,
            reported_samples=included_samples,
            image_cache=image_cache,
            get_classifier=lambda _: classifier,
            has_segmentation_head=classifier.has_segmentation_head,
        )


def build_evaluation_metrics(
    predictions: pd.DataFrame,
    classes: list[str],
    context: EvaluationContext,
    volume_predictions: pd.DataFrame | None = None,
) -> EvaluationMetrics:
    """Score `predictions`, and combine the result with `context` and the environment to form metrics.json."""
    test_metrics = aggregate_metrics(predictions, classes, volume_predictions)
    return EvaluationMetrics(
        **context.to_dict(),
        classes=classes,
        test=add_segmentation_metrics(test_metrics, predictions, volume_predictions),
        versions=get_versions(),
        hardware=get_hardware_info(),
    )
