"""Classification and segmentation metrics, confidence intervals and significance tests."""
