"""The call of `Trainer.fit`, with compilation and error translation."""

import re
from pathlib import Path

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from torch.multiprocessing import ProcessRaisedException

from endec.data.module import ScanDataModule
from endec.errors import EndecError, InvalidValueError
from endec.models import ScanModel
from endec.training.hardware import resolve_compile_mode
from endec.training.interrupts import translate_interrupts

_ERROR_TYPE_PREFIX = re.compile(r"^endec\.[\w.]+Error: ", re.MULTILINE)


def fit_model(
    trainer: Trainer, model: ScanModel, data_module: ScanDataModule, checkpoint_path: Path, compile_mode: str | None
) -> None:
    """Train `model` to the last epoch, resuming from `checkpoint_path` if that file exists."""
    _compile_network(model, trainer, compile_mode)
    resume_path = checkpoint_path if checkpoint_path.exists() else None
    try:
        with translate_interrupts(trainer):
            trainer.fit(model, datamodule=data_module, ckpt_path=resume_path, weights_only=True)
    except MisconfigurationException as error:
        raise InvalidValueError(f"Invalid trainer configuration: {error}") from error
    except ProcessRaisedException as error:
        raise _unwrap_spawned_error(error) from None


def _compile_network(model: ScanModel, trainer: Trainer, requested_mode: str | None) -> None:
    """Compile the network of `model` in place, if `requested_mode` resolves to a torch.compile mode."""
    accumulates_gradients = trainer.accumulate_grad_batches > 1
    mode = resolve_compile_mode(requested_mode, trainer.strategy.root_device, accumulates_gradients)
    if mode:
        torch.compiler.reset()  # Each fold has a new network, and torch limits the recompilations of a function.
        model.net.compile(mode=mode, dynamic=False)


def _unwrap_spawned_error(error: ProcessRaisedException) -> Exception:
    """Return the `InvalidValueError` that a spawned process raised, or else `error` itself.

    torch.multiprocessing passes only the formatted traceback to the parent process, so this has to search that text.
    """
    *preceding_text, message = _ERROR_TYPE_PREFIX.split(str(error))
    return EndecError(message.strip()) if preceding_text else error
