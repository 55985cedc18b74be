"""Selection of the device, the precision and the compile mode, with simulated GPUs."""

from types import SimpleNamespace

import pytest
import torch
from helpers import make_phantom

from endec import Classifier
from endec.config import TrainerConfig
from endec.errors import EndecError
from endec.train import train
from endec.training import hardware


@pytest.fixture
def simulate_unsupported_gpu(monkeypatch):
    """Report CUDA as available to endec's device selection, although torch cannot use it."""
    if torch.cuda.is_available():
        pytest.skip("requires a machine without a usable GPU")
    torch_attributes = {name: getattr(torch, name) for name in dir(torch) if not name.startswith("_")}
    torch_attributes["cuda"] = SimpleNamespace(is_available=lambda: True, is_initialized=lambda: False)
    for module_name in ("endec.runtime.devices", "endec.evaluation.environment"):
        monkeypatch.setattr(f"{module_name}.torch", SimpleNamespace(**torch_attributes))


@pytest.mark.usefixtures("simulate_unsupported_gpu")
def test_cpu_run_does_not_initialize_cuda(custom_model_overrides, capsys):
    assert train(*custom_model_overrides, "trainer.accelerator=cpu").metrics["hardware"]["gpu"] is None
    assert "GPU" not in capsys.readouterr().err


@pytest.mark.usefixtures("simulate_unsupported_gpu")
def test_train_falls_back_to_cpu_with_unsupported_gpu(custom_model_overrides, capsys):
    assert train(*custom_model_overrides, "trainer.accelerator=auto")
    assert capsys.readouterr().err.count("Using the CPU") == 1


@pytest.mark.usefixtures("simulate_unsupported_gpu")
def test_classifier_falls_back_to_cpu_with_unsupported_gpu(caplog):
    assert Classifier.load().predict(make_phantom(0)).label.notna().all()
    assert caplog.text.count("Using the CPU") == 1


@pytest.mark.usefixtures("simulate_unsupported_gpu")
def test_train_rejects_requested_unsupported_gpu(custom_model_overrides):
    with pytest.raises(EndecError, match="cannot use the device cuda:1"):
        train(*custom_model_overrides, "trainer.accelerator=cuda", "trainer.devices=[1]")


@pytest.mark.parametrize(
    ("capability", "has_triton", "accumulates_gradients", "expected_precision", "expected_mode"),
    [
        pytest.param((9, 0), True, False, "bf16-mixed", "reduce-overhead", id="hopper"),
        pytest.param((9, 0), True, True, "bf16-mixed", "default", id="gradient_accumulation"),
        pytest.param((8, 6), False, False, "bf16-mixed", None, id="windows_without_triton"),
        pytest.param((7, 5), True, False, "16-mixed", "reduce-overhead", id="t4"),
        pytest.param((6, 1), True, False, "16-mixed", None, id="pascal"),
    ],
)
def test_cuda_preset_matches_gpu_capability(
    monkeypatch, capability, has_triton, accumulates_gradients, expected_precision, expected_mode
):
    monkeypatch.setattr(hardware, "select_device", torch.device)
    monkeypatch.setattr(hardware, "find_spec", lambda _: has_triton)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: capability)
    arguments = hardware.build_hardware_arguments(TrainerConfig(accelerator="cuda", precision="mixed"))
    assert arguments["precision"] == expected_precision
    assert hardware.resolve_compile_mode("auto", torch.device("cuda"), accumulates_gradients) == expected_mode
