"""Instantiation of the classes that a config or model file names in `_target_`, subject to an import allowlist.

Configs and model files are shared between users, so a file alone must never determine which code runs. It may name
subclasses of the expected base class from the trusted packages. The user must allow any other target by name.
"""

import contextlib
import inspect
import pkgutil
import shlex
import sys
from annotationlib import Format
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from endec.errors import EndecError, InvalidValueError

_TRUSTED_PACKAGES = ("endec", "torch", "lightning", "albumentations")
_allowed_imports: ContextVar[frozenset[str]] = ContextVar("allowed_imports", default=frozenset())

TargetNames = str | Iterable[str]
BaseClasses = type | tuple[type, ...]


def build_allow_import_flags(targets: Iterable[str]) -> list[str]:
    """Return the command-line arguments that add `targets` to the allowlist."""
    flags = []
    for target in targets:
        flags += ["--allow-import", target]
    return flags


class UntrustedImportError(EndecError):
    """An error for targets that are neither in a trusted package nor on the allowlist."""

    def __init__(self, *targets: str) -> None:
        """Build a message that tells the user how to allow `targets`."""
        flags = shlex.join(build_allow_import_flags(targets))
        super().__init__(
            "The stored model or config references code outside endec, torch, Lightning and albumentations, which "
            f"would be executed on import. If you trust it, add: {flags} (in Python, allow_import={list(targets)})"
        )


@contextlib.contextmanager
def allow_imports(targets: TargetNames) -> Iterator[None]:
    """Add `targets` to the allowlist for the duration of the context."""
    new_targets = {targets} if isinstance(targets, str) else set(targets)
    token = _allowed_imports.set(_allowed_imports.get() | new_targets)
    try:
        yield
    finally:
        _allowed_imports.reset(token)


def get_allowed_imports() -> frozenset[str]:
    """Return the targets on the allowlist of the current context."""
    return _allowed_imports.get()


def get_qualified_name(cls: type) -> str:
    """Return the dotted name under which `cls` is imported."""
    return f"{cls.__module__}.{cls.__qualname__}"


def _is_in_trusted_package(dotted_name: str) -> bool:
    """Return whether the top-level package of `dotted_name` is trusted."""
    return dotted_name.split(".")[0] in _TRUSTED_PACKAGES


def find_targets(config: Any) -> set[str]:
    """Collect every `_target_` value in the nested lists and mappings of `config`."""
    if isinstance(config, list):
        return {target for item in config for target in find_targets(item)}
    if not isinstance(config, Mapping):
        return set()
    targets = find_targets(list(config.values()))
    if config.get("_target_"):
        targets.add(str(config["_target_"]))
    return targets


def find_untrusted_targets(config: Any) -> list[str]:
    """Return the sorted targets in `config` that are outside the trusted packages."""
    return sorted(target for target in find_targets(config) if not _is_in_trusted_package(target))


def check_targets_allowed(config: Any) -> None:
    """Raise one `UntrustedImportError` that lists every untrusted target in `config` that is not on the allowlist."""
    allowed_targets = get_allowed_imports()
    rejected_targets = [target for target in find_untrusted_targets(config) if target not in allowed_targets]
    if rejected_targets:
        raise UntrustedImportError(*rejected_targets)


def _import_target(target: str) -> Any:
    """Import the object named `target`."""
    try:
        return pkgutil.resolve_name(target)
    except (ImportError, AttributeError) as error:
        raise InvalidValueError(
            f"Cannot import {target}: {error}. Install its package, or run from the directory that contains it."
        ) from error


def _check_subclass(cls: type, base: BaseClasses, target: str) -> None:
    """Raise `InvalidValueError` unless `cls`, which `target` names, derives from `base`."""
    if not issubclass(cls, base):
        expected_base = base[0] if isinstance(base, tuple) else base
        raise InvalidValueError(f"{target} is not a subclass of {get_qualified_name(expected_base)}.")


def _resolve_allowed_target(target: str, base: BaseClasses) -> Any:
    """Import a subclass of `base` or a factory function that is on the allowlist."""
    if "" not in sys.path:  # unlike `python -m`, the `endec` script does not search the working directory
        sys.path.append("")
    resolved = _import_target(target)
    if isinstance(resolved, type):
        _check_subclass(resolved, base, target)
    elif not callable(resolved):
        raise InvalidValueError(f"{target} is not a class or a function.")
    return resolved


def _resolve_trusted_target(target: str, base: BaseClasses) -> type:
    """Import a subclass of `base` that is both named and defined in a trusted package."""
    if not _is_in_trusted_package(target) or "__" in target:
        raise UntrustedImportError(target)
    resolved = _import_target(target)
    if not isinstance(resolved, type):
        raise UntrustedImportError(target)
    _check_subclass(resolved, base, target)
    if not _is_in_trusted_package(resolved.__module__):
        raise UntrustedImportError(target)
    return resolved


def resolve_target(target: str, base: BaseClasses) -> Any:
    """Import the subclass of `base` named `target`; a target on the allowlist may also be a function."""
    is_dotted_name = isinstance(target, str) and all(component.isidentifier() for component in target.split("."))
    if not is_dotted_name:
        raise InvalidValueError(f"_target_ must be the dotted name of a class, such as mynet.Small, got {target!r}.")
    if target in get_allowed_imports():
        return _resolve_allowed_target(target, base)
    return _resolve_trusted_target(target, base)


def get_signature(factory: Any) -> inspect.Signature:
    """Return the signature of `factory` without evaluating its annotations, which may use TYPE_CHECKING imports."""
    return inspect.signature(factory, annotation_format=Format.STRING)


def call_with_validation(factory: Any, *args: Any, **kwargs: Any) -> Any:
    """Call `factory`, and raise `EndecError` for invalid arguments, which albumentations would silently ignore."""
    try:
        get_signature(factory).bind(*args, **kwargs)
        return factory(*args, **kwargs)
    except (TypeError, ValueError, ImportError) as error:
        raise InvalidValueError(f"Cannot instantiate {getattr(factory, '__name__', factory)}: {error}") from error


def instantiate_targets(config: Any, base: BaseClasses) -> Any:
    """Replace each mapping in `config` that has a `_target_` with an instance of that class, innermost first."""
    if isinstance(config, list):
        return [instantiate_targets(item, base) for item in config]
    if not isinstance(config, Mapping):
        return config
    options = {key: instantiate_targets(value, base) for key, value in config.items() if key != "_target_"}
    if not config.get("_target_"):
        return options
    return call_with_validation(resolve_target(config["_target_"], base), **options)


def list_target_configs(target: str | None, options: Mapping[str, Any]) -> list[dict[str, Any]]:
    """List the configs of a section, which holds either one `target` with its `options` or several named configs."""
    if target:
        return [{"_target_": target, **options}]
    return list(options.values())
