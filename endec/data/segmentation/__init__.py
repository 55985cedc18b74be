"""Target masks for segmentation: their cache, sampling weights, augmentation and dataset."""
