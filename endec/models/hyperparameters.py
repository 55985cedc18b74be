"""Validation of a LightningModule's arguments, by the rules of the config schema."""

from collections.abc import Mapping
from typing import Any

from endec.config import PAPER_OPTIMIZERS, Config, validate_config
from endec.errors import InvalidValueError
from endec.inference.model_file import SavedModel
from endec.labels import BINARY_CLASSES, NORMAL, TUMOR_TYPES, sort_classes
from endec.nets import get_network_class
from endec.nets.endec import EnDeCNet

PAPER_L2 = 0.0067
# On weights that were trained without an L2 penalty, the paper's would outweigh the cross-entropy and pull them to 0.
FINE_TUNING_L2 = 0.0
DEFAULT_WEIGHT_DECAY = 0.05

_NETWORK_OPTIONS = ("architecture", "dropout", "freeze", "in_channels", "input_channels", "l2", "name", "outline")
ARGUMENT_BY_CONFIG_KEY = {
    **{f"model.{name}": name for name in (*_NETWORK_OPTIONS, "pretrained", "standardize")},
    "data.size": "size",
    "optimizer": "optimizer",
    "optimizer.lr": "lr",
    "optimizer.weight_decay": "weight_decay",
}


def resolve_classes(classes: Any, num_classes: Any, architecture: str) -> list[str]:
    """Return the class names. A count alone gives the paper's classes if it matches them, and else "0", "1", ..."""
    if isinstance(classes, int) and num_classes in (None, classes):
        return resolve_classes(None, classes, architecture)
    if classes is None:
        is_binary = get_network_class(architecture).is_binary
        paper_classes = sort_classes(BINARY_CLASSES if is_binary else [NORMAL, *TUMOR_TYPES])
        if num_classes in (None, len(paper_classes)):
            return paper_classes
        if type(num_classes) is not int or num_classes < len(BINARY_CLASSES):
            raise InvalidValueError(
                f"num_classes must be an integer of at least 2, got {num_classes!r}. "
                "For features without a classifier, call forward_features or forward_embedding."
            )
        return [str(index) for index in range(num_classes)]
    if not isinstance(classes, list | tuple):
        raise InvalidValueError(f'classes must be a list of names, such as ["normal", "tumor"], got {classes!r}.')
    names = [str(name) for name in classes]
    if len(set(names)) != len(names) or len(names) < len(BINARY_CLASSES):
        raise InvalidValueError(f"classes must hold at least two names, each of them once, got {names}.")
    if num_classes not in (None, len(names)):
        raise InvalidValueError(f"num_classes is {num_classes}, but classes holds {len(names)} names.")
    return names


def _validate_loss_options(hyperparameters: Mapping[str, Any]) -> None:
    """Reject the loss options that have no config key of the same meaning, where they are invalid or unused."""
    class_weights = hyperparameters["class_weights"]
    class_count = len(hyperparameters["classes"])
    if class_weights is not None and not (len(class_weights) == class_count and min(class_weights) >= 0):
        raise InvalidValueError(f"class_weights must hold {class_count} values of at least 0, got {class_weights}.")
    if class_weights is not None and hyperparameters.get("outline"):
        raise InvalidValueError("class_weights has no effect with model.outline=true, which has its own loss.")


def validate_hyperparameters(hyperparameters: Mapping[str, Any]) -> None:
    """Raise `InvalidValueError` for a value that is out of range or that would have no effect."""
    architecture = hyperparameters["architecture"]
    weight_decay = hyperparameters["weight_decay"]
    values = {
        "model": {
            "architecture": architecture,
            "l2": hyperparameters["l2"],
            "outline": hyperparameters.get("outline", False),
        },
        "optimizer": {
            "name": hyperparameters["optimizer"],
            "lr": hyperparameters["lr"],
            "weight_decay": None if weight_decay == "auto" else weight_decay,
        },
        "data": {"size": hyperparameters.get("size")},
        "label_smoothing": hyperparameters["label_smoothing"],
    }
    if hyperparameters["distillation"]:
        values |= {"teacher": "auto", "distillation": hyperparameters["distillation"]}
        if hyperparameters.get("size") not in (None, EnDeCNet.size):
            raise InvalidValueError(f"Distillation requires data.size={EnDeCNet.size}, got {hyperparameters['size']}.")
    validate_config(Config, values)
    if hyperparameters["l2"] and not get_network_class(architecture).regularized_layers:
        raise InvalidValueError(f"model.l2 has no effect with model={architecture}. Use optimizer=adamw.")
    _validate_loss_options(hyperparameters)


def get_effective_regularization(hyperparameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of `l2` and `weight_decay` that the optimizer applies."""
    if hyperparameters["optimizer"] not in PAPER_OPTIMIZERS:
        weight_decay = hyperparameters["weight_decay"]
        return {"l2": 0.0, "weight_decay": DEFAULT_WEIGHT_DECAY if weight_decay == "auto" else weight_decay}
    l2 = hyperparameters["l2"]
    if l2 is None:
        is_regularized = bool(get_network_class(hyperparameters["architecture"]).regularized_layers)
        l2 = PAPER_L2 if is_regularized else 0.0
    return {"l2": l2, "weight_decay": "auto"}


def get_fine_tuning_defaults(saved_model: SavedModel, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the constructor arguments that continue from `saved_model`, beside the `arguments` that the user gave."""
    defaults = saved_model.net.options | {"l2": FINE_TUNING_L2}
    if arguments.get("num_classes") in (None, len(saved_model.classes)):
        defaults["classes"] = saved_model.classes
    return defaults
