"""Classification with an additional loss on a teacher's feature maps."""

from collections.abc import Sequence

from torch import nn
from torchmetrics import MeanMetric

from endec.data.batch import Batch
from endec.models.distillation.distillation_loss import FeatureDistillationLoss
from endec.models.task import ClassificationTask, StepOutput
from endec.nets import Net


class DistillationTask(ClassificationTask):
    """Cross-entropy plus, on training batches, `distillation_weight` times the feature distillation loss."""

    def __init__(
        self, class_weights: Sequence[float] | None, label_smoothing: float, distillation_weight: float
    ) -> None:
        super().__init__(class_weights, label_smoothing)
        self.distillation_weight = distillation_weight
        self.distillation_loss = FeatureDistillationLoss()
        self.mean_distillation_loss = MeanMetric(nan_strategy="disable")  # A NaN check would wait for the device.

    def get_modules(self) -> dict[str, nn.Module]:
        """Return the losses and the running mean of the distillation loss."""
        modules = {"distillation": self.distillation_loss, "mean_distillation_loss": self.mean_distillation_loss}
        return super().get_modules() | modules

    def run_step(self, network: Net, batch: Batch, stage: str) -> StepOutput:
        """Compute the loss of `batch`. A training batch must carry the teacher's features."""
        if stage != "train":
            return super().run_step(network, batch, stage)
        logits, feature_maps = network.forward_intermediates(batch["images"])
        feature_loss = self.distillation_loss(
            feature_maps, batch["teacher_features"], batch["has_valid_teacher_features"]
        )
        self.mean_distillation_loss.update(feature_loss.detach().expand(len(logits)))
        output = self.compute_loss(logits, batch["targets"], stage)
        return output._replace(loss=output.loss + self.distillation_weight * feature_loss)

    def compute_epoch_metrics(self, stage: str) -> dict[str, float | None]:
        """Return the mean distillation loss of a training epoch."""
        if stage != "train":
            return {}
        mean_loss = self.mean_distillation_loss.compute().item()
        self.mean_distillation_loss.reset()
        return {"distillation": mean_loss}
