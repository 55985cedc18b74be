"""The LightningModule that trains every network."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import torch
from lightning.pytorch.trainer.states import TrainerFn
from torch import Tensor, nn

from endec.data.batch import AnyBatch, get_images, to_batch
from endec.errors import InvalidValueError
from endec.inference.model_file import load_model, resolve_model_path
from endec.labels import get_normal_index
from endec.metrics.classification import flatten_metrics
from endec.migrations.hyperparameters_v2 import reset_unused_hyperparameters
from endec.models.hyperparameters import (
    ARGUMENT_BY_CONFIG_KEY,
    get_effective_regularization,
    get_fine_tuning_defaults,
    resolve_classes,
    validate_hyperparameters,
)
from endec.models.layer_table import format_layer_table
from endec.models.optimization import OptimizedModule
from endec.models.step_recorder import StepRecorder
from endec.models.task_factory import create_task
from endec.models.weight_transfer import transfer_weights
from endec.nets import create_network, to_class_logits
from endec.runtime import imports
from endec.runtime.argument_names import use_argument_names
from endec.runtime.plain_values import to_plain_value

_LOSS_NAMES = ("loss", "cross_entropy", "penalty")
# While a checkpoint is loaded: the arguments that the caller passed, as opposed to those that it stores.
_checkpoint_overrides: ContextVar[Collection[str] | None] = ContextVar("checkpoint_overrides", default=None)


class ScanModel(OptimizedModule):
    """A network with its loss, optimizer, scheduler and metrics. The defaults are the papers'.

    Args:
        classes: The class names, in the order of the target indices, or their number.
        num_classes: The number of classes. Unless it is the paper's, the classes are named "0", "1" and so on.
        architecture: The network, such as `resnet`. It is `custom` with `module`.
        module: A custom network. Pass it to `load_from_checkpoint` again.
        optimizer: `adam`, `adamax`, `rmsprop`, `adamw`, `muon`, `sgd`, or the dotted name of a class.
        lr: The initial or peak learning rate.
        l2: The paper's lambda, for EnDeC under its three optimizers. The loss is the cross-entropy plus
            `l2 * sum(w ** 2)` over the kernels of C5 and F1. The default is 0.0067, or 0 for pretrained weights.
        weight_decay: For the other optimizers, on all kernels. `auto` is 0.05, and None is the optimizer's default.
        schedule: `plateau`, `one_cycle`, `linear`, `cosine`, `constant`, or the dotted name of a class.
        optimizer_options: Further keyword arguments of the optimizer.
        schedule_options: Further keyword arguments of the scheduler.
        label_smoothing: The label smoothing of the training loss.
        class_weights: The weight of each class in the cross-entropy.
        distillation: The weight of the loss on a teacher's features, which EnDeC's training batches must then carry.
        **options: Options of the network class that `architecture` names.

    Raises:
        InvalidValueError: If an argument is unknown, is out of range, or would have no effect.

    Example:
        >>> model = ScanModel(["normal", "tumor"], module=my_network, optimizer="adamw")
        >>> Trainer(max_epochs=1).fit(model, train_loader)
    """

    architecture: str = "custom"

    @use_argument_names(ARGUMENT_BY_CONFIG_KEY)
    def __init__(
        self,
        classes: Sequence[str] | int | None = None,
        *,
        num_classes: int | None = None,
        architecture: str | None = None,
        module: nn.Module | None = None,
        optimizer: str = "adam",
        lr: float = 1e-3,
        l2: float | None = None,
        weight_decay: float | Literal["auto"] | None = "auto",
        schedule: str = "plateau",
        optimizer_options: Mapping[str, Any] | None = None,
        schedule_options: Mapping[str, Any] | None = None,
        label_smoothing: float = 0.0,
        class_weights: Sequence[float] | Tensor | None = None,
        distillation: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__()
        self.architecture = architecture or self.architecture
        self.classes = resolve_classes(to_plain_value(classes), to_plain_value(num_classes), self.architecture)
        options = to_plain_value(options)
        self.save_hyperparameters(ignore="module", logger=False)
        self._store_hyperparameters(
            optimizer=optimizer,
            lr=lr,
            l2=l2,
            weight_decay=weight_decay,
            schedule=schedule,
            optimizer_options=optimizer_options,
            schedule_options=schedule_options,
            label_smoothing=label_smoothing,
            class_weights=class_weights,
            distillation=distillation,
            **options,
        )
        self._resolve_optimization_classes()

        if module is not None:
            options = {"target": imports.get_qualified_name(type(module)), **options, "module": module}
        normal_index = get_normal_index(self.classes)
        self.net = create_network(self.architecture, len(self.classes), normal_index=normal_index, **options)
        self.task = create_task(
            self.net,
            self.classes,
            class_weights=self.hparams["class_weights"],
            label_smoothing=self.hparams["label_smoothing"],
            distillation_weight=self.hparams["distillation"],
        )
        for name, task_module in self.task.get_modules().items():
            self.add_module(name, task_module)
        self.example_input_array = self.net.create_example_input()
        # By stage: `train`, `val` or `test`, with a suffix such as `val_1` for further loaders.
        self.step_recorders: dict[str, StepRecorder] = defaultdict(partial(StepRecorder, self.classes))
        self.epoch_results = {}

    def _store_hyperparameters(self, **arguments: Any) -> None:
        """Validate `arguments`, and store them as values that a checkpoint loads with `weights_only=True`."""
        hyperparameters = {"classes": self.classes, "architecture": self.architecture, **to_plain_value(arguments)}
        overridden_names = _checkpoint_overrides.get()
        if overridden_names is not None:
            neutral_values = reset_unused_hyperparameters(hyperparameters)
            hyperparameters |= {name: value for name, value in neutral_values.items() if name not in overridden_names}
        validate_hyperparameters(hyperparameters)
        hyperparameters |= get_effective_regularization(hyperparameters)
        if "pretrained" in self.hparams:
            hyperparameters["pretrained"] = False  # A checkpoint holds every weight.
        self.hparams.update(to_plain_value(self.hparams) | hyperparameters)

    @classmethod
    def load_from_checkpoint(cls, *args: Any, **kwargs: Any) -> Self:
        """Load a Lightning checkpoint of this or an earlier release, without downloading pretrained weights."""
        token = _checkpoint_overrides.set(kwargs)
        try:
            return super().load_from_checkpoint(*args, **kwargs)
        finally:
            _checkpoint_overrides.reset(token)

    @classmethod
    def from_pretrained(cls, path: str | Path | None = None, **settings: Any) -> Self:
        """Load a trained model, in evaluation mode.

        With other classes, the model has a new classifier on the trained features. With another `in_channels`, its
        first convolution is adapted. With a `size` that changes their shape, its dense layers are new.

        Args:
            path: A model file or a run directory. The default is the pretrained model that comes with the package,
                which is loaded as the paper's network, without its segmentation head, unless `outline=True`.
            **settings: Arguments of the constructor, such as `num_classes`.

        Returns:
            The model.

        Raises:
            MissingFileError: If `path` does not exist.
            InvalidValueError: If `path` is not a model of this architecture.

        Example:
            >>> model = EnDeC.from_pretrained(num_classes=2)
        """
        model_path = resolve_model_path(path, cls.architecture)
        saved_model = load_model(model_path)
        if cls is not ScanModel and saved_model.architecture != cls.architecture:
            raise InvalidValueError(f"{model_path} holds a {saved_model.architecture} model, not {cls.architecture}.")
        defaults = get_fine_tuning_defaults(saved_model, settings)
        if cls is ScanModel:
            defaults["architecture"] = saved_model.architecture
        if model_path == resolve_model_path("packaged_endec"):
            defaults["outline"] = False
        model = cls(**defaults | settings)
        transfer_weights(saved_model, model.net, model.classes)
        return model.eval()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Describe the network in the checkpoint, so that `Classifier.load` can create it."""
        checkpoint["endec"] = {"architecture": self.architecture, "options": self.net.options}

    def forward(self, x: Tensor) -> Tensor:
        """Return the logits of (N, in_channels, size, size) images, given as floats in [0, 1] or as uint8."""
        return self.net(x)

    def forward_features(self, x: Tensor) -> Tensor:
        """Return the (N, C, H, W) output of the network's last block."""
        return self.net.forward_features(x)

    def forward_head(self, features: Tensor) -> Tensor:
        """Return the logits for the output of `forward_features`."""
        return self.net.forward_head(features)

    def forward_embedding(self, x: Tensor) -> Tensor:
        """Return (N, C) embeddings: the global average of `forward_features`."""
        return self.net.forward_embedding(x)

    @property
    def num_classes(self) -> int:
        """The number of classes."""
        return len(self.classes)

    def format_layer_table(self) -> str:
        """Return a table of each layer's output shape, parameter count and L2 penalty, as in the paper's Table 1."""
        return format_layer_table(self.net, self.hparams["l2"])

    def __str__(self) -> str:
        """Return the layer table for the papers' networks, and else the module tree."""
        if not self.net.has_pooled_blocks:
            return repr(self)
        return f"{type(self).__name__}, for the classes {', '.join(self.classes)}\n{self.format_layer_table()}"

    # Steps

    def _run_step(self, stage: str, input_batch: AnyBatch, dataloader_idx: int = 0) -> Tensor:
        """Compute the task's loss on one batch, and record the outputs for the epoch's metrics."""
        batch = to_batch(input_batch)
        output = self.task.run_step(self.net, batch, stage)
        recorder = self.step_recorders[f"{stage}_{dataloader_idx}" if dataloader_idx else stage]
        recorder.record_step(output, batch["targets"], self._compute_weight_norms())
        return output.loss

    def training_step(self, batch: AnyBatch, batch_idx: int = 0) -> Tensor:
        """Return the loss of a training batch, without the L2 penalty, whose gradient is applied as weight decay."""
        return self._run_step("train", batch)

    def validation_step(self, batch: AnyBatch, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        """Record the outputs for a validation batch."""
        self._run_step("val", batch, dataloader_idx)

    def test_step(self, batch: AnyBatch, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        """Record the outputs for a test batch."""
        self._run_step("test", batch, dataloader_idx)

    def predict_step(self, batch: Tensor | AnyBatch, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        """Return uncalibrated class probabilities. The batch needs no targets."""
        return to_class_logits(self(get_images(batch))).softmax(1)

    def on_train_batch_end(self, *args: Any) -> None:
        """Let the task update the weights that the optimizer does not train."""
        self.task.update_network(self.net)

    # Epochs

    def _log_epoch_metrics(self, stage: str) -> None:
        """Compute the epoch's metrics for each loader of `stage`, store them in `epoch_results`, and log them."""
        task_metrics = self.task.compute_epoch_metrics(stage)
        further_names = [name for name in self.step_recorders if name.startswith(f"{stage}_")]
        for name in [stage, *further_names]:
            results = self.step_recorders[name].compute_metrics(self.hparams["l2"], self.device)
            del self.step_recorders[name]
            if self.trainer.sanity_checking:
                continue
            self.epoch_results[name] = results | task_metrics
            losses = {key: results[key] for key in _LOSS_NAMES}
            self._log_values(name, flatten_metrics(results) | losses | task_metrics)

    def _log_values(self, stage: str, values: Mapping[str, float | None]) -> None:
        """Log the defined `values` of an epoch under the prefix `stage`.

        The cost of `self.log` grows with the square of the number of tags. So during training, the per-class and
        averaged metrics go directly to the loggers and to `callback_metrics`, where a callback can monitor them.
        """
        scalars = {f"{stage}/{name}": value for name, value in values.items() if value is not None}
        if self.trainer.state.fn == TrainerFn.FITTING:
            class_scalars = {tag: scalars.pop(tag) for tag in list(scalars) if tag.count("/") > 1}
            self.trainer.callback_metrics.update({tag: torch.tensor(value) for tag, value in class_scalars.items()})
            for logger in self.loggers:
                logger.log_metrics(class_scalars | {"epoch": self.current_epoch}, self.global_step - 1)
        self.log_dict(scalars, sync_dist=True)

    def on_train_epoch_start(self) -> None:
        """Log the epoch's initial learning rate, and discard the last validation results, which it may not renew."""
        self.log("learning_rate", self.trainer.optimizers[0].param_groups[0]["lr"], sync_dist=True)
        self.epoch_results.pop("val", None)
        self.step_recorders.clear()  # Of steps that were called outside the Trainer, or by its Tuner.

    def on_train_epoch_end(self) -> None:
        """Log the training metrics, and step the per-epoch schedulers."""
        self._log_epoch_metrics("train")
        self._step_epoch_schedulers()

    def on_validation_epoch_end(self) -> None:
        """Log the validation metrics."""
        self._log_epoch_metrics("val")

    def on_test_epoch_end(self) -> None:
        """Log the test metrics."""
        self._log_epoch_metrics("test")
