"""Evaluation of predictions and datasets: metrics.json, leakage, audits, comparisons and the result classes."""
