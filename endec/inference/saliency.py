"""Grad-CAM saliency maps."""

import html
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from endec.io.data_urls import encode_image_url
from endec.nets import Net, to_class_logits
from endec.nets.base import UINT8_MAX

_MAX_GREEN_INTENSITY = 230
_MAX_OVERLAY_OPACITY = 0.6
_MAX_UNSMOOTHED_MAP_SIZE = 16  # Larger maps are noisy.
_NORMALIZATION_EPSILON = 1e-12


def apply_colormap(heatmap: np.ndarray) -> np.ndarray:
    """Map values in [0, 1] to RGB colors from red to yellow, as floats in [0, 255] along a new last axis."""
    red = np.full_like(heatmap, UINT8_MAX)
    green = _MAX_GREEN_INTENSITY * heatmap**2
    return np.stack([red, green, np.zeros_like(heatmap)], axis=-1)


@dataclass(frozen=True)
class Explanation:
    """The Grad-CAM heatmap of one slice, as `Classifier.explain` returns it. It renders as HTML in Jupyter.

    Attributes:
        label: The class that the heatmap explains.
        image: The network's input, uint8 of shape (size, size).
        heatmap: The saliency of each pixel, in [0, 1] and of shape (size, size).
    """

    label: str
    image: np.ndarray
    heatmap: np.ndarray

    @property
    def heat(self) -> np.ndarray:
        """An alias of `heatmap`."""
        return self.heatmap

    @property
    def overlay(self) -> np.ndarray:
        """The image blended with the red-to-yellow heatmap, uint8 of shape (size, size, 3)."""
        saliency = self.heatmap[..., None]
        background = self.image[..., None] * (1 - _MAX_OVERLAY_OPACITY * saliency)
        foreground = apply_colormap(self.heatmap) * _MAX_OVERLAY_OPACITY * saliency
        return np.rint(background + foreground).astype(np.uint8)

    def _repr_html_(self) -> str:
        """Render the image beside its overlay."""
        side_by_side = np.hstack([np.dstack([self.image] * 3), self.overlay])
        url = encode_image_url(Image.fromarray(side_by_side), "png")
        caption = f"Red to yellow marks the evidence for {html.escape(self.label)} (Grad-CAM)."
        return f'<figure><img src="{url}" width="448" alt="{caption}"><figcaption>{caption}</figcaption></figure>'


def _upsample_to_input(network: Net, saliency_map: Tensor) -> Tensor:
    """Resample a (1, 1, h, h) `saliency_map` to (size, size), aligning each location with its receptive field."""
    map_size = saliency_map.shape[-1]
    geometry = network.get_feature_map_geometry(map_size)
    map_coordinates = (torch.arange(network.size, device=saliency_map.device) - geometry.offset) / geometry.stride
    normalized_coordinates = (2 * map_coordinates + 1) / map_size - 1
    grid = torch.stack(torch.meshgrid(normalized_coordinates, normalized_coordinates, indexing="xy"), dim=-1)
    return F.grid_sample(saliency_map, grid[None], mode="bicubic", align_corners=False)[0, 0]


def compute_grad_cam(network: Net, image: Tensor, class_index: int) -> np.ndarray:
    """Compute the (size, size) heatmap of `class_index` for one uint8 `image` of shape (1, 1, size, size).

    The gradients weight the features elementwise (the HiResCAM variant). Classic Grad-CAM first averages them over
    space, which suits only networks that end in global pooling. On those networks the two methods agree.
    """
    with torch.inference_mode(False), torch.enable_grad():
        outputs, feature_maps = network.forward_intermediates((image.clone() / UINT8_MAX).requires_grad_())
        logits = to_class_logits(outputs)[0]
        feature_map = feature_maps[network.saliency_map_index]
        (gradient,) = torch.autograd.grad(logits[class_index] - logits.mean(), feature_map, materialize_grads=True)
    saliency_map = (gradient * feature_map.detach()).sum(1, keepdim=True).relu()
    if saliency_map.shape[-1] > _MAX_UNSMOOTHED_MAP_SIZE:
        saliency_map = F.avg_pool2d(saliency_map, kernel_size=3, stride=1, padding=1)
    heatmap = _upsample_to_input(network, saliency_map).relu()
    return (heatmap / heatmap.max().clamp(min=_NORMALIZATION_EPSILON)).cpu().numpy()
