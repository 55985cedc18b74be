"""The training config. Each field has the name of its key on the command line and in config.yaml."""

from endec.config.config_file import load_run_config
from endec.config.schema import Config
from endec.config.sections import (
    MASK_AUGMENTATION_KEYS,
    PAPER_OPTIMIZERS,
    PRETRAINED_MODEL_NAMES,
    AugmentConfig,
    DataConfig,
    InstantiableConfig,
    ModelConfig,
    OptimizerConfig,
    ScheduleConfig,
    TrainerConfig,
)
from endec.config.validation import validate_config

__all__ = [
    "MASK_AUGMENTATION_KEYS",
    "PAPER_OPTIMIZERS",
    "PRETRAINED_MODEL_NAMES",
    "AugmentConfig",
    "Config",
    "DataConfig",
    "InstantiableConfig",
    "ModelConfig",
    "OptimizerConfig",
    "ScheduleConfig",
    "TrainerConfig",
    "load_run_config",
    "validate_config",
]
