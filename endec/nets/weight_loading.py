"""Partial loading of a state dict, with its keys checked."""

from collections.abc import Mapping

from torch import Tensor, nn

from endec.errors import InvalidValueError, format_item_list


def load_partial_state_dict(
    module: nn.Module, state_dict: Mapping[str, Tensor], optional_prefixes: tuple[str, ...]
) -> None:
    """Load `state_dict` into `module`. Only keys that start with one of `optional_prefixes` may lack on either side.

    Raises:
        InvalidValueError: If any other key is missing or unexpected.
    """
    result = module.load_state_dict(state_dict, strict=False)
    errors = [f"missing: {key}" for key in result.missing_keys if not key.startswith(optional_prefixes)]
    errors += [f"unexpected: {key}" for key in result.unexpected_keys if not key.startswith(optional_prefixes)]
    if errors:
        raise InvalidValueError(
            f"The weights do not match the layers of {type(module).__name__}:{format_item_list(errors)}"
        )
