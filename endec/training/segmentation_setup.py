"""The network options and the data requirements of a run with `model.outline=true`."""

from typing import Any

from endec.config import Config
from endec.data.prepared_data import PreparedData
from endec.errors import InvalidValueError
from endec.labels import NORMAL
from endec.nets import get_network_class


def get_segmentation_options(config: Config) -> dict[str, Any]:
    """Return the network option that adds the segmentation head, or no options without `model.outline`."""
    return {"outline": True} if config.model.outline else {}


def validate_segmentation_setup(config: Config, data: PreparedData) -> None:
    """Raise `EndecError` if `model.outline` is set but there are no training masks or the patch size is unsupported."""
    if not config.model.outline:
        return
    training_indices = data.get_split_indices("train")
    has_mask = data.mask_cache.has_mask[training_indices]
    is_tumor = data.samples.label[training_indices] != NORMAL
    if not has_mask[is_tumor].any():
        raise InvalidValueError(
            "model.outline=true requires masks, but no tumor image in the training split has one. Use a manifest "
            "with a `mask` column, or add a dataset that has masks, such as data.extra=figshare."
        )
    network_class = get_network_class(config.model.architecture)
    patch_size = config.augment.patch
    if patch_size and not (network_class.supports_patches and patch_size <= network_class.size):
        raise InvalidValueError(
            f"augment.patch={patch_size} is not supported by model={network_class.architecture}. "
            "Set augment.patch=null."
        )
