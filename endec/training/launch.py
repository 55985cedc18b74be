"""The entry point of training: from a validated config to a run in a locked run directory."""

import os
import shlex
import subprocess
from collections.abc import Iterable
from functools import partial

import torch
from torch import nn

from endec.config import Config
from endec.evaluation.result import Result
from endec.inference.classifier import Classifier
from endec.io.atomic_write import write_atomically
from endec.runtime import imports
from endec.runtime.argument_names import use_config_keys
from endec.runtime.console import log_to_console
from endec.training.process_settings import use_training_process_settings
from endec.training.run_context import RunContext
from endec.training.run_directory import CONFIG_FILE_NAME, lock_directory, resolve_run_directory
from endec.training.runner import train_single_run
from endec.training.split_reference import SplitReference


def launch_training(
    config: Config,
    *,
    resuming: bool = False,
    module: nn.Module | None = None,
    split_reference: SplitReference | None = None,
) -> Result:
    """Train the run or the cross-validation that `config` describes, and return its result.

    Args:
        config: The config. The caller must have allowed its untrusted targets with `allow_imports`.
        resuming: Whether to resume the run in `config.run_dir`.
        module: A custom network, of which a copy is trained.
        split_reference: An earlier run on the same dataset, whose split the run shares.

    Raises:
        KeyboardInterrupt: On SIGINT or SIGTERM. Its message is the command that resumes the run.
    """
    config_yaml = config.model_copy(update={"run_dir": None}).to_yaml()
    run_name = f"{config.model.architecture}_{config.optimizer.name_or_target}"
    directory_context = resolve_run_directory(
        config.run_dir, run_name, serialized_config=config_yaml, marker_file_name=CONFIG_FILE_NAME, resuming=resuming
    )
    with directory_context as run_directory, lock_directory(run_directory):
        run = RunContext(config, run_directory, custom_module=module, split_reference=split_reference)
        try:
            with (
                log_to_console(),
                use_config_keys(),
                use_training_process_settings(),
                torch.random.fork_rng(devices=[]),
            ):
                _dispatch_run(run, config_yaml)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(_format_resume_hint(run)) from None
    load_classifier = partial(Classifier.load, run_directory, allow_import=imports.get_allowed_imports(), module=module)
    return Result(run_directory, load_classifier=load_classifier)


def _dispatch_run(run: RunContext, config_yaml: str) -> None:
    """Train a single run or all folds, and save `config_yaml` when training starts."""
    save_config = partial(write_atomically, run.directory / CONFIG_FILE_NAME, config_yaml)
    if run.config.folds:
        # Imported lazily, because it loads matplotlib, which would delay the first step of a single run.
        from endec.training.cross_validation import run_cross_validation

        run_cross_validation(run, run.config.folds, on_start=save_config)
    else:
        train_single_run(run, on_start=save_config)


def _format_resume_hint(run: RunContext) -> str:
    """Format the command or call that resumes `run`, or return "" if the run has not started."""
    if not (run.directory / CONFIG_FILE_NAME).exists():
        return ""
    resume_override = f"resume={run.directory}"
    if run.custom_module is not None:
        return f"Resume with: train({resume_override!r}, model=<the same network>)"
    import_flags = imports.build_allow_import_flags(imports.find_untrusted_targets(run.config.to_dict()))
    return f"Resume with: {format_train_command([resume_override, *import_flags])}"


def format_train_command(arguments: Iterable[str]) -> str:
    """Format the train command with `arguments` quoted for this platform's shell."""
    join_arguments = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return f"python -m endec.train {join_arguments(list(arguments))}"
