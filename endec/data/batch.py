"""The batch types: an `(images, targets)` pair, or a dictionary if a task needs more."""

from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict

from torch import Tensor

from endec.errors import InvalidValueError

_IMAGE_KEYS = ("images", "image")  # endec's key, and MONAI's.
_TARGET_KEYS = ("targets", "label")


class Batch(TypedDict):
    """A batch of N samples, with the optional entries of distillation and of segmentation.

    Attributes:
        images: (N, 1 or 3, H, W), as uint8 or as floats in [0, 1].
        targets: (N,) class indices.
        teacher_features: (N, C, h, w) feature maps, the highest resolution first, warped like the images.
        has_valid_teacher_features: (N,) whether the image still has the content that the teacher was run on.
        masks: (N, H, W) uint8 target masks, 255 on the tumor.
        has_mask: (N,) whether the target mask is known. That of a normal image is known and empty.
        has_original_intensity: (N,) whether the tumor's intensity still indicates its type, which it does not after
            intensity randomization.
    """

    images: Tensor
    targets: Tensor
    teacher_features: NotRequired[list[Tensor]]
    has_valid_teacher_features: NotRequired[Tensor]
    masks: NotRequired[Tensor]
    has_mask: NotRequired[Tensor]
    has_original_intensity: NotRequired[Tensor]


AnyBatch = Mapping[str, Any] | Sequence[Tensor]


def _get_entry(batch: AnyBatch, index: int, keys: tuple[str, ...]) -> Tensor:
    """Return the item `index` of a sequence, or the first of `keys` that a dictionary has, as a plain tensor."""
    if isinstance(batch, Mapping):
        key = next((key for key in keys if key in batch), None)
        if key is None:
            raise InvalidValueError(f"A batch must have the key {' or '.join(keys)}, got {list(batch)}.")
        tensor = batch[key]
    else:
        tensor = batch[index]
    return tensor if type(tensor) is Tensor else tensor.as_subclass(Tensor)  # Such as MONAI's MetaTensor.


def get_images(batch: Tensor | AnyBatch) -> Tensor:
    """Return the images of a batch, which needs no targets."""
    return batch if isinstance(batch, Tensor) else _get_entry(batch, 0, _IMAGE_KEYS)


def to_batch(batch: AnyBatch) -> Batch:
    """Convert an `(images, targets)` pair or a dictionary, such as MONAI's `{"image", "label"}`, to a `Batch`."""
    entries: Any = dict(batch) if isinstance(batch, Mapping) else {}
    entries["images"] = get_images(batch)
    entries["targets"] = _get_entry(batch, 1, _TARGET_KEYS).long().flatten()
    return entries
