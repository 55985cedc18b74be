"""Scripts that build the data files included in the endec package."""
