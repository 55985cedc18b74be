source: crystal_clean
