"""The network options that a run takes from its `init` model."""

from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import Any

from endec.errors import EndecError
from endec.runtime import imports

_CACHE_SIZE = 8
_KEY_BY_OPTION = {"size": "data.size", "target": "model._target_"}

StoredNetwork = tuple[str, dict[str, Any]]  # The architecture and the options.


@lru_cache(_CACHE_SIZE)
def _load_network(path: Path, _modification_time: int, _allowed_imports: frozenset[str]) -> StoredNetwork:
    """Load the description of the network in `path`, once for all jobs of a sweep."""
    from endec.inference.model_file import load_model

    saved_model = load_model(path)
    return saved_model.architecture, saved_model.net.options


def read_init_network(init: str, architecture: str) -> StoredNetwork | None:
    """Return the network of the model `init`, or None if it cannot be loaded, which the run then reports."""
    # Imported only for a run with `init`, because torch takes seconds to load.
    from endec.inference.model_file import resolve_model_path

    try:
        path = resolve_model_path(init, architecture)
        stored_architecture, options = _load_network(path, path.stat().st_mtime_ns, imports.get_allowed_imports())
    except EndecError:
        return None
    if imports.find_targets(options):  # The targets in a composed config count as the user's, and may be imported.
        return None
    return stored_architecture, options


def get_init_values(options: dict[str, Any], overridden_keys: Collection[str]) -> dict[str, Any]:
    """Return the stored network `options` by config key, except the segmentation head and the `overridden_keys`."""
    flat_options = {name: value for name, value in options.items() if name not in ("outline", "arguments")}
    flat_options |= options.get("arguments", {})
    values = {f"model.{name}": value for name, value in flat_options.items()}
    for name, key in _KEY_BY_OPTION.items():
        if name in options:
            values[key] = values.pop(f"model.{name}")
    return {key: value for key, value in values.items() if key not in overridden_keys}
