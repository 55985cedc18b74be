"""All code that patches Hydra's environment, or depends on its global state or the wording of its errors."""

import argparse
import contextlib
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from unittest import mock

from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from endec.errors import InvalidValueError

_ERROR_TRAILERS = ("Config search path", "See https")
_FULL_ERROR_VARIABLE = "HYDRA_FULL_ERROR"
_HELP_CHECK_METHOD = "_check_help"


def _format_hydra_error(error: Exception) -> str:
    """Return the message of `error` without the search path and the documentation link that Hydra appends.

    Hydra has no field for the cause alone. If its wording changes, the complete message is returned.
    """
    message = str(error)
    for trailer in _ERROR_TRAILERS:
        message = message.partition(trailer)[0]
    return message.strip() or str(error)


@contextlib.contextmanager
def wrap_hydra_errors() -> Iterator[None]:
    """Re-raise the exceptions of Hydra and OmegaConf as `InvalidValueError`."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise InvalidValueError(f"{_format_hydra_error(error)}\nSee python -m endec.train --help") from error


@contextlib.contextmanager
def isolate_global_hydra() -> Iterator[None]:
    """Clear Hydra's singleton within the block, and then restore it.

    Hydra allows one initialized search path at a time, and a sweep or the caller's own Hydra application may hold it.
    """
    outer_hydra = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        yield
    finally:
        GlobalHydra.instance().clear()
        if outer_hydra is not None:
            GlobalHydra.instance().initialize(outer_hydra)


@contextlib.contextmanager
def set_hydra_config(composed_config: DictConfig) -> Iterator[None]:
    """Provide the singleton that `${hydra:...}` reads within the block, as `hydra.main` does for a job."""
    outer_config = HydraConfig.instance().cfg
    HydraConfig.instance().set_config(composed_config)
    try:
        yield
    finally:
        HydraConfig.instance().cfg = outer_config


@contextlib.contextmanager
def restore_root_logger() -> Iterator[None]:
    """Undo the handler and the level that Hydra's `--info` gives the root logger within the block."""
    root_logger = logging.getLogger()
    handlers = list(root_logger.handlers)
    level = root_logger.level
    try:
        yield
    finally:
        root_logger.handlers = handlers
        root_logger.setLevel(level)


@contextlib.contextmanager
def _replace_argv(argv: Sequence[str]) -> Iterator[None]:
    """Replace `sys.argv` within the block, because `hydra.main` accepts its arguments in no other way."""
    original_argv = sys.argv
    sys.argv = list(argv)
    try:
        yield
    finally:
        sys.argv = original_argv


@contextlib.contextmanager
def _propagate_hydra_errors() -> Iterator[None]:
    """Make `hydra.main` raise its errors within the block, where by default it would call `sys.exit`.

    The whole environment is restored on exit, so that no variable that a job sets outlives the sweep.
    """
    original_environment = dict(os.environ)
    os.environ[_FULL_ERROR_VARIABLE] = "1"
    try:
        yield
    finally:
        for name in os.environ.keys() - original_environment.keys():
            del os.environ[name]
        os.environ.update(original_environment)


@contextlib.contextmanager
def _disable_argparse_help_check() -> Iterator[None]:
    """Disable argparse's validation of help texts within the block.

    Since Python 3.14 it rejects the lazy help object of Hydra 1.3, which is not a string. The method is private, so
    argparse need not have it.
    """
    with mock.patch.object(argparse.ArgumentParser, _HELP_CHECK_METHOD, return_value=None, create=True):
        yield


@contextlib.contextmanager
def emulate_command_line(argv: Sequence[str]) -> Iterator[None]:
    """Let `hydra.main`, the only public entry point to Hydra's sweepers, run on `argv` as a library function."""
    with _replace_argv(argv), _propagate_hydra_errors(), _disable_argparse_help_check():
        yield
