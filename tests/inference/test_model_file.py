import json

import pytest
import torch
from helpers import CLASSES, make_phantom
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from endec import Classifier
from endec.errors import EndecError
from endec.inference.model_file import load_model, save_model
from endec.inference.prediction import Status

HEADER_KEYS = ["format", "architecture", "options", "classes", "preprocessing", "calibration"]
JSON_VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=5),
    lambda children: (
        st.lists(children, max_size=4) | st.dictionaries(st.sampled_from(["name", "size", "temperature"]), children)
    ),
    max_leaves=4,
)


def read_header(path):
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()["endec"])


@pytest.fixture(scope="module")
def write_edited_model(demo_run_directory, tmp_path_factory):
    """Return a function that copies the demo's model file with the given header values, and returns the path."""
    path = tmp_path_factory.mktemp("model") / "edited.safetensors"
    tensors = load_file(demo_run_directory / "model.safetensors")
    header = read_header(demo_run_directory / "model.safetensors")

    def write_model(**header_overrides):
        save_file(tensors, path, {"endec": json.dumps(header | header_overrides)})
        return path

    return write_model


@pytest.mark.parametrize(
    ("header_overrides", "message"),
    [
        ({"format": 3}, "has format 3.*Upgrade"),
        ({"architecture": "os.system"}, "unknown architecture"),
        ({"architecture": "timm", "options": {"name": "hf-hub:some/model"}}, "timm has no model"),
        ({"architecture": "timm", "options": {"name": "resnet18", "pretrained": True}}, "unknown options"),
        ({"classes": ["a", "b"]}, "size mismatch"),
        ({"classes": ["a", "a", "b", "c"]}, "duplicate names"),
        ({"calibration": {"temperature": 0}}, "calibration.temperature must be between"),
    ],
)
def test_load_model_rejects_invalid_header(write_edited_model, header_overrides, message):
    with pytest.raises(EndecError, match=rf"edited\.safetensors.*{message}"):
        load_model(write_edited_model(**header_overrides))


@given(key=st.sampled_from(HEADER_KEYS), value=JSON_VALUES)
def test_load_model_succeeds_or_names_file_for_fuzzed_header(write_edited_model, key, value):
    try:
        classes = load_model(write_edited_model(**{key: value})).classes
    except EndecError as error:
        error_message = str(error)
    else:
        assert len(classes) == len(CLASSES)
        return
    assert "edited.safetensors" in error_message


def test_load_model_reads_format_1(write_edited_model):
    assert load_model(write_edited_model(format=1)).classes == CLASSES


@given(fraction=st.floats(0, 1, exclude_max=True))
def test_load_model_rejects_truncated_file(write_edited_model, fraction):
    path = write_edited_model()
    content = path.read_bytes()
    path.write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(EndecError, match="is truncated or is not an endec model file"):
        load_model(path)


def test_load_model_rejects_safetensors_without_header(tmp_path):
    save_file({"weight": torch.zeros(1)}, tmp_path / "other.safetensors")
    with pytest.raises(EndecError, match="is a safetensors file, but not an endec model"):
        load_model(tmp_path / "other.safetensors")


def test_load_model_rejects_checkpoint(demo_run_directory):
    with pytest.raises(EndecError, match="is truncated or is not an endec model file"):
        load_model(demo_run_directory / "checkpoints/best.ckpt")


def test_load_model_rejects_directory_without_model(tmp_path):
    with pytest.raises(EndecError, match=r"no model\.safetensors in"):
        load_model(tmp_path)


@pytest.mark.parametrize("tumor_confidence_threshold", [0.0, 1.0])
def test_save_model_writes_format_2(demo_run_directory, tmp_path, tumor_confidence_threshold):
    model = load_model(demo_run_directory)
    model.calibration.tumor_confidence_threshold = tumor_confidence_threshold
    save_model(tmp_path / "model.safetensors", model)
    assert read_header(tmp_path / "model.safetensors")["format"] == 2


def test_save_model_preserves_tumor_confidence_threshold(demo_run_directory, tmp_path):
    model = load_model(demo_run_directory)
    phantoms = [make_phantom(seed, label) for seed in range(3) for label in ("glioma", "normal")]
    confident_predictions = Classifier(model).predict(phantoms).query("status == 'ok'")
    assert set(confident_predictions.label) == {"glioma", "normal"}

    model.calibration.tumor_confidence_threshold = 1.0
    save_model(tmp_path / "model.safetensors", model)
    statuses = Classifier.load(tmp_path).predict(phantoms).status[confident_predictions.index]
    expected = [Status.OK if label == "normal" else Status.UNCERTAIN for label in confident_predictions.label]
    assert statuses.tolist() == expected
