"""A timm backbone under a linear classifier, for transfer learning."""

import math
from collections.abc import Mapping
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from endec.errors import EndecError, InvalidValueError, import_extra
from endec.nets.base import Net, validate_dropout, validate_in_channels

_DEFAULT_NAME = "resnet18"
_SEGMENTATION_STAGE_COUNT = 3


def _get_pretrained_config(name: str) -> Any:
    """Return timm's `PretrainedCfg` for the model `name`."""
    timm = import_extra("timm", "timm")
    # timm also accepts `hf-hub:...` and `local-dir:...`, with which a model file could point to other files.
    if not isinstance(name, str) or ":" in name or not timm.is_model(name):
        raise InvalidValueError(f"timm has no model {name!r}. See timm.list_models(pretrained=True).")
    try:
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:  # The tag after the dot names no weights of that model.
        raise InvalidValueError(f"timm has no model {name!r}: {error}") from error


def _create_backbone(name: str, pretrained: bool, size: int | None, in_channels: int) -> Any:
    """Create the timm model `name` without its classifier."""
    timm = import_extra("timm", "timm")
    size_options = {"img_size": size} if _get_pretrained_config(name).fixed_input_size and size else {}
    try:
        return timm.create_model(name, pretrained=pretrained, num_classes=0, in_chans=in_channels, **size_options)
    except Exception as error:  # Each download library has its own exception types.
        raise EndecError(f"Could not load {name}: {error}\nFor random weights: model.pretrained=false.") from error


class TimmNet(Net):
    """A timm backbone whose last feature map is averaged, also for transformers, so that Grad-CAM works on all.

    Args:
        num_classes: The number of outputs.
        name: The name of a timm model.
        pretrained: Whether to download its pretrained weights.
        freeze: The number of leading stages, as listed in timm's `feature_info`, that are not trained.
        dropout: The dropout probability before the classifier.
        size: The input size. The default is that of the pretrained weights.
        in_channels: The channels of the input, 3 by default. timm adapts the first convolution.
    """

    architecture = "timm"
    head = "output"
    saliency_map_index = 0
    stage_count = 1  # The number of trailing stages that `blocks` returns.
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        num_classes: int = 4,
        *,
        name: str = _DEFAULT_NAME,
        pretrained: bool = False,
        freeze: int = 0,
        dropout: float = 0,
        size: int | None = None,
        in_channels: int | None = None,
    ) -> None:
        super().__init__()
        self.name = name
        self.in_channels = validate_in_channels(in_channels)
        self.backbone = _create_backbone(name, pretrained, size, self.in_channels)
        self.frozen_batch_norms: list[nn.Module] = []
        pretrained_config = self.backbone.pretrained_cfg
        self.size = size or pretrained_config["input_size"][-1]
        for statistic in ("mean", "std"):
            values = torch.tensor(pretrained_config[statistic]).view(1, -1, 1, 1)
            is_per_channel = values.shape[1] == self.in_channels
            self.register_buffer(statistic, values if is_per_channel else values.mean(1, keepdim=True))
        feature_count = self._probe_backbone()
        self.dropout = validate_dropout(dropout)
        self.output = nn.Linear(feature_count, num_classes)
        if freeze:
            self._freeze_stages(freeze)
        self.train()

    @classmethod
    def get_default_size(cls, options: Mapping[str, Any]) -> int:
        """Return the input size of the backbone's pretrained weights."""
        return _get_pretrained_config(options.get("name", _DEFAULT_NAME)).input_size[-1]

    @torch.enable_grad()
    def _probe_backbone(self) -> int:
        """Run the backbone once, freeze the parameters that it does not use, and return its channel count.

        DDP rejects trainable parameters without a gradient, such as the remains of timm's own head.
        """
        try:
            features = self.eval().forward_features(self.create_example_input())
        except (AssertionError, RuntimeError) as error:
            raise InvalidValueError(f"{self.name} cannot take images of data.size={self.size}: {error}") from error
        features.sum().backward()
        for parameter in self.backbone.parameters():
            parameter.requires_grad_(parameter.grad is not None)
            parameter.grad = None
        return features.shape[1]

    def _freeze_stages(self, stage_count: int) -> None:
        """Freeze every module up to the end of the first `stage_count` stages."""
        stages = getattr(self.backbone, "feature_info", [])
        if not 0 < stage_count <= len(stages):
            raise InvalidValueError(f"model.freeze must be from 0 to {len(stages)} for {self.name}, got {stage_count}.")
        modules = list(self.backbone.modules())
        last_stage = self.backbone.get_submodule(stages[stage_count - 1]["module"])
        last_module = list(last_stage.modules())[-1]
        for module in modules[: modules.index(last_module) + 1]:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)
            if isinstance(module, nn.BatchNorm2d):
                self.frozen_batch_norms.append(module)

    def train(self, mode: bool = True) -> Self:
        """Set the training mode, but keep the running statistics of the frozen stages constant."""
        super().train(mode)
        for module in self.frozen_batch_norms:
            module.eval()
        return self

    def _normalize(self, x: Tensor) -> Tensor:
        """Normalize the images as the pretrained weights expect. Grayscale is broadcast to three channels."""
        return ((x - self.mean) / self.std).contiguous(memory_format=torch.channels_last)

    def forward_last_stages(self, x: Tensor, stage_count: int) -> list[Tensor]:
        """Return the (N, C, H, W) outputs of the backbone's last `stage_count` stages."""
        return self.backbone.forward_intermediates(self._normalize(x), indices=stage_count, intermediates_only=True)

    def blocks(self, x: Tensor) -> list[Tensor]:
        """Return the outputs of the last `stage_count` stages, converted to (N, C, H, W)."""
        if self.stage_count > 1:
            return self.forward_last_stages(x, self.stage_count)
        features = self.backbone.forward_features(self._normalize(x))
        if features.ndim == 3:  # (N, tokens, C), with the class tokens first
            map_size = math.isqrt(features.shape[1] - getattr(self.backbone, "num_prefix_tokens", 0))
            patch_tokens = features[:, -(map_size**2) :]
            return [patch_tokens.unflatten(1, (map_size, map_size)).permute(0, 3, 1, 2)]
        is_channels_first = features.shape[2] == features.shape[3]
        return [features if is_channels_first else features.permute(0, 3, 1, 2)]

    def forward_head(self, features: Tensor) -> Tensor:
        """Apply global average pooling, dropout and the linear classifier."""
        return self.output(F.dropout(features.mean((2, 3)), self.dropout, self.training))

    def add_segmentation_head(self, num_classes: int, normal_index: int | None) -> None:
        """Add a segmentation head on the backbone's last three stages."""
        if not hasattr(self.backbone, "forward_intermediates"):
            raise InvalidValueError(
                f"{self.name} does not return intermediate feature maps, which model.outline requires."
            )
        self.stage_count = _SEGMENTATION_STAGE_COUNT
        self.saliency_map_index = 1
        super().add_segmentation_head(num_classes, normal_index)
