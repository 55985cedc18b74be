"""Opting out of the usage telemetry that ONNX Runtime and MLflow send by default."""

import os

_OPT_OUT_VARIABLES = {"ORT_DISABLE_TELEMETRY": "1", "MLFLOW_DISABLE_TELEMETRY": "true"}


def disable_library_telemetry() -> None:
    """Set each opt-out variable that the user has not set. Call this before the libraries are imported."""
    for name, value in _OPT_OUT_VARIABLES.items():
        os.environ.setdefault(name, value)
