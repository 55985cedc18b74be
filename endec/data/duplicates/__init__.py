"""Detecting duplicate images and slices of one patient, so that they are assigned to the same split."""
