"""Initialization of a network from a trained one with other classes, input channels or input size."""

from collections.abc import Sequence

import torch
from torch import Tensor

from endec.inference.model_file import SavedModel
from endec.labels import TUMOR, TUMOR_TYPES
from endec.nets import Net
from endec.nets.endec import EnDeCNet
from endec.nets.segmentation_head import STATE_PREFIX, TYPE_CLASSIFIER_PREFIX
from endec.nets.weight_loading import load_partial_state_dict

_CONV_KERNEL_NDIM = 4
_NORMALIZATION_BUFFERS = ("mean", "std")


def _adapt_input_kernel(kernel: Tensor, in_channels: int) -> Tensor:
    """Repeat the first convolution's kernel for `in_channels`, so that equal channels give the same output."""
    grayscale_kernel = kernel.sum(1, keepdim=True)
    return grayscale_kernel.expand(-1, in_channels, -1, -1) / in_channels


@torch.no_grad()
def _copy_shared_class_weights(saved_model: SavedModel, network: Net, classes: Sequence[str]) -> None:
    """Copy the classifier's rows for the classes that both models have. `tumor` is the sum of the tumor types.

    After training on masks, EnDeC's F1 detects each type at 25 locations, and a few images cannot train a new F2 to
    sum those again.
    """
    source_rows = {name: [index] for index, name in enumerate(saved_model.classes)}
    source_rows.setdefault(TUMOR, [index for index, name in enumerate(saved_model.classes) if name in TUMOR_TYPES])
    for name, reduce_rows in ((f"{network.head}.weight", torch.sum), (f"{network.head}.bias", torch.mean)):
        for index, class_name in enumerate(classes):
            rows = source_rows.get(class_name)
            if rows:
                network.get_parameter(name)[index] = reduce_rows(saved_model.net.get_parameter(name)[rows], 0)


def transfer_weights(saved_model: SavedModel, network: Net, classes: Sequence[str]) -> None:
    """Copy the weights of `saved_model` into `network`, which has the same architecture.

    The classifier is new if the classes differ, and so are all dense layers if the input size changes their shape.
    The first convolution is adapted to the number of input channels. A segmentation head may be added or dropped.
    """
    source = saved_model.net
    state_dict = source.state_dict()
    target_state_dict = network.state_dict()
    new_prefixes: list[str] = []
    if saved_model.classes != list(classes):
        new_prefixes += [f"{network.head}.", TYPE_CLASSIFIER_PREFIX]
    if source.has_segmentation_head != network.has_segmentation_head:
        new_prefixes.append(STATE_PREFIX)
    if source.in_channels != network.in_channels:
        input_name = next(name for name, tensor in source.named_parameters() if tensor.ndim == _CONV_KERNEL_NDIM)
        state_dict[input_name] = _adapt_input_kernel(state_dict[input_name], network.in_channels)
        new_prefixes += _NORMALIZATION_BUFFERS
    dense_weights = {name: tensor for name, tensor in target_state_dict.items() if tensor.ndim == 2}
    dense_weights = {name: tensor for name, tensor in dense_weights.items() if not name.startswith(STATE_PREFIX)}
    has_new_dense_layers = any(tensor.shape[1] != state_dict[name].shape[1] for name, tensor in dense_weights.items())
    if has_new_dense_layers:
        new_prefixes += [name.removesuffix("weight") for name in dense_weights]

    optional_prefixes = tuple(new_prefixes)
    state_dict = {name: tensor for name, tensor in state_dict.items() if not name.startswith(optional_prefixes)}
    load_partial_state_dict(network, state_dict, optional_prefixes)
    has_shared_weight_classifier = isinstance(source, EnDeCNet) and source.has_segmentation_head
    if saved_model.classes != list(classes) and has_shared_weight_classifier and not has_new_dense_layers:
        _copy_shared_class_weights(saved_model, network, classes)
