"""The networks, as plain `nn.Module`s."""

from endec.nets.base import Net, to_class_logits
from endec.nets.registry import NETWORK_CLASSES, create_network, get_input_size, get_network_class

__all__ = ["NETWORK_CLASSES", "Net", "create_network", "get_input_size", "get_network_class", "to_class_logits"]
