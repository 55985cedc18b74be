"""Dataset audit: duplicates, label conflicts, leakage and shortcut features."""
