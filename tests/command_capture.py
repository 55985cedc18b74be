"""Running a command in a module-scoped fixture, where `capsys` and so `run_cli` are unavailable."""

import contextlib
import io

from endec.__main__ import main


def capture_command(*args, status=0):
    """Run a command in this process, check its exit status, and return its standard output and standard error."""
    output = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        actual_status = main([str(argument) for argument in args])
    assert actual_status == status, output.getvalue()
    return output.getvalue()
