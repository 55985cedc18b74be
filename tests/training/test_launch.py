"""Formatting of the resume command."""

from types import SimpleNamespace

from endec.training import launch


def test_format_train_command_quotes_for_windows(monkeypatch):
    monkeypatch.setattr(launch, "os", SimpleNamespace(name="nt"))
    assert launch.format_train_command([r"resume=C:\my runs\a"]) == r'python -m endec.train "resume=C:\my runs\a"'
