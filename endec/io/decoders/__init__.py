"""One decoder for each family of file formats."""
