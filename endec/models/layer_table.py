"""A network's layers as a table, in the form of the EnDeC paper's Table 1."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from endec.nets import Net

_COLUMNS = ("Layer", "Type", "Output", "After pooling", "Parameters", "L2")


def _format_shape(shape: torch.Size) -> str:
    """Format the shape of one sample, without the batch dimension."""
    return " x ".join(map(str, shape[1:]))


def _record_output_shapes(network: Net) -> tuple[dict[str, torch.Size], list[torch.Size]]:
    """Return the output shape of each layer with parameters, in call order, and the shape of each block's output."""
    layer_names = {layer: name for name, layer in network.named_modules() if list(layer.parameters(recurse=False))}
    output_shapes = {}

    def record_shape(layer: nn.Module, inputs: Any, output: Any) -> None:
        if isinstance(output, Tensor):
            output_shapes[layer_names[layer]] = output.shape

    for layer in layer_names:
        layer.register_forward_hook(record_shape)
    with torch.no_grad():
        _, feature_maps = network.forward_intermediates(network.create_example_input())
    return output_shapes, [feature_map.shape for feature_map in feature_maps]


def format_layer_table(network: Net, l2: float) -> str:
    """Format each layer's output shape before and after 2 x 2 pooling, its parameter count and its L2 penalty."""
    network = copy.deepcopy(network).cpu().float().eval()
    output_shapes, block_shapes = _record_output_shapes(network)
    rows = [_COLUMNS]
    for name, shape in output_shapes.items():
        layer = network.get_submodule(name)
        pooled_shape = torch.Size([*shape[:2], *(size // 2 for size in shape[2:])])
        is_pooled = network.has_pooled_blocks and pooled_shape in block_shapes
        parameter_count = sum(parameter.numel() for parameter in layer.parameters(recurse=False))
        rows.append(
            (
                name,
                type(layer).__name__,
                _format_shape(shape),
                _format_shape(pooled_shape) if is_pooled else "",
                f"{parameter_count:,}",
                f"{l2:g}" if l2 and name in network.regularized_layers else "",
            )
        )
    rows.append(("Total", "", "", "", f"{sum(parameter.numel() for parameter in network.parameters()):,}", ""))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(field.ljust(width) for field, width in zip(row, widths, strict=True)) for row in rows]
    return "\n".join(line.rstrip() for line in lines)
