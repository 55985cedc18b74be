"""Tables of the optimizer comparison and of the error rates of `endec.compare`."""

from benchmarks.docs_tables.table_registry import Rows, register_table
from benchmarks.result_files import load_result
from endec.report.comparison_report import build_differences_table

_ERROR_RATE_TITLES = {
    "accuracy_called_different": "Equal models: p below 0.05 for accuracy",
    "anything_supported": "Equal models: any row significant",
    "accuracy_covered": "95% CI coverage of accuracy",
    "recall_covered": "95% CI coverage of recall",
}


@register_table("comparison_errors")
def build_error_rate_table() -> Rows:
    """Yield the simulated false positive rates and interval coverage."""
    yield ["Patients", "Seeds", *_ERROR_RATE_TITLES.values()]
    for case in load_result("comparison_errors")["cases"]:
        yield [case["patients"], case["seeds"], *(f"{case[key]:.1%}" for key in _ERROR_RATE_TITLES)]


@register_table("optimizer_seeds")
def build_optimizer_seed_table() -> Rows:
    """Yield each optimizer's test accuracy and epoch count by seed."""
    yield ["Optimizer", "Test accuracy by seed", "Mean", "Epochs"]
    for configuration in load_result("optimizers")["settings"]:
        optimizer = configuration["setting"]
        runs = [load_result(f"runs/optimizers-{optimizer}-{seed}") for seed in range(1, configuration["runs"] + 1)]
        accuracies = ", ".join(f"{run['test']['accuracy']:.1%}" for run in runs)
        epoch_counts = ", ".join(str(run["training"]["epochs"]) for run in runs)
        yield [optimizer, accuracies, f"{configuration['accuracy']:.1%}", epoch_counts]


@register_table("optimizer_differences")
def build_optimizer_difference_table() -> Rows:
    """Yield the differences in accuracy and macro F1, and any statistically significant difference in recall."""
    differences = load_result("optimizers")["differences"]
    differences = [row for row in differences if row["supported"] or "recall" not in row["measure"]]
    header, rows = build_differences_table(differences)
    yield header
    yield from rows
