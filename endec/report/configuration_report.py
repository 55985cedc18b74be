"""The report section with the training configuration of a run or a cross-validation."""

from pathlib import Path

from endec.config import load_run_config
from endec.evaluation.comparison.configurations import format_option_value
from endec.evaluation.comparison.run_predictions import flatten_config
from endec.report.pages import ReportSection

# These keys do not affect the result, or may hold credentials or a patient's name.
_OMITTED_KEYS = ("format", "run_dir", "logger", "callbacks", "data.workers", "data.patient_pattern")


def build_configuration_sections(directory: Path) -> list[ReportSection]:
    """Build the section that lists the options in config.yaml, unless `directory` has none, as for an evaluation."""
    config_path = directory / "config.yaml"
    if not config_path.exists():
        return []
    overrides_by_section: dict[str, list[str]] = {}
    for key, value in flatten_config(load_run_config(config_path), _OMITTED_KEYS).items():
        if value is not None and value != []:
            section_name, _, option_name = key.partition(".")
            overrides = overrides_by_section.setdefault(section_name if option_name else "general", [])
            overrides.append(f"{option_name or key}={format_option_value(value)}")
    definitions = {name: ", ".join(overrides) for name, overrides in overrides_by_section.items()}
    return [ReportSection("Training configuration", definitions=definitions)]
