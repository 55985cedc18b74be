"""Process-wide settings and exit statuses of the commands."""

import atexit
import gc
import io
import logging
import sys
import warnings
from collections.abc import Callable

from endec.cli.options import QUIET_FLAG
from endec.errors import EndecError
from endec.runtime import console
from endec.runtime.telemetry import disable_library_telemetry

_EXIT_ERROR = 1
_EXIT_INTERRUPTED = 130  # 128 + SIGINT
_EXIT_BROKEN_PIPE = 141  # 128 + SIGPIPE
# Importing torch allocates a million long-lived objects. Collecting them, then and at exit, takes a second.
_GC_THRESHOLD = 100_000


def _skip_final_garbage_collection() -> None:
    """Freeze all objects at exit, unless Triton is loaded, which would then report its own as leaked."""
    if "triton" not in sys.modules:
        gc.freeze()


def _configure_process() -> None:
    """Apply the settings that only a process of endec's own may change."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For file names outside the terminal's encoding.
    disable_library_telemetry()
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(_skip_final_garbage_collection)
    # pydicom quotes each malformed header value in a warning, although it may be a patient's name or ID.
    warnings.filterwarnings("ignore", module=r"pydicom\.")


def run_command(command: Callable[[list[str]], int | None], argv: list[str] | None = None) -> int:
    """Run `command` on `argv` and return its exit status. An `EndecError` is printed without a traceback."""
    _configure_process()
    arguments = sys.argv[1:] if argv is None else argv
    log_level = logging.WARNING if QUIET_FLAG in arguments else None
    try:
        with console.log_to_console(log_level):
            return command([argument for argument in arguments if argument != QUIET_FLAG]) or 0
    except BrokenPipeError:  # The reader has exited, as in `| head`.
        return _EXIT_BROKEN_PIPE
    except (EndecError, OSError) as error:
        console.stderr.print(f"Error: {error}")
        return _EXIT_ERROR
    except KeyboardInterrupt as interruption:
        console.stderr.print(f"Stopped. {interruption}")
        return _EXIT_INTERRUPTED
