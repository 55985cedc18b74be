"""Masks as label maps: their names, decoding, alignment with an image, and plausibility."""
