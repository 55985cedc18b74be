import argparse
import os
import sys

import pytest
from hydra.errors import HydraException

from endec.errors import EndecError
from endec.training.hydra_adapter.workarounds import emulate_command_line, wrap_hydra_errors


def get_process_state():
    return list(sys.argv), dict(os.environ), dict(vars(argparse.ArgumentParser))


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("No such preset\n\nConfig search path:\n  provider=hydra", "No such preset"),
        ("An unknown wording", "An unknown wording"),
        ("Config search path is empty", "Config search path is empty"),
    ],
)
def test_wrap_hydra_errors_keeps_error_message(message, expected):
    with pytest.raises(EndecError, match=f"^{expected}\nSee python"), wrap_hydra_errors():
        raise HydraException(message)


def test_emulate_command_line_restores_process_state_after_error():
    expected = get_process_state()
    with pytest.raises(RuntimeError, match="job failed"), emulate_command_line(["train", "--multirun"]):
        raise RuntimeError("job failed")
    assert get_process_state() == expected


def test_emulate_command_line_works_without_argparse_help_check(monkeypatch):
    monkeypatch.setattr(argparse, "ArgumentParser", type("ArgumentParser", (), {}))
    with emulate_command_line(["train", "--multirun"]):
        assert sys.argv == ["train", "--multirun"]
