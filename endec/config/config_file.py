"""Loading of a run's config.yaml, in any released format."""

from pathlib import Path
from typing import Any

import yaml

from endec.config.schema import Config
from endec.config.validation import validate_config
from endec.errors import EndecError, InvalidValueError
from endec.migrations.run_config import migrate_config_v1

CONFIG_FORMAT = 2  # A config.yaml without the `format` key has format 1.


def load_run_config(path: Path) -> dict[str, Any]:
    """Load a run's config.yaml and return its values in the current format, without interpolation or imports."""
    try:
        values = yaml.safe_load(path.read_text(encoding="utf-8"))
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise EndecError(f"Cannot read the run config {path}: {getattr(error, 'strerror', error)}") from error
    try:
        if "format" not in values:
            values = migrate_config_v1(values)
        elif values["format"] > CONFIG_FORMAT:
            raise EndecError(
                f"it has format {values['format']}, but this version supports up to format {CONFIG_FORMAT}. "
                "Upgrade endec."
            )
        return validate_config(Config, values).to_dict()
    except (AttributeError, KeyError, TypeError) as error:
        raise InvalidValueError(f"{path} is not a run config.") from error
    except EndecError as error:
        raise InvalidValueError(f"Cannot load {path}: {error}") from error
