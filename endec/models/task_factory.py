"""The choice of the training method."""

from collections.abc import Sequence

from endec.labels import get_normal_index
from endec.models.distillation.distillation_task import DistillationTask
from endec.models.segmentation.segmentation_task import SegmentationTask
from endec.models.task import ClassificationTask, Task
from endec.nets import Net


def create_task(
    network: Net,
    classes: Sequence[str],
    *,
    class_weights: Sequence[float] | None,
    label_smoothing: float,
    distillation_weight: float,
) -> Task:
    """Create the task that `network` and the loss options call for. The default is plain classification."""
    if network.has_segmentation_head:
        return SegmentationTask(network, len(classes), get_normal_index(classes))
    if distillation_weight:
        return DistillationTask(class_weights, label_smoothing, distillation_weight)
    return ClassificationTask(class_weights, label_smoothing)
