"""Restoring the arguments of a stored sweep without letting sweep.json choose which code runs."""

import re
from pathlib import Path

from endec.errors import InvalidValueError
from endec.runtime import imports
from endec.training.hydra_adapter.arguments import TrainArguments
from endec.training.hydra_adapter.overrides import get_override_key
from endec.training.hydra_adapter.sweep_records import SweepRecord

# Hydra's other settings can name code to run, so they are not accepted from a stored file.
_SAFE_HYDRA_OVERRIDE = re.compile(
    r"\+*hydra(/sweeper(/sampler)?|\.sweeper\.(n_trials|n_jobs|direction|sampler\.seed))=[\w.-]+"
)
_KEY_PREFIXES_ALLOWED_ON_RESUME = ("hydra", "data.root", "data.extra", "data.normals")


def format_resume_command(sweep_directory: Path, arguments: list[str]) -> str:
    """Format the shell command that resumes `sweep_directory` with `arguments`."""
    from endec.training.launch import format_train_command

    return format_train_command([f"resume={sweep_directory}", *arguments])


def restore_sweep_arguments(user_arguments: TrainArguments, sweep_directory: Path) -> TrainArguments:
    """Merge the stored arguments of a sweep with `user_arguments`, which must repeat any that can run code."""
    record = SweepRecord.load(sweep_directory)
    user_keys = {get_override_key(override) for override in user_arguments.overrides}
    stored_overrides = [override for override in record.overrides if get_override_key(override) not in user_keys]

    unconfirmed_arguments = [override for override in stored_overrides if _can_run_code(override)]
    if record.config_directory and not user_arguments.config_directory:
        unconfirmed_arguments += ["--config-dir", record.config_directory]
    allowed_imports = imports.get_allowed_imports()
    unconfirmed_targets = [target for target in record.untrusted_targets if target not in allowed_imports]
    unconfirmed_arguments += imports.build_allow_import_flags(unconfirmed_targets)
    if unconfirmed_arguments:
        command = format_resume_command(sweep_directory, [*user_arguments.overrides, *unconfirmed_arguments])
        raise InvalidValueError(
            f"Some arguments of this sweep can run code, so they must be passed again. If you trust them:\n{command}"
        )

    for override in (*user_arguments.overrides, *user_arguments.literal_values):
        if not get_override_key(override).startswith(_KEY_PREFIXES_ALLOWED_ON_RESUME):
            raise InvalidValueError(
                f"{override} cannot change when a sweep is resumed. Only Hydra's settings and data paths can."
            )
    return TrainArguments(
        overrides=(*stored_overrides, *user_arguments.overrides),
        literal_values=record.literal_values | user_arguments.literal_values,
        config_directory=user_arguments.config_directory,
        config_file=record.config_file,
    )


def _can_run_code(override: str) -> bool:
    """Return whether `override` configures Hydra in a way that is not known to be safe."""
    return "hydra" in get_override_key(override) and not _SAFE_HYDRA_OVERRIDE.fullmatch(override)
