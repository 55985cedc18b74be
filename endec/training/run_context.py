"""The description of one training run."""

from dataclasses import dataclass
from pathlib import Path

from torch import nn

from endec.config import Config
from endec.data.prepared_data import Fold
from endec.training.split_reference import SplitReference


@dataclass(frozen=True)
class RunContext:
    """The config, directory and cross-validation fold of one training run.

    Attributes:
        config: The validated config.
        directory: The run directory.
        fold: The run's zero-based fold index and the number of folds, in cross-validation.
        custom_module: The network that was passed to `train(model=...)`, if any.
        earlier_fold_directories: The run directories of the folds that precede `fold`.
        split_reference: An earlier run on the same dataset, whose split this run shares.
    """

    config: Config
    directory: Path
    fold: Fold | None = None
    custom_module: nn.Module | None = None
    earlier_fold_directories: tuple[Path, ...] = ()
    split_reference: SplitReference | None = None
