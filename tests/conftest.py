import os
import socket
import tarfile
from pathlib import Path

if "PYTEST_XDIST_WORKER" in os.environ:  # One thread for each worker and for each process that it starts.
    os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
import torch
from helpers import CLASSES, make_image_directory
from hypothesis import settings

from endec.__main__ import main
from endec.report import figure_switch
from endec.runtime.telemetry import disable_library_telemetry

disable_library_telemetry()  # Before test modules import ONNX Runtime or MLflow.
settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
LOOPBACK_HOST = "127.0.0.1"
ORIGINAL_GETADDRINFO = socket.getaddrinfo
ORIGINAL_CONNECT = socket.socket.connect


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs CUDA")


@pytest.fixture(scope="session", autouse=True)
def isolate_network_and_cache(tmp_path_factory):
    """Give the session its own disk cache, and fail it if any test resolves a host or opens a network connection."""
    attempts = []

    def reject_call(*args, **kwargs):
        attempts.append(args)
        raise OSError("the tests are offline")

    def connect_unix_socket(connection, address):
        return ORIGINAL_CONNECT(connection, address) if isinstance(address, str | bytes) else reject_call(address)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ENDEC_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setattr(socket, "getaddrinfo", reject_call)
        patch.setattr(socket.socket, "connect", connect_unix_socket)
        yield
    assert not attempts


@pytest.fixture
def allow_loopback(monkeypatch):
    """Let a test reach the server that it started on the loopback interface. All other hosts stay blocked."""
    blocked_getaddrinfo = socket.getaddrinfo
    blocked_connect = socket.socket.connect

    def resolve_host(host, *args):
        return (ORIGINAL_GETADDRINFO if host == LOOPBACK_HOST else blocked_getaddrinfo)(host, *args)

    def connect(connection, address):
        return (ORIGINAL_CONNECT if address[0] == LOOPBACK_HOST else blocked_connect)(connection, address)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_host)
    monkeypatch.setattr(socket.socket, "connect", connect)


@pytest.fixture
def run_cli(capsys):
    """Return a function that runs a command in this process, checks its exit status, and returns its output."""

    def run_command(*args, status=0):
        exit_status = main(list(map(str, args)))
        output = "".join(capsys.readouterr())
        assert exit_status == status, output
        return output

    return run_command


@pytest.fixture
def disable_figures():
    """Skip the figures, which take longer to draw than a test takes to train."""
    with figure_switch.disable_figures():
        yield


@pytest.fixture(scope="session")
def dataset_directory(tmp_path_factory):
    return make_image_directory(tmp_path_factory.mktemp("data") / "archive (1), é", CLASSES, 11)


@pytest.fixture(scope="session")
def fast_overrides(dataset_directory):
    return [f"data.root={dataset_directory}", "data.batch_size=8", "trainer.accelerator=cpu"]


@pytest.fixture(scope="session")
def demo_run_directory(tmp_path_factory):
    """A finished run on phantoms that classifies them well above chance."""
    directory = tmp_path_factory.mktemp("runs") / "demo"
    overrides = ["experiment=demo", "data.phantoms=100", "data.batch_size=16", "trainer.max_epochs=8"]
    assert main(["train", *overrides, "trainer.accelerator=cpu", f"run_dir={directory}"]) == 0
    return directory


@pytest.fixture(scope="session")
def segmentation_run_directory(tmp_path_factory):
    """A finished run on phantoms with a segmentation head."""
    directory = tmp_path_factory.mktemp("runs") / "segmentation"
    overrides = [
        "experiment=demo",
        "model.outline=true",
        "data.phantoms=48",
        "data.batch_size=4",
        "trainer.max_epochs=5",
    ]
    assert main(["train", *overrides, "trainer.accelerator=cpu", f"run_dir={directory}"]) == 0
    return directory


@pytest.fixture(scope="session")
def extract_real_dataset(tmp_path_factory):
    """Return a function that extracts an archive of real scans from the directory that ENDEC_TEST_DATA names."""

    def extract_archive(name):
        if "ENDEC_TEST_DATA" not in os.environ:
            pytest.skip("ENDEC_TEST_DATA is not set")
        directory = tmp_path_factory.getbasetemp() / "real"
        if not (directory / name).exists():
            with tarfile.open(Path(os.environ["ENDEC_TEST_DATA"], f"{name}.tar.gz")) as archive:
                archive.extractall(directory, filter="data")
        return directory / name

    return extract_archive


@pytest.fixture
def tiny_image_overrides(fast_overrides, tmp_path, monkeypatch, disable_figures):
    """Overrides for a run of a fraction of a second, whose directory is created under a temporary runs/."""
    monkeypatch.chdir(tmp_path)
    return [*fast_overrides, "data.size=32", "trainer.max_epochs=2", "trainer.precision=32-true"]


@pytest.fixture
def custom_model_overrides(tiny_image_overrides):
    return [*tiny_image_overrides, "model=custom", "model._target_=mynet.Small"]
