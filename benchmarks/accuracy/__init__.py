"""Benchmarks of model accuracy and of the correctness of grouping, significance tests and resuming."""
