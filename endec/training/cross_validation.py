"""Cross-validation: one run for each fold, and a report of their pooled test predictions."""

import logging
import statistics
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import pandas as pd

from endec.data.exclusion import select_included
from endec.data.prepared_data import PreparedData
from endec.evaluation.evaluation_output import EvaluationOutput
from endec.evaluation.leakage import describe_split, pool_leakage_metrics
from endec.evaluation.metrics_schema import EvaluationContext, TrainingSummary
from endec.evaluation.prediction_table import move_detection_columns_last
from endec.evaluation.result import Result
from endec.inference.classifier import Classifier
from endec.report.run_report import score_and_report
from endec.training import cluster
from endec.training.fine_tuning_scores import pool_fine_tuning_scores
from endec.training.run_context import RunContext
from endec.training.run_directory import format_fold_directory_name, lock_directory
from endec.training.runner import train_single_run

logger = logging.getLogger(__name__)


def run_cross_validation(parent_run: RunContext, fold_count: int, *, on_start: Callable[[], None]) -> None:
    """Train or resume each fold in a subdirectory of `parent_run`, and write the pooled results next to them."""
    fold_directories = tuple(parent_run.directory / format_fold_directory_name(index) for index in range(fold_count))
    fold_test_samples = []
    for fold_index, fold_directory in enumerate(fold_directories):
        logger.info("\nFold %d of %d", fold_index + 1, fold_count)
        fold_run = replace(
            parent_run,
            directory=fold_directory,
            fold=(fold_index, fold_count),
            earlier_fold_directories=fold_directories[:fold_index],
        )
        with lock_directory(fold_directory):
            data = train_single_run(fold_run, on_start=on_start)
        fold_test_samples.append(select_included(data.samples).query("split == 'test'"))

    if cluster.is_global_rank_zero():
        fold_results = [Result(directory) for directory in fold_directories]
        output = _pool_outputs(parent_run, fold_results, fold_test_samples, data)
        score_and_report(parent_run.directory, output, _pool_contexts(fold_results, data))


def _pool_outputs(
    parent_run: RunContext, fold_results: list[Result], fold_test_samples: list[pd.DataFrame], data: PreparedData
) -> EvaluationOutput:
    """Concatenate the test predictions of the folds, indexed like `data.samples` and with a 1-based `fold` column."""
    fold_predictions = []
    for fold_index, (result, samples) in enumerate(zip(fold_results, fold_test_samples, strict=True)):
        table = result.predictions.set_axis(samples.index)
        fold_predictions.append(table.assign(group=samples.group, patient=samples.patient, fold=fold_index + 1))
    predictions = move_detection_columns_last(pd.concat(fold_predictions))

    @cache
    def load_fold_classifier(fold_number: int) -> Classifier:
        """Load the model of a fold on the CPU, which suffices for the report's few overlays."""
        return Classifier.load(fold_results[fold_number - 1].directory, module=parent_run.custom_module, device="cpu")

    return EvaluationOutput(
        classes=data.classes,
        predictions=predictions,
        volume_predictions=pd.concat([result.volumes for result in fold_results], ignore_index=True),
        samples=data.samples,
        reported_samples=pd.concat(fold_test_samples),
        image_cache=data.image_cache,
        get_classifier=lambda row_index: load_fold_classifier(predictions.fold[row_index]),
        has_segmentation_head=parent_run.config.model.outline,
    )


def _pool_contexts(fold_results: list[Result], data: PreparedData) -> EvaluationContext:
    """Combine the leakage counts, the accuracies and the training summaries of the folds."""
    metrics_by_fold = {result.directory.name: result.parsed_metrics for result in fold_results}
    leakage = pool_leakage_metrics([metrics.leakage for metrics in metrics_by_fold.values() if metrics.leakage])
    context = EvaluationContext(
        title=fold_results[0].parsed_metrics.title,
        split_description=f"{len(fold_results)}-fold cross-validation, pooled. {describe_split(data, leakage)}",
        is_synthetic=data.is_synthetic,
        messages=list(data.messages),
        leakage=leakage,
        folds={name: metrics.test.to_accuracy_metrics() for name, metrics in metrics_by_fold.items()},
        training=_pool_training_summaries(fold_results),
    )
    return pool_fine_tuning_scores(context, list(metrics_by_fold.values()))


def _pool_training_summaries(fold_results: list[Result]) -> TrainingSummary:
    """Sum the training times of the folds, and average the accuracies of those that were validated."""
    summaries = [result.parsed_metrics.training for result in fold_results if result.parsed_metrics.training]
    pooled_summary = TrainingSummary(
        seconds=sum(summary.seconds for summary in summaries),
        cpu_seconds=sum(summary.cpu_seconds for summary in summaries),
        parameter_count=summaries[0].parameter_count,
    )
    accuracies = [result.validation_accuracy for result in fold_results if result.validation_accuracy is not None]
    if not accuracies:
        return pooled_summary
    return pooled_summary.model_copy(update={"val_accuracy": statistics.mean(accuracies)})
