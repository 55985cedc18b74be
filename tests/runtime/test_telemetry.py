import contextlib
import os

import pytest

from endec.errors import EndecError
from endec.export import export


@pytest.fixture(autouse=True)
def unset_opt_out_variables(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")


def test_command_disables_telemetry(run_cli, tmp_path):
    run_cli("export", tmp_path / "model.txt", status=1)
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"


def test_command_keeps_telemetry_setting_of_user(run_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "false")
    run_cli("export", tmp_path / "model.txt", status=1)
    assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "false"


def test_export_disables_telemetry_before_loading_model(tmp_path):
    with contextlib.suppress(EndecError):
        export(tmp_path / "model.onnx", tmp_path / "missing")
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
