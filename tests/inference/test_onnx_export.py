import json

import numpy as np
import onnxruntime
import pytest
from helpers import CLASSES, make_phantom
from hypothesis import given
from hypothesis import strategies as st

from endec import Classifier
from endec.__main__ import main
from endec.inference.onnx_export import build_resize_graph
from endec.inference.prediction import Status
from endec.io.discovery import discover_image_paths
from endec.io.intensity import resize_image
from endec.io.reader import read_image

PHANTOMS = np.stack([make_phantom(seed, CLASSES[seed % 4]) for seed in range(5)])
BATCHES = {
    "model-size": PHANTOMS,
    "one-small-image": PHANTOMS[:1, ::2, ::3],
    "tall": PHANTOMS[:2].repeat(3, axis=1),
    "blank": np.zeros_like(PHANTOMS[:1]),
}


def export_run(run_directory, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "model.onnx"
    assert main(["export", str(path), "--model", str(run_directory)]) == 0
    return path


def assert_matches_classifier(session, classifier, batch):
    probabilities, distances = session.run(None, {"image": batch})
    expected = classifier.predict(list(batch))
    np.testing.assert_allclose(probabilities, expected[[f"p_{name}" for name in CLASSES]], atol=0.01)
    np.testing.assert_array_equal(distances > 1, expected.status == Status.UNFAMILIAR)


@pytest.fixture(scope="module")
def onnx_path(demo_run_directory, tmp_path_factory):
    return export_run(demo_run_directory, tmp_path_factory)


@pytest.fixture(scope="module")
def session(onnx_path):
    return onnxruntime.InferenceSession(onnx_path)


@pytest.fixture(scope="module")
def segmentation_session(segmentation_run_directory, tmp_path_factory):
    return onnxruntime.InferenceSession(export_run(segmentation_run_directory, tmp_path_factory))


@pytest.fixture(scope="module")
def classifier(demo_run_directory):
    return Classifier.load(demo_run_directory)


@pytest.mark.parametrize("batch_name", BATCHES)
def test_export_matches_classifier(session, classifier, batch_name):
    assert_matches_classifier(session, classifier, BATCHES[batch_name])


def test_export_matches_classifier_on_real_images(session, classifier, extract_real_dataset):
    paths = list(discover_image_paths(str(extract_real_dataset("yes-no"))))
    for path in paths[::8]:
        assert_matches_classifier(session, classifier, read_image(path).slices)


def test_export_stores_class_names(session):
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == CLASSES


def test_export_omits_local_paths(onnx_path):
    assert b"site-packages" not in onnx_path.read_bytes()


def test_export_rejects_mismatching_graph(run_cli, demo_run_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("endec.inference.onnx_export.resize_image", lambda image, size: np.resize(image, (size, size)))
    output = run_cli("export", tmp_path / "model.onnx", "--model", demo_run_directory, status=1)
    assert "differs from the torch model" in output
    assert not (tmp_path / "model.onnx").exists()


def test_export_has_documented_outputs_with_segmentation_head(segmentation_session):
    assert [output.name for output in segmentation_session.get_outputs()] == ["probabilities", "distance"]


@pytest.mark.parametrize("batch_name", ["model-size", "one-small-image"])
def test_export_matches_classifier_with_segmentation_head(segmentation_session, segmentation_run_directory, batch_name):
    assert_matches_classifier(segmentation_session, Classifier.load(segmentation_run_directory), BATCHES[batch_name])


@given(height=st.integers(8, 200), width=st.integers(8, 200))
def test_build_resize_graph_matches_resize_image(height, width):
    session = onnxruntime.InferenceSession(build_resize_graph(size=61, ir_version=10).SerializeToString())
    image = np.random.default_rng(0).integers(256, size=(height, width), dtype=np.uint8)
    (resized,) = session.run(None, {"image": image[None]})
    assert (resized != resize_image(image, 61)).mean() < 0.05  # Ties may be rounded differently.
