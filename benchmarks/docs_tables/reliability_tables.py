"""Tables of the parity with Keras, the accuracy of grouping, and crash recovery."""

from benchmarks.docs_tables.table_registry import Rows, register_table
from benchmarks.result_files import load_result

_FIRST_AND_LAST_STEP = (0, -1)


@register_table("parity")
def build_parity_table() -> Rows:
    """Yield the differences from Keras after the first and the last optimizer step."""
    result = load_result("parity")
    yield [
        "Largest difference from Keras",
        "Logits",
        "Loss, step 1",
        "Loss, step 5",
        "Weights, step 1",
        "Weights, step 5",
    ]
    for optimizer, steps in result["optimizers"].items():
        loss_errors = [f"{abs(steps['loss'][i] - steps['keras_loss'][i]):.0e}" for i in _FIRST_AND_LAST_STEP]
        weight_errors = [f"{steps['weight_gap'][i]:.2%}" for i in _FIRST_AND_LAST_STEP]
        yield [optimizer, f"{result['logits']:.0e}", *loss_errors, *weight_errors]


@register_table("grouping")
def build_grouping_table() -> Rows:
    """Yield the recall of grouping and of patient matching for each transform."""
    yield ["Transform", "Files", "In the original's group", "Figshare slices with the correct patient"]
    for transform_name, scores in load_result("grouping")["copies"].items():
        yield [transform_name, f"{scores['files']:,}", f"{scores['joined']:.1%}", f"{scores['right_patient']:.1%}"]


@register_table("false_matches")
def build_false_match_table() -> Rows:
    """Yield the false positives of grouping and of patient matching."""
    result = load_result("grouping")
    yield ["Check", "Count"]
    yield ["Groups among those files", f"{result['groups']:,}"]
    yield ["Groups that contain two or more Figshare patients", len(result["patients_in_one_group"])]
    yield ["Files assigned to an incorrect patient", result["wrong_patient"]]
    for dataset_name, matches in result["other_sets"].items():
        match_count = len(matches["recognised"])
        yield [f"Images of {dataset_name} matched to a Figshare slice", f"{match_count} of {matches['images']:,}"]


@register_table("crash_recovery")
def build_crash_recovery_table() -> Rows:
    """Yield, for each stage, the numbers of killed runs and of those that resumed to identical weights."""
    trials = load_result("kills")["kills"]
    yield ["Killed while", "Trials", "Ended with identical weights"]
    for stage in dict.fromkeys(trial["during"] for trial in trials):
        is_identical = [trial["identical"] for trial in trials if trial["during"] == stage]
        yield [stage, len(is_identical), sum(is_identical)]
