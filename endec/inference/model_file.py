"""The model file `model.safetensors`: weights and a JSON header. It contains no code."""

import copy
import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from endec import __version__
from endec.errors import EndecError, InvalidValueError, MissingFileError
from endec.inference.calibration import Calibration
from endec.io.atomic_write import write_atomically
from endec.kernels import disable_fused_kernels
from endec.labels import get_normal_index
from endec.nets import NETWORK_CLASSES, Net, create_network
from endec.nets.base import UINT8_MAX
from endec.runtime.imports import UntrustedImportError

FORMAT_VERSION = 2  # Format 1 is a subset of it, and needs no migration.
MODEL_FILE_NAME = "model.safetensors"
WEIGHTS_DIRECTORY = Path(__file__).parent.with_name("weights")
DEFAULT_MODEL_PATH = WEIGHTS_DIRECTORY / "endec.safetensors"
HEADER_KEY = "endec"
NETWORK_PREFIX = "net."

_OOD_DETECTOR_PREFIX = "trust."
_MAX_CLASS_COUNT = 10_000
_MAX_ERROR_LENGTH = 300
_TEST_PATTERN_RADIANS = 20
_TEST_LOGITS_RTOL = 1e-3
_TEST_LOGITS_ATOL = 2e-4


@dataclass
class SavedModel:
    """The contents of a model file.

    Attributes:
        architecture: The name under which the network's class is registered.
        classes: The class names, in the order of the network's outputs.
        net: The network.
        calibration: The temperature, the confidence thresholds and the OOD detector.
        is_synthetic: Whether the network was trained on phantoms.
        path: The file that the model was loaded from, if any.
    """

    architecture: str
    classes: list[str]
    net: Net
    calibration: Calibration
    is_synthetic: bool = False
    path: Path | None = None

    def build_header(self) -> dict[str, Any]:
        """Build the JSON header that model files and ONNX exports store under `HEADER_KEY`."""
        header = {
            "format": FORMAT_VERSION,
            "endec": __version__,
            "architecture": self.architecture,
            "options": self.net.options,
            "classes": self.classes,
            "preprocessing": {"size": self.net.size, "channels": "grey", "resize": "bilinear", "scale": UINT8_MAX},
            "calibration": self.calibration.to_dict(),
            "synthetic": self.is_synthetic,
        }
        if self.architecture == "custom":
            header["test_logits"] = _compute_test_logits(self.net).tolist()
        return header


@torch.no_grad()
def _compute_test_logits(network: Net) -> Tensor:
    """Compute the logits for a fixed pattern, which reveal whether a custom class has changed since training."""
    sine_wave = torch.linspace(0, _TEST_PATTERN_RADIANS, network.size).sin()
    test_pattern = (sine_wave[:, None] * sine_wave).abs()
    with disable_fused_kernels():
        return copy.deepcopy(network).cpu().eval()(test_pattern[None, None])[0]


def save_model(path: Path, model: SavedModel) -> None:
    """Write `model` to `path` atomically."""
    state_dict = model.net.state_dict(prefix=NETWORK_PREFIX)
    state_dict |= model.calibration.ood_detector.state_dict(prefix=_OOD_DETECTOR_PREFIX)
    tensors = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for name, tensor in state_dict.items()
    }
    write_atomically(path, safetensors.torch.save(tensors, {HEADER_KEY: json.dumps(model.build_header())}))


def resolve_model_path(path: str | os.PathLike[str] | None, architecture: str | None = None) -> Path:
    """Resolve a model file, a run directory or the name of a pretrained model to the path of a model file.

    None and `packaged` select the pretrained model of `architecture` if there is one, and else the default model.
    """
    pretrained_paths = {f"packaged_{file.stem}": file for file in WEIGHTS_DIRECTORY.glob("*.safetensors")}
    if path in (None, "packaged"):
        return pretrained_paths.get(f"packaged_{architecture}", DEFAULT_MODEL_PATH)
    if path in pretrained_paths:
        return pretrained_paths[str(path)]
    path = Path(path).expanduser()
    if not path.exists():
        raise MissingFileError(f"The model {path} does not exist.")
    if not path.is_dir():
        return path
    if (path / MODEL_FILE_NAME).is_file():
        return path / MODEL_FILE_NAME
    nested_paths = sorted(path.glob(f"*/{MODEL_FILE_NAME}"))
    if nested_paths:
        hint = f"Choose one of its runs, such as {nested_paths[0].parent}."
    else:
        hint = "Check that the run has finished."
    raise MissingFileError(f"There is no {MODEL_FILE_NAME} in {path}. {hint}")


def select_by_prefix(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the `tensors` whose names start with `prefix`, under their names without it."""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def format_load_error(error: Exception) -> str:
    """Format `error` as one line of limited length, as `load_state_dict` lists every mismatched tensor."""
    return " ".join(str(error).split())[:_MAX_ERROR_LENGTH]


def _validate_classes(classes: Any) -> None:
    """Raise `ValueError` unless `classes` is a list of distinct names of a supported length."""
    if not isinstance(classes, list) or not all(isinstance(name, str) for name in classes):
        raise ValueError("classes must be a list of strings")
    if not 2 <= len(classes) <= _MAX_CLASS_COUNT:
        raise ValueError(f"classes must have between 2 and {_MAX_CLASS_COUNT:,} names, got {len(classes):,}")
    if len(set(classes)) != len(classes):
        raise ValueError("classes contains duplicate names")


def restore_network(
    network_config: dict[str, Any], classes: Any, weights: dict[str, Tensor], module: nn.Module | None = None
) -> Net:
    """Create the network with the stored `architecture` and `options` of `network_config`, and load its `weights`.

    `module` replaces the import of a custom network. Invalid stored values raise `ValueError`.
    """
    architecture = network_config["architecture"]
    options = network_config["options"]
    if architecture not in NETWORK_CLASSES:
        raise ValueError(f"unknown architecture {architecture!r}")
    _validate_classes(classes)
    if not isinstance(options, dict) or set(options) & set(NETWORK_CLASSES[architecture].training_options):
        raise ValueError(f"unknown options {options!r}")
    if module is not None:
        options = options | {"module": module}
    with torch.random.fork_rng(devices=[]):  # Weight initialization must not advance the caller's RNG.
        network = create_network(architecture, len(classes), normal_index=get_normal_index(classes), **options)
    network.load_state_dict(weights)
    return network


def _verify_network(network: Net, header: dict[str, Any]) -> None:
    """Raise `ValueError` if `network` differs from `header` in its input size or its test logits."""
    stored_size = header["preprocessing"]["size"]
    if stored_size != network.size:
        raise ValueError(f"preprocessing.size must be {network.size} for {header['architecture']}, got {stored_size!r}")
    if "test_logits" in header:
        expected = torch.tensor(header["test_logits"])
        if not torch.allclose(_compute_test_logits(network), expected, rtol=_TEST_LOGITS_RTOL, atol=_TEST_LOGITS_ATOL):
            raise ValueError(f"{network.options['target']} no longer computes what it did in training")


def _read_model_file(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Read the header and the tensors of a model file, or raise `EndecError` if its format is unsupported."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if HEADER_KEY not in metadata:
                raise InvalidValueError(f"{path} is a safetensors file, but not an endec model.")
            header = json.loads(metadata[HEADER_KEY])
            if header["format"] > FORMAT_VERSION:
                raise EndecError(
                    f"{path} has format {header['format']}, but this version of endec reads formats up to "
                    f"{FORMAT_VERSION}. Upgrade endec."
                )
            return header, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except EndecError:
        raise
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise InvalidValueError(
            f"{path} is truncated or is not an endec model file ({error}). Pass a {MODEL_FILE_NAME} or a run directory."
        ) from error


def load_model(path: str | os.PathLike[str] | None, module: nn.Module | None = None) -> SavedModel:
    """Load the model file that `path` resolves to. `module` replaces the import of a custom network."""
    path = resolve_model_path(path)
    header, tensors = _read_model_file(path)
    try:
        if not all(math.isfinite(tensor.sum()) for tensor in tensors.values()):
            raise ValueError("some weights are not finite")
        network = restore_network(header, header["classes"], select_by_prefix(tensors, NETWORK_PREFIX), module).eval()
        _verify_network(network, header)
        detector_state = select_by_prefix(tensors, _OOD_DETECTOR_PREFIX)
        return SavedModel(
            architecture=header["architecture"],
            classes=header["classes"],
            net=network,
            calibration=Calibration.from_dict(header["calibration"], detector_state, network),
            is_synthetic=bool(header["synthetic"]),
            path=path,
        )
    except UntrustedImportError:
        raise
    except (ValueError, KeyError, TypeError, RuntimeError, EndecError) as error:
        message = f"Cannot load the model {path}: {format_load_error(error)}"
        if header.get("architecture") == "custom":
            message += " In Python, pass the network as it was built: module=..."
        raise InvalidValueError(message) from error
