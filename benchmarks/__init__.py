"""Benchmarks that write the files in `results/`, from which the documentation's tables are generated.

Run each from the repository root as `python -m benchmarks.<package>.<module>`.
"""
