"""Training with a segmentation head."""
