"""Calibration of a trained network on the validation split."""

from collections.abc import Iterator
from itertools import batched

import numpy as np
import torch
from torch import Tensor

from endec.config import AugmentConfig, Config
from endec.data.augment import AugmentationPipeline
from endec.data.augment.synthetic_lesions import compute_class_ratio_shift
from endec.data.prepared_data import PreparedData
from endec.data.segmentation.mask_dataset import MaskDataset
from endec.inference.calibration import Calibration
from endec.inference.classifier import BATCH_SIZE
from endec.inference.network_outputs import NetworkOutputs, run_network
from endec.labels import get_normal_index
from endec.nets import Net


@torch.no_grad()
def calibrate_network(network: Net, data: PreparedData, config: Config) -> Calibration:
    """Fit the temperature, the confidence thresholds and the OOD detector on the validation images.

    With `augment.lesions`, this also modifies the bias of the network's output layer, so call it only once.
    """
    augment_config = config.augment
    if augment_config.lesions:
        _correct_class_prior(network, data, augment_config.lesions)

    # The augmentations that the network was trained on count as in-distribution.
    augmented_outputs = []
    if augment_config.restyle:
        intensity_augmentation = AugmentationPipeline(restyle=1, crop=augment_config.crop)
        augmented_outputs.append(_compute_outputs(network, _iter_validation_batches(data, intensity_augmentation)))
    if network.has_segmentation_head:
        augmented_outputs.append(_compute_outputs(network, _iter_mask_augmented_batches(data, augment_config)))

    row_indices = data.get_validation_indices()
    targets = torch.tensor(data.targets[row_indices])
    groups = torch.tensor(data.samples.group[row_indices].to_numpy())
    outputs = _compute_outputs(network, _iter_validation_batches(data))
    calibration = Calibration.fit(
        outputs, targets, groups, *augmented_outputs, normal_index=get_normal_index(data.classes)
    )
    calibration.tumor_confidence_threshold = config.tumour_confidence
    return calibration


def _correct_class_prior(network: Net, data: PreparedData, lesion_probability: float) -> None:
    """Subtract from the output bias the class prior shift of synthetic lesions, which would cause false positives."""
    class_ratios = compute_class_ratio_shift(data.compute_class_frequencies(), data.classes, lesion_probability)
    logit_shifts = np.log(class_ratios)
    bias = getattr(network.get_submodule(network.head), "bias", None)
    if not isinstance(bias, Tensor) or len(bias) not in (1, len(logit_shifts)):
        return  # The last layer of a custom network may have no bias for each class.
    if len(bias) == 1:  # A single logit is the difference between the logits of two classes.
        logit_shifts = np.diff(logit_shifts)
    bias -= bias.new_tensor(logit_shifts)


def _iter_validation_batches(data: PreparedData, augmentation: AugmentationPipeline | None = None) -> Iterator[Tensor]:
    """Yield the validation images as uint8 batches of shape (N, 1, H, W), after `augmentation` if there is one."""
    for batch_index, row_indices in enumerate(batched(data.get_validation_indices(), BATCH_SIZE)):
        images = data.image_cache.pixels[list(row_indices)]
        if augmentation:
            images = augmentation(images, [batch_index])
        yield torch.from_numpy(images)[:, None]


def _iter_mask_augmented_batches(data: PreparedData, augment_config: AugmentConfig) -> Iterator[Tensor]:
    """Yield full-size validation batches after the mask transforms, such as those that simulate other sequences."""
    augmentation = AugmentationPipeline(**augment_config.to_dict() | {"patch": None})
    dataset = MaskDataset(data, augment=augmentation)
    for batch_index, row_indices in enumerate(batched(data.get_validation_indices(), BATCH_SIZE)):
        yield dataset[np.array(row_indices), (batch_index,)]["images"]


def _compute_outputs(network: Net, batches: Iterator[Tensor]) -> NetworkOutputs:
    """Run `network` on `batches`, and concatenate each of its outputs on the CPU."""
    device = next(network.parameters()).device
    inference_network = network.optimize_for_inference()
    batch_outputs = [run_network(inference_network, images.to(device)) for images in batches]
    return NetworkOutputs(*(torch.cat(tensors).cpu() for tensors in zip(*batch_outputs, strict=True)))
