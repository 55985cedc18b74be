"""Input discovery, decoding to 8-bit grayscale slices in canonical orientation, and atomic output."""
