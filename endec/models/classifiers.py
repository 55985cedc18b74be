"""One LightningModule for each architecture, with all of its options in its signature."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from torch import Tensor

from endec.inference.model_file import load_model, resolve_model_path
from endec.models.hyperparameters import FINE_TUNING_L2
from endec.models.lightning_module import ScanModel
from endec.models.weight_transfer import transfer_weights
from endec.nets.base import RGB_CHANNEL_COUNT

_COMMON_ARGUMENTS = """\
    classes: The class names, in the order of the target indices, or their number.
    num_classes: The number of classes. Unless it is the paper's, the classes are named "0", "1" and so on.
    in_channels: The channels of the input. With 3, grayscale input is accepted too.
    size: The height and width of the input, in pixels.
    outline: Whether to add a segmentation head, which is trained on the batches of `ScanDataModule(masks=True)`.
    optimizer: `adam`, `adamax`, `rmsprop`, `adamw`, `muon`, `sgd`, or the dotted name of a class.
    lr: The initial or peak learning rate.
    l2: The paper's lambda on the kernels of EnDeC's C5 and F1, under `adam`, `adamax` and `rmsprop`. The default is
        0.0067, or 0 for pretrained weights.
    weight_decay: For the other optimizers, on all kernels. `auto` is 0.05, and None is the optimizer's default.
    schedule: `plateau`, `one_cycle`, `linear`, `cosine`, `constant`, or the dotted name of a class.
    optimizer_options: Further keyword arguments of the optimizer.
    schedule_options: Further keyword arguments of the scheduler.
    label_smoothing: The label smoothing of the training loss.
    class_weights: The weight of each class in the cross-entropy."""


def _document_common_arguments[T: type](cls: T) -> T:
    """Insert the arguments that all models share into the class docstring, as `torch.optim` does."""
    cls.__doc__ = (cls.__doc__ or "").replace("    {common_arguments}", _COMMON_ARGUMENTS)
    return cls


def _get_arguments(constructor_locals: Mapping[str, Any]) -> dict[str, Any]:
    """Return a constructor's arguments from its `locals()`. Three channels are the default, which is not stored."""
    arguments = {name: value for name, value in constructor_locals.items() if name not in ("self", "__class__")}
    if arguments["in_channels"] == RGB_CHANNEL_COUNT:
        del arguments["in_channels"]
    return arguments


@_document_common_arguments
class EnDeC(ScanModel):
    """The EnDeC CNN. The defaults are the paper's: four classes, 224 x 224 images and 959,908 parameters.

    Args:
        {common_arguments}
        pretrained: Whether to start from the weights that come with the package. See `from_pretrained`.
        standardize: Whether to scale each image to zero mean and unit variance. The default is `pretrained`.
        dropout: The dropout probability before each dense layer.
        distillation: The weight of the loss on a teacher's features, which training batches must then carry.

    Raises:
        InvalidValueError: If an argument is out of range, or would have no effect.

    Example:
        >>> EnDeC(optimizer="adamax")(torch.rand(2, 3, 224, 224)).shape
        torch.Size([2, 4])
        >>> EnDeC(num_classes=2, in_channels=4, size=240)(torch.rand(2, 4, 240, 240)).shape
        torch.Size([2, 2])
    """

    architecture = "endec"

    def __init__(
        self,
        classes: Sequence[str] | int | None = None,
        *,
        num_classes: int | None = None,
        in_channels: int = 3,
        size: int = 224,
        pretrained: bool = False,
        standardize: bool | None = None,
        dropout: float = 0.0,
        outline: bool = False,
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
    ) -> None:
        arguments = _get_arguments(locals())
        del arguments["pretrained"]
        saved_model = load_model(resolve_model_path("packaged_endec")) if pretrained else None
        if standardize is None:
            arguments["standardize"] = saved_model is not None and saved_model.net.options["standardize"]
        if pretrained and l2 is None:
            arguments["l2"] = FINE_TUNING_L2
        super().__init__(**arguments)
        if saved_model is not None:
            transfer_weights(saved_model, self.net, self.classes)


class _BinaryCNN(ScanModel):
    """The constructor of the binary paper's three models."""

    def __init__(
        self,
        classes: Sequence[str] | int | None = None,
        *,
        num_classes: int | None = None,
        in_channels: int = 3,
        size: int | None = None,
        outline: bool = False,
        optimizer: str = "adam",
        lr: float = 1e-3,
        l2: float | None = None,
        weight_decay: float | Literal["auto"] | None = "auto",
        schedule: str = "plateau",
        optimizer_options: Mapping[str, Any] | None = None,
        schedule_options: Mapping[str, Any] | None = None,
        label_smoothing: float = 0.0,
        class_weights: Sequence[float] | Tensor | None = None,
    ) -> None:
        super().__init__(**_get_arguments(locals()))


@_document_common_arguments
class StandardCNN(_BinaryCNN):
    """The binary paper's standard CNN, for 150 x 150 images. With two classes, its one output is the tumor logit.

    Args:
        {common_arguments}
    """

    architecture = "standard_cnn"


@_document_common_arguments
class MultilayerCNN(_BinaryCNN):
    """The multi-layer CNN of the binary paper's table, for 150 x 150 images. With two classes, it has one logit.

    Args:
        {common_arguments}
    """

    architecture = "multilayer_cnn"


@_document_common_arguments
class MultilayerWideCNN(_BinaryCNN):
    """The multi-layer CNN of the binary paper's text, for 224 x 224 images, with one logit for each class.

    Args:
        {common_arguments}
    """

    architecture = "multilayer_wide_cnn"


@_document_common_arguments
class TimmModel(ScanModel):
    """Any timm backbone under a linear classifier. The default `size` is that of its pretrained weights.

    Args:
        {common_arguments}
        name: The name of a timm model.
        pretrained: Whether to download its pretrained weights.
        freeze: The number of leading stages that are not trained.
        dropout: The dropout probability before the classifier.

    Example:
        >>> model = TimmModel(name="resnet18", pretrained=True, num_classes=2, optimizer="adamw")
    """

    architecture = "timm"

    def __init__(
        self,
        classes: Sequence[str] | int | None = None,
        *,
        num_classes: int | None = None,
        in_channels: int = 3,
        size: int | None = None,
        name: str = "resnet18",
        pretrained: bool = False,
        freeze: int = 0,
        dropout: float = 0.0,
        outline: bool = False,
        optimizer: str = "adam",
        lr: float = 1e-3,
        l2: float | None = None,
        weight_decay: float | Literal["auto"] | None = "auto",
        schedule: str = "plateau",
        optimizer_options: Mapping[str, Any] | None = None,
        schedule_options: Mapping[str, Any] | None = None,
        label_smoothing: float = 0.0,
        class_weights: Sequence[float] | Tensor | None = None,
    ) -> None:
        super().__init__(**_get_arguments(locals()))
