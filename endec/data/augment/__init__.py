"""Training-time augmentation with albumentations."""

from endec.data.augment.augmentation_pipeline import PAPER_AUGMENTATION, AugmentationPipeline

__all__ = ["PAPER_AUGMENTATION", "AugmentationPipeline"]
