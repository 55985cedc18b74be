"""The YAML output of `--cfg`, and Hydra's `--info`."""

from omegaconf import OmegaConf

from endec.training.hydra_adapter.arguments import TrainArguments
from endec.training.hydra_adapter.composition import compose_presets, run_hydra_main
from endec.training.hydra_adapter.config_builder import build_config
from endec.training.hydra_adapter.sweep_grid import SweepGrid
from endec.training.hydra_adapter.workarounds import restore_root_logger, wrap_hydra_errors

CONFIG_SCOPES = ("job", "hydra", "all")
INFO_TOPICS = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")


def format_config(arguments: TrainArguments, scope: str) -> str:
    """Format the config of each job, Hydra's own config, or both, as `scope` selects from `CONFIG_SCOPES`."""
    grid = SweepGrid(arguments)
    text = ""
    if scope in ("hydra", "all"):
        with wrap_hydra_errors():
            text += OmegaConf.to_yaml({"hydra": grid.hydra_config})
    if scope in ("job", "all"):
        jobs = grid.iter_jobs() if grid.sweep_overrides else [arguments]  # A single run keeps Hydra's own overrides.
        text += "---\n".join(build_config(job).to_yaml() for job in jobs)
    return text


def show_hydra_info(arguments: TrainArguments, topic: str) -> None:
    """Let Hydra print its information on `topic`, one of `INFO_TOPICS`, for the first job of `arguments`."""
    first_job = next(SweepGrid(arguments).iter_jobs())
    overrides = [] if arguments.uses_stored_config else list(first_job.overrides)
    compose_presets(overrides, arguments.config_directory)  # An unknown key is reported as in a run.
    hydra_arguments = [*overrides, *arguments.hydra_overrides, "--info", topic]
    if arguments.config_directory:
        hydra_arguments += ["--config-dir", arguments.config_directory]
    with restore_root_logger():
        run_hydra_main(lambda _: None, hydra_arguments)
