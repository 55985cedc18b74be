"""Train a model: python -m endec.train [KEY=VALUE ...]."""

import os
import signal
import sys
from typing import TYPE_CHECKING

from endec.cli.process import run_command
from endec.cli.train_parser import create_train_parser
from endec.runtime import console, imports
from endec.runtime.allocator import disable_malloc_trim
from endec.training import cluster
from endec.training.hydra_adapter.arguments import TrainArguments
from endec.training.hydra_adapter.config_dump import format_config, show_hydra_info
from endec.training.hydra_adapter.python_arguments import reject_override_keywords, validate_python_arguments
from endec.training.hydra_adapter.single_run import run_training
from endec.training.hydra_adapter.sweep import is_sweep, run_sweep

if TYPE_CHECKING:
    from torch import nn

    from endec.evaluation.result import Result


@reject_override_keywords
def train(
    *overrides: str,
    model: "nn.Module | None" = None,
    config_dir: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | None = None,
    allow_import: imports.TargetNames = (),
) -> "Result":
    """Train a model, test it once and write a run directory, as `python -m endec.train` does.

    Args:
        *overrides: Hydra overrides, such as `"optimizer=adamax"`.
        model: A custom network. A copy of it is trained, which `result.classifier` holds. Pass it again with `resume=`.
        config_dir: A directory of additional Hydra presets.
        config: A run's config.yaml or directory to start from, in place of the presets.
        allow_import: The qualified names of custom classes that a stored config or model may import.

    Returns:
        The metrics, the test predictions and the trained classifier of the run.

    Raises:
        EndecError: If an override or the dataset is invalid, or if the overrides describe a sweep.

    Example:
        >>> result = train("experiment=demo", "optimizer=adamax")
        >>> result.metrics["test"]["accuracy"]
    """
    validate_python_arguments(overrides, config_dir=config_dir, config=config)
    arguments = TrainArguments.parse(overrides, config_dir, config)
    with console.log_to_console(), imports.allow_imports(allow_import):
        return run_training(arguments, model)


def _run_training_command(arguments: TrainArguments) -> None:
    """Train a single run and print its result."""
    disable_malloc_trim()
    result = run_training(arguments)
    if cluster.is_global_rank_zero():
        from endec.cli.result_printer import print_result

        print_result(result)
        console.stdout.print(f"Run directory: {result.directory}")


def _run_sweep_command(arguments: TrainArguments) -> None:
    """Run a sweep, and print its table and its comparison."""
    result = run_sweep(arguments)
    if cluster.is_global_rank_zero():
        from endec.training.sweep_table import report_sweep

        if result.run_directories:
            console.stdout.print(report_sweep(result.run_directories, result.directory))
            console.stdout.print(f"Sweep directory: {result.directory}")
        result.raise_for_failed_jobs()


def _dispatch_command(argv: list[str]) -> None:
    """Print the config, run a sweep or train a single run, as `argv` selects."""
    options = create_train_parser().parse_intermixed_args(argv)
    arguments = TrainArguments.parse(options.overrides, options.config_dir, options.config)
    if options.info:
        show_hydra_info(arguments, options.info)
        return
    if options.cfg:
        with imports.allow_imports(options.allow_import):
            console.stdout.print(format_config(arguments, options.cfg), end="")
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # SIGTERM stops a run as cleanly as Ctrl+C does.
    with imports.allow_imports(options.allow_import):
        if is_sweep(arguments, multirun=options.multirun):
            _run_sweep_command(arguments)
        else:
            _run_training_command(arguments)


def main(argv: list[str] | None = None) -> int:
    """Run the train command on `argv`, and return its exit status."""
    return run_command(_dispatch_command, argv)


if __name__ == "__main__":
    sys.exit(main())
