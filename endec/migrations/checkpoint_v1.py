"""Format 1 of Lightning checkpoints, which does not record the architecture of its network."""

from collections.abc import Container, Mapping
from typing import Any

# The first of these names that a state dict contains identifies its architecture.
_ARCHITECTURE_BY_WEIGHT_NAME = {
    "C1.weight": "endec",
    "mean": "timm",
    "convs.3.weight": "multilayer_cnn",
    "dense.1.weight": "multilayer_wide_cnn",
}
_FALLBACK_ARCHITECTURE = "standard_cnn"
_NETWORK_OPTION_NAMES = ("name", "standardize")


def _infer_architecture(weight_names: Container[str]) -> str:
    """Infer the architecture from the keys of a network's state dict."""
    for weight_name, architecture in _ARCHITECTURE_BY_WEIGHT_NAME.items():
        if weight_name in weight_names:
            return architecture
    return _FALLBACK_ARCHITECTURE


def infer_network_config(weights: Mapping[str, Any], hyperparameters: Mapping[str, Any]) -> dict[str, Any]:
    """Infer the `architecture` and `options` that later formats store under the checkpoint key `endec`."""
    options = {name: hyperparameters[name] for name in _NETWORK_OPTION_NAMES if name in hyperparameters}
    return {"architecture": _infer_architecture(weights), "options": options}
