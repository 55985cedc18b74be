"""The optimizer and scheduler hooks of the LightningModule."""

from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, OneCycleLR, ReduceLROnPlateau

from endec.config import PAPER_OPTIMIZERS
from endec.errors import validate_choice
from endec.models.optim import FUSED_OPTIMIZERS, OPTIMIZERS
from endec.models.schedulers import SCHEDULERS, create_scheduler_config
from endec.nets import Net
from endec.runtime import imports

_PLACEHOLDER_STEP_COUNT = 100  # For a scheduler that is created only to validate its options.


def _resolve_class(setting: str, name: str, built_in: Mapping[str, Any], base_class: type) -> Any:
    """Return the entry `name` of `built_in`, or the subclass of `base_class` that a dotted `name` refers to."""
    if "." in str(name):
        return imports.resolve_target(name, base_class)
    validate_choice(setting, name, built_in)
    return built_in[name]


class OptimizedModule(LightningModule):
    """A LightningModule that builds the optimizer, the L2 penalty and the scheduler that its `hparams` name."""

    net: Net
    epoch_results: dict[str, dict[str, Any]]

    def _resolve_optimization_classes(self) -> None:
        """Look up the optimizer and the scheduler now, while the caller's import allowlist applies."""
        self._optimizer_factory = _resolve_class("optimizer", self.hparams["optimizer"], OPTIMIZERS, Optimizer)
        self._scheduler_factory = _resolve_class("schedule", self.hparams["schedule"], SCHEDULERS, LRScheduler)

    def _get_regularized_weights(self) -> list[Tensor]:
        """Return the kernels that carry the L2 penalty. Only the paper's optimizers apply it."""
        if self.hparams["optimizer"] not in PAPER_OPTIMIZERS:
            return []
        return [getattr(self.net, name).weight for name in self.net.regularized_layers]

    def _compute_weight_norms(self) -> list[Tensor]:
        """Return the L2 norm of each regularized kernel."""
        return [torch.linalg.vector_norm(weight.detach()) for weight in self._get_regularized_weights()]

    def compute_l2_penalty(self) -> Tensor:
        """Return the L2 term of the loss, without a gradient: the optimizer applies that as weight decay."""
        squared_norms = (norm.square() for norm in self._compute_weight_norms())
        return self.hparams["l2"] * sum(squared_norms, torch.zeros((), device=self.device))

    def _get_parameter_groups(self) -> list[dict[str, Any]]:
        """Split the trainable parameters into those with weight decay and those without."""
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        if self.hparams["optimizer"] in PAPER_OPTIMIZERS:
            weight_decay = 2 * self.hparams["l2"]  # The gradient of l2 * w ** 2 is 2 * l2 * w.
            decayed = set(self._get_regularized_weights())
        elif self.hparams["weight_decay"] is None:
            return [{"params": parameters}]
        else:
            weight_decay = self.hparams["weight_decay"]
            decayed = {parameter for parameter in parameters if parameter.ndim > 1}
        return [
            {"params": [parameter for parameter in parameters if parameter in decayed], "weight_decay": weight_decay},
            {"params": [parameter for parameter in parameters if parameter not in decayed], "weight_decay": 0.0},
        ]

    def create_optimizer(self) -> Optimizer:
        """Create the optimizer, with the fastest implementation that the Trainer's settings allow."""
        options = dict(self.hparams["optimizer_options"] or {})
        trainer = self._trainer
        if self.hparams["optimizer"] in FUSED_OPTIMIZERS:
            clips_gradients = trainer is not None and trainer.gradient_clip_val  # Lightning cannot clip a fused step.
            options.setdefault("fused", self.device.type in ("cpu", "cuda") and not clips_gradients)
        if self.hparams["optimizer"] == "muon":
            options.setdefault("bfloat16", trainer is not None and trainer.precision == "bf16-mixed")
        parameter_groups = self._get_parameter_groups()
        return imports.call_with_validation(self._optimizer_factory, parameter_groups, lr=self.hparams["lr"], **options)

    def validate_optimizer(self) -> None:
        """Create the optimizer and its scheduler once, so that an invalid option is rejected before training."""
        options = self.hparams["schedule_options"] or {}
        optimizer = self.create_optimizer()
        create_scheduler_config(self._scheduler_factory, optimizer, lambda: _PLACEHOLDER_STEP_COUNT, options)

    def configure_optimizers(self) -> Any:
        """Return the optimizer and, unless the learning rate is constant, its scheduler."""
        optimizer = self.create_optimizer()
        scheduler_config = create_scheduler_config(
            self._scheduler_factory,
            optimizer,
            lambda: int(self.trainer.estimated_stepping_batches),
            self.hparams["schedule_options"] or {},
        )
        if scheduler_config is None:
            return {"optimizer": optimizer}
        return {"optimizer": optimizer, "lr_scheduler": scheduler_config}

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        """Step a per-step scheduler.

        A per-epoch scheduler is stepped in `on_train_epoch_end`. Lightning would step it after the checkpoint is
        written, and a resumed run would then lag by one epoch.
        """
        is_finished = isinstance(scheduler, OneCycleLR) and scheduler.last_epoch >= scheduler.total_steps
        if self.trainer.lr_scheduler_configs[0].interval == "step" and not is_finished:
            scheduler.step()

    def _step_epoch_schedulers(self) -> None:
        """Step the per-epoch schedulers. A plateau scheduler gets the validation loss, or else the training loss."""
        monitored_results = self.epoch_results.get("val" if self.trainer.enable_validation else "train")
        for config in self.trainer.lr_scheduler_configs:
            if isinstance(config.scheduler, ReduceLROnPlateau):
                if monitored_results:
                    config.scheduler.step(monitored_results["loss"])
            elif config.interval == "epoch":
                config.scheduler.step()
