"""From aligned predictions to the contents of comparison.json."""

from collections.abc import Sequence

import numpy as np

from endec.errors import validate_choice
from endec.evaluation.comparison.comparison_schema import ComparisonSummary, ConfigurationSummary, PairwiseDifference
from endec.evaluation.comparison.comparison_text import collect_warnings, format_conclusion, format_method
from endec.evaluation.comparison.prediction_alignment import AlignedPredictions
from endec.evaluation.comparison.run_predictions import RunPredictions
from endec.metrics.significance import ACCURACY, MACRO_F1, compute_pairwise_differences, compute_run_metrics

_MAX_CONFIGURATIONS_FOR_ALL_PAIRS = 5  # If there are more, each is compared with one baseline.


def summarize_comparison(
    aligned: AlignedPredictions, baseline: str | None = None, extra_messages: Sequence[str] = ()
) -> ComparisonSummary:
    """Score each configuration, and test the differences between all pairs or against `baseline`."""
    configurations = [_summarize_configuration(aligned, name) for name in aligned.configurations]
    messages = [*aligned.messages, *extra_messages]
    if baseline is not None:
        validate_choice("baseline", baseline, aligned.configurations)
    elif len(configurations) > _MAX_CONFIGURATIONS_FOR_ALL_PAIRS:
        best_configuration = max(configurations, key=lambda configuration: configuration.val_accuracy or 0)
        baseline = best_configuration.name
        reason = "has the highest validation accuracy" if best_configuration.val_accuracy else "is the first input"
        messages.append(
            f"Each configuration is compared with {baseline}, which {reason}. Select another with --baseline."
        )

    differences = _run_significance_tests(aligned, baseline)
    image_count = len(aligned.images)
    group_count = aligned.images.group.nunique()
    return ComparisonSummary(
        conclusion=format_conclusion(differences),
        messages=[
            format_method(image_count, group_count, differences),
            *messages,
            *collect_warnings(aligned.configurations, differences),
        ],
        image_count=image_count,
        group_count=group_count,
        configurations=configurations,
        differences=differences,
    )


def _average_training_metric(runs: list[RunPredictions], key: str) -> float | None:
    """Average a training metric over `runs`, or return None if any run lacks it."""
    values = [run.get_training_metric(key) for run in runs]
    if None in values:
        return None
    return float(np.array(values).mean())


def _summarize_configuration(aligned: AlignedPredictions, name: str) -> ConfigurationSummary:
    """Average the test and training metrics over the runs of the configuration `name`."""
    runs = aligned.configurations[name]
    run_metrics = compute_run_metrics(aligned.images.truth, aligned.predicted_labels[name])
    has_multiple_runs = len(runs) > 1
    return ConfigurationSummary(
        name=name,
        run_count=len(runs),
        accuracy=run_metrics[ACCURACY].mean(),
        accuracy_std=run_metrics[ACCURACY].std() if has_multiple_runs else None,
        macro_f1=run_metrics[MACRO_F1].mean(),
        macro_f1_std=run_metrics[MACRO_F1].std() if has_multiple_runs else None,
        val_accuracy=_average_training_metric(runs, "val_accuracy"),
        parameter_count=_average_training_metric(runs, "parameters"),
        training_seconds=_average_training_metric(runs, "seconds"),
        sources=list(dict.fromkeys(str(run.source) for run in runs)),
    )


def _run_significance_tests(aligned: AlignedPredictions, baseline: str | None) -> list[PairwiseDifference]:
    """Run the significance tests, and convert their table to records with None in place of NaN."""
    images = aligned.images
    table = compute_pairwise_differences(images.truth, aligned.predicted_labels, images.group, baseline=baseline)
    records = table.astype(object).where(table.notna(), None).to_dict("records")
    return [PairwiseDifference.model_validate(record) for record in records]
