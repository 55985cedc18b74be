import numpy as np
import pandas as pd
import pytest
from helpers import make_phantom
from torch import nn

from endec import Classifier, EnDeC
from endec.errors import InvalidValueError, MissingFileError
from endec.evaluation.result import Result
from endec.train import train

CLASSES = ["normal", "tumor"]


def make_module(channel_count=1):
    return nn.Sequential(nn.Conv2d(channel_count, 4, 5, 4), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2))


def test_load_accepts_result_of_train(custom_model_overrides):
    result = train(*custom_model_overrides)
    expected = result.classifier.predict(make_phantom(0))
    pd.testing.assert_frame_equal(Classifier.load(result).predict(make_phantom(0)), expected)


def test_load_copies_network_of_result(demo_run_directory):
    result = Result(demo_run_directory)
    assert Classifier.load(result).model.net is not result.classifier.model.net


def test_load_rejects_result_without_model(tmp_path):
    with pytest.raises(MissingFileError, match=r"no model\.safetensors"):
        Classifier.load(Result(tmp_path))


@pytest.mark.parametrize("models", [["packaged_endec", "packaged_resnet"], ("packaged_endec",), []])
def test_load_names_the_call_for_several_models(models):
    with pytest.raises(InvalidValueError, match=r"Classifier\.load\(model\) for model in models"):
        Classifier.load(models)


@pytest.mark.parametrize("model", [3, EnDeC, {"weight": 0}])
def test_load_rejects_unsupported_type(model):
    with pytest.raises(InvalidValueError, match="must be a path"):
        Classifier.load(model)


@pytest.mark.parametrize("classes", ["normal,tumor", "normal, tumor", np.array(CLASSES), tuple(CLASSES)])
def test_load_parses_classes(classes):
    assert Classifier.load(make_module(), classes=classes).classes == CLASSES


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        ("ab", r"as in classes=\["),
        ("a,a", r"as in classes=\["),
        ("a,,b", "contains an empty name"),
        (2, "list of names in index order"),
        ({"normal", "tumor"}, "list of names in index order"),
    ],
)
def test_load_rejects_invalid_classes(classes, message):
    with pytest.raises(InvalidValueError, match=message):
        Classifier.load(make_module(), classes=classes)


def test_load_rejects_wrong_class_count():
    with pytest.raises(InvalidValueError, match="classes has 2 names, but the network predicts 4"):
        Classifier.load(EnDeC(), classes=CLASSES)


def test_load_rejects_size_that_differs_from_network():
    with pytest.raises(InvalidValueError, match="built with size=224"):
        Classifier.load(EnDeC(), size=128)


def test_load_rejects_multichannel_lightning_module():
    with pytest.raises(InvalidValueError, match="takes 4 input channels"):
        Classifier.load(EnDeC(in_channels=4))


@pytest.mark.parametrize("options", [{}, {"input_channels": 4}])
def test_load_rejects_multichannel_module(options):
    with pytest.raises(InvalidValueError, match="Sequential takes 4 input channels"):
        Classifier.load(make_module(4), classes=CLASSES, **options)


def test_load_error_names_python_arguments():
    with pytest.raises(InvalidValueError, match="set input_channels=3, and for another size size=N"):
        Classifier.load(make_module(3), classes=CLASSES)
