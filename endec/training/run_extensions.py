"""What a config may add to classification from random weights: an `init` model, a teacher and masks."""

from collections.abc import Callable

from lightning.pytorch import Trainer

from endec.data.augment import AugmentationPipeline
from endec.data.module import ScanDataModule
from endec.data.prepared_data import PreparedData
from endec.inference.classifier import Classifier
from endec.models import ScanModel
from endec.training.checkpointer import Checkpointer
from endec.training.distillation_setup import prepare_teacher_features, resolve_existing_teacher
from endec.training.fine_tuning import load_initial_model
from endec.training.fine_tuning_scores import save_initial_scores
from endec.training.pretraining_fingerprints import load_pretraining_fingerprints, save_pretraining_fingerprints
from endec.training.run_context import RunContext
from endec.training.run_data import prepare_run_data


class RunExtensions:
    """The steps of a run in which fine-tuning, distillation and segmentation take part, if the config selects them.

    Args:
        run: The run.
        trainer: Its Trainer, whose device the `init` model and the teacher use.
        checkpointer: Its checkpointer, with the state of earlier epochs restored.
    """

    def __init__(self, run: RunContext, trainer: Trainer, checkpointer: Checkpointer) -> None:
        self._run = run
        self._trainer = trainer
        self._checkpointer = checkpointer
        self._is_resuming = bool(checkpointer.history)
        self._teacher_path = resolve_existing_teacher(run) if checkpointer.has_epochs_left(trainer) else None
        self._fingerprints = load_pretraining_fingerprints(run, self._teacher_path, resuming=self._is_resuming)

    def prepare_data(self) -> PreparedData:
        """Load and split the dataset, so that no image that the `init` model or the teacher knows is tested."""
        return prepare_run_data(self._run, self._fingerprints)

    def save_initial_state(self, data: PreparedData) -> None:
        """Store what the run needs to resume without those models: their fingerprints, and the scores of `init`."""
        run = self._run
        save_pretraining_fingerprints(run, self._fingerprints)
        if run.config.init and not self._is_resuming:
            initial_model = load_initial_model(run.config.init, run.config.model.architecture, run.custom_module)
            save_initial_scores(run.directory, Classifier(initial_model, self._trainer.strategy.root_device), data)

    def create_data_module(
        self, data: PreparedData, augmentation: AugmentationPipeline, train_run: Callable[[RunContext], PreparedData]
    ) -> ScanDataModule:
        """Create the DataModule, with masks or a teacher's features. `train_run` trains a teacher that is a config."""
        config = self._run.config
        features = prepare_teacher_features(self._run, self._teacher_path, data, self._trainer, train_run=train_run)
        return ScanDataModule.from_prepared(data, augmentation, config.seed, features, masks=config.model.outline)

    def finalize_run(self, model: ScanModel, data: PreparedData) -> None:
        """Calibrate, save and test `model`, which inherits the fingerprints of the `init` model and the teacher."""
        # Imported lazily, because it loads matplotlib, which would delay the first step.
        from endec.training.finalize import finalize_run

        finalize_run(self._run, model, data, self._trainer, self._checkpointer, self._fingerprints)
