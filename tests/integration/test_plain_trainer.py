"""Use of endec's LightningModule and DataModule with a Trainer that the user creates."""

from types import SimpleNamespace

import mynet
import pytest
import timm
import torch
from helpers import CLASSES, create_trainer, make_image_directory
from torch.utils.data import DataLoader, TensorDataset

from endec import Classifier
from endec.data.augment.albumentations_import import A
from endec.data.module import ScanDataModule
from endec.errors import EndecError
from endec.evaluate import evaluate
from endec.models import ScanModel, TimmModel


@pytest.fixture(scope="module")
def data_module(dataset_directory):
    """A DataModule of float images, which inverts the training images."""
    module = ScanDataModule("folder", dataset_directory, size=32, floats=True, augment=A.Compose([A.InvertImg(p=1)]))
    module.setup()
    return module


@pytest.fixture(scope="module")
def fitted(data_module, tmp_path_factory):
    """A custom network in training mode after one epoch, with its LightningModule, checkpoint and test outputs."""
    network = mynet.Small(4)
    model = ScanModel(data_module.classes, module=network, size=32)
    trainer = create_trainer(max_epochs=1)
    trainer.fit(model, data_module)
    checkpoint_path = tmp_path_factory.mktemp("checkpoints") / "custom.ckpt"
    trainer.save_checkpoint(checkpoint_path)
    probabilities = torch.cat(trainer.predict(model, data_module))
    model.train()
    return SimpleNamespace(network=network, model=model, checkpoint_path=checkpoint_path, probabilities=probabilities)


def test_data_module_yields_float_images(data_module):
    images, _ = next(iter(data_module.train_dataloader()))
    assert images.dtype == torch.float32
    assert images.max() <= 1


def test_data_module_augments_only_training_images(data_module):
    training_images, _ = next(iter(data_module.train_dataloader()))
    validation_images, _ = next(iter(data_module.val_dataloader()))
    assert training_images[0, 0, 0, 0] > 0.2
    assert validation_images[:, 0, 0, 0].max() < 0.2


@pytest.mark.parametrize(
    "create_classifier",
    [
        lambda fitted: Classifier(fitted.model),
        lambda fitted: Classifier.load(fitted.checkpoint_path, allow_import="mynet.Small"),
        lambda fitted: Classifier.load(fitted.network, classes=CLASSES, size=32),
    ],
    ids=["lightning_module", "checkpoint", "nn_module"],
)
def test_classifier_reproduces_uncalibrated_probabilities(fitted, data_module, create_classifier):
    test_paths = data_module.samples.path[data_module.get_split_indices("test")]
    predictions = create_classifier(fitted).predict(test_paths)
    probabilities = torch.tensor(predictions.filter(like="p_").to_numpy("float32"))
    torch.testing.assert_close(probabilities, fitted.probabilities)
    assert predictions.note.str.contains("not calibrated").all()
    assert fitted.network.training


@pytest.mark.usefixtures("disable_figures")
def test_evaluate_marks_lightning_module_uncalibrated(fitted, tmp_path):
    root = make_image_directory(tmp_path / "data", CLASSES, 2, start=500)
    result = evaluate(root, fitted.model, out=tmp_path / "out")
    assert result.metrics["test"]["count"] == 8
    assert "not calibrated" in repr(result)


def test_classifier_requires_classes_for_plain_module():
    with pytest.raises(EndecError, match="classes="):
        Classifier.load(mynet.Small(4))


def test_timm_checkpoint_of_custom_size_loads_without_download(tmp_path, monkeypatch):
    original_create_model = timm.create_model
    pretrained_arguments = []

    def create_model_offline(*args, pretrained, **kwargs):
        pretrained_arguments.append(pretrained)
        return original_create_model(*args, **kwargs)

    monkeypatch.setattr(timm, "create_model", create_model_offline)
    model = TimmModel(name="test_vit", pretrained=True, size=64)
    trainer = create_trainer(max_epochs=1)
    trainer.fit(model, DataLoader(TensorDataset(torch.rand(2, 1, 64, 64), torch.arange(2)), batch_size=2))
    checkpoint_path = tmp_path / "timm.ckpt"
    trainer.save_checkpoint(checkpoint_path)

    assert TimmModel.load_from_checkpoint(checkpoint_path).net.output.weight.equal(model.net.output.weight)
    assert Classifier.load(checkpoint_path).size == 64
    assert pretrained_arguments == [True, False, False]
