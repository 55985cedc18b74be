"""Handling of SIGINT and SIGTERM during `Trainer.fit`."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from torch.multiprocessing import ProcessExitedException

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_INTERRUPTED_EXIT_CODES = (1, -signal.SIGTERM)  # Any other exit code of a spawned process indicates a crash.


def _can_set_signal_handlers() -> bool:
    """Return whether this is the main thread, the only one in which Python allows `signal.signal`."""
    return threading.current_thread() is threading.main_thread()


class GracefulInterrupt(Callback):
    """A callback that defers SIGINT and SIGTERM to the end of the current step.

    An exception raised inside TensorBoard's queue can block that queue for minutes.
    """

    def __init__(self) -> None:
        self.is_stop_requested = False

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Install the signal handlers. `translate_interrupts` restores the previous ones."""
        if _can_set_signal_handlers():
            for signal_number in _STOP_SIGNALS:
                signal.signal(signal_number, self._request_stop)

    def on_train_batch_start(self, *args: Any) -> None:
        """Stop before a training step, if a signal has arrived."""
        self._raise_if_stop_requested()

    def on_validation_batch_start(self, *args: Any, **kwargs: Any) -> None:
        """Stop before a validation step, if a signal has arrived."""
        self._raise_if_stop_requested()

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Stop after the last step, if a signal has arrived."""
        self._raise_if_stop_requested()

    def _request_stop(self, *args: Any) -> None:
        """Record a signal, and let a second Ctrl-C interrupt immediately."""
        self.is_stop_requested = True
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if hasattr(signal, "SIGCHLD"):
            # The signal may have terminated the DataLoader workers too, which torch's handler would report as an error.
            # With SIG_DFL in place of a no-op, Python would warn about a pending SIGCHLD.
            signal.signal(signal.SIGCHLD, lambda *_: None)

    def _raise_if_stop_requested(self) -> None:
        """Raise `KeyboardInterrupt` if a signal has arrived."""
        if self.is_stop_requested:
            raise KeyboardInterrupt


@contextlib.contextmanager
def translate_interrupts(trainer: Any) -> Iterator[None]:
    """Raise `KeyboardInterrupt` however a stop signal ends `trainer.fit`, and clean up its processes and handlers."""
    previous_handlers = {signal_number: signal.getsignal(signal_number) for signal_number in _STOP_SIGNALS}
    (interrupt_callback,) = (callback for callback in trainer.callbacks if isinstance(callback, GracefulInterrupt))
    try:
        yield
    except SystemExit:  # Lightning converts signals to exits, some of them with status 0.
        raise KeyboardInterrupt from None
    except ProcessExitedException as error:
        if error.exit_code not in _INTERRUPTED_EXIT_CODES:
            raise
        raise KeyboardInterrupt from None
    except RuntimeError:  # A signal to the process group also terminates the DataLoader workers.
        if not interrupt_callback.is_stop_requested:
            raise
        raise KeyboardInterrupt from None
    finally:
        for process in getattr(trainer.strategy.launcher, "procs", []):
            process.kill()
        if _can_set_signal_handlers():
            for signal_number, handler in previous_handlers.items():
                signal.signal(signal_number, handler)
