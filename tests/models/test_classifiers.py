"""The models as a timm or Lightning user calls them."""

import inspect
import pydoc

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import CLASSES, create_trainer, make_phantom, run_python
from lightning.pytorch.tuner import Tuner
from lightning.pytorch.utilities.model_summary import ModelSummary
from omegaconf import OmegaConf
from torch.utils.data import DataLoader, TensorDataset

from endec import Classifier
from endec.models import EnDeC, MultilayerCNN, MultilayerWideCNN, ScanModel, StandardCNN, TimmModel


def create_loader(sample_count=4):
    return DataLoader(TensorDataset(torch.rand(sample_count, 1, 224, 224), torch.arange(sample_count) % 4), 2)


@pytest.fixture(scope="module")
def phantoms():
    return torch.from_numpy(np.stack([make_phantom(seed, label) for seed, label in enumerate(CLASSES)]))[:, None]


def test_package_exports_public_names_lazily():
    output = run_python("""if True:
        import sys, endec
        print('torch' in sys.modules, dir(endec))
        from endec import EnDeC, ScanDataModule
        print(EnDeC is endec.models.EnDeC, ScanDataModule.__name__)""")
    assert output.splitlines() == [
        "False ['Classifier', 'EnDeC', 'EndecError', 'ScanDataModule', '__version__', 'models']",
        "True ScanDataModule",
    ]


@pytest.mark.parametrize(
    ("arguments", "options", "expected"),
    [
        ((4,), {}, CLASSES),
        ((2,), {}, ["0", "1"]),
        ((), {"num_classes": np.int64(3)}, ["0", "1", "2"]),
        ((np.unique(["b", "a", "b"]),), {}, ["a", "b"]),
        ((np.unique([1, 0]),), {"num_classes": 2}, ["0", "1"]),
    ],
)
def test_endec_accepts_class_count_or_names(arguments, options, expected):
    model = EnDeC(*arguments, **options)
    assert model.classes == expected
    assert model(torch.rand(1, 3, 224, 224)).shape == (1, model.num_classes)


@pytest.mark.parametrize(
    ("cls", "options"), [(EnDeC, {}), (StandardCNN, {}), (MultilayerCNN, {}), (TimmModel, {"name": "test_resnet"})]
)
@pytest.mark.parametrize("in_channels", [1, 4])
def test_model_trains_with_other_shapes(cls, options, in_channels):
    model = cls(num_classes=3, in_channels=in_channels, size=96, **options)
    images = torch.rand(2, in_channels, 96, 96)
    logits = model(images)
    F.cross_entropy(logits, torch.tensor([0, 2])).backward()
    assert logits.shape == (2, 3)
    assert next(model.parameters()).grad.any()
    torch.testing.assert_close(model.eval().forward_head(model.forward_features(images)), model(images))


def test_multichannel_model_rejects_grayscale_input():
    with pytest.raises(ValueError, match=r"\(N, 4, 224, 224\)"):
        EnDeC(in_channels=4)(torch.rand(1, 1, 224, 224))


@pytest.mark.parametrize("options", [{"num_classes": 2}, {"classes": ["low", "high"]}])
def test_from_pretrained_keeps_features_under_new_classifier(phantoms, options):
    model = EnDeC.from_pretrained(**options)
    assert model(phantoms).shape == (4, 2)
    assert model.forward_features(phantoms).equal(EnDeC.from_pretrained().forward_features(phantoms))
    assert model.hparams.l2 == 0


def test_pretrained_option_equals_from_pretrained(phantoms):
    assert EnDeC(pretrained=True)(phantoms).equal(EnDeC.from_pretrained()(phantoms))


def test_from_pretrained_adapts_input_channels(phantoms):
    logits = EnDeC.from_pretrained(in_channels=4)(phantoms.expand(-1, 4, -1, -1))
    torch.testing.assert_close(logits, EnDeC.from_pretrained()(phantoms), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("size", "keeps_dense_layer"), [(240, True), (128, False)])
def test_from_pretrained_replaces_dense_layers_only_if_shape_changes(size, keeps_dense_layer):
    network = EnDeC.from_pretrained(size=size).net
    pretrained_network = EnDeC.from_pretrained().net
    assert network.C5.weight.equal(pretrained_network.C5.weight)
    assert network.F1.bias.equal(pretrained_network.F1.bias) == keeps_dense_layer


@pytest.mark.parametrize(
    ("cls", "options", "message"),
    [
        (EnDeC, {"weight_decay": 0.5}, '^weight_decay has no effect.*optimizer="adamw"'),
        (EnDeC, {"weight_decay": 0.05}, "^weight_decay has no effect"),
        (EnDeC, {"optimizer": "adamw", "l2": 0.5}, "^l2 has no effect"),
        (StandardCNN, {"l2": 0.5}, "^l2 has no effect"),
        (EnDeC, {"lr": -1}, "^lr .*-1"),
        (EnDeC, {"dropout": 1.5}, "^dropout must"),
        (EnDeC, {"size": 64}, "^size must be at least 94"),
        (EnDeC, {"in_channels": 0}, "^in_channels must"),
        (EnDeC, {"num_classes": 0}, "^num_classes must.*forward_features"),
        (EnDeC, {"classes": "a,b"}, "^classes must be a list"),
        (EnDeC, {"classes": ["a", "b"], "num_classes": 3}, "^num_classes is 3"),
        (EnDeC, {"class_weights": [1, 2]}, "^class_weights must hold 4"),
        (EnDeC, {"outline": True, "label_smoothing": 0.1}, "^label_smoothing has no effect"),
        (EnDeC, {"outline": True, "class_weights": [1, 2, 3, 4]}, "^class_weights has no effect with outline=True"),
        (EnDeC, {"optimizer": "adamaxx"}, "^optimizer cannot be 'adamaxx'"),
    ],
)
def test_model_rejects_invalid_argument_by_name(cls, options, message):
    with pytest.raises(ValueError, match=message):
        cls(**options)


def test_from_pretrained_raises_file_not_found(tmp_path):
    with pytest.raises(FileNotFoundError, match="missing"):
        EnDeC.from_pretrained(tmp_path / "missing")


@pytest.mark.parametrize("cls", [EnDeC, StandardCNN, MultilayerCNN, MultilayerWideCNN, TimmModel])
def test_help_documents_every_argument(cls):
    text = pydoc.render_doc(cls, renderer=pydoc.plaintext)
    for name, parameter in inspect.signature(cls).parameters.items():
        assert parameter.kind is not parameter.VAR_KEYWORD
        assert f"\n    {name}: " in cls.__doc__
        assert f"{name}: " in text


def test_checkpoint_holds_plain_hyperparameters(tmp_path):
    model = EnDeC(
        np.array(CLASSES),
        lr=np.float64(0.01),
        dropout=np.float32(0.5),
        class_weights=torch.tensor([1, 2, 3, 4]),
        optimizer_options=OmegaConf.create({"betas": [0.8, 0.9]}),
    )
    trainer = create_trainer(max_epochs=1)
    trainer.fit(model, create_loader(), create_loader())
    trainer.save_checkpoint(tmp_path / "model.ckpt")
    hyperparameters = EnDeC.load_from_checkpoint(tmp_path / "model.ckpt", weights_only=True).hparams
    assert (hyperparameters.lr, hyperparameters.class_weights) == (0.01, [1, 2, 3, 4])
    assert hyperparameters.optimizer_options == {"betas": [0.8, 0.9]}
    assert Classifier.load(tmp_path / "model.ckpt").classes == CLASSES


def test_load_from_checkpoint_restores_shape_options(tmp_path):
    model = EnDeC(num_classes=2, in_channels=4, size=96, pretrained=True)
    trainer = create_trainer()
    trainer.strategy.connect(model)
    trainer.save_checkpoint(tmp_path / "model.ckpt")
    images = torch.rand(1, 4, 96, 96)
    for cls in (EnDeC, ScanModel):
        assert cls.load_from_checkpoint(tmp_path / "model.ckpt", weights_only=True)(images).equal(model(images))
    with pytest.raises(ValueError, match="weight_decay has no effect"):
        EnDeC.load_from_checkpoint(tmp_path / "model.ckpt", weights_only=True, weight_decay=0.5)


def test_fit_logs_each_validation_loader():
    model = EnDeC()
    trainer = create_trainer(max_epochs=1)
    trainer.fit(model, create_loader(), [create_loader(4), create_loader(6)])
    assert [np.sum(model.epoch_results[stage]["confusion"]) for stage in ("val", "val_1")] == [4, 6]
    assert {"val/loss", "val_1/loss"} <= trainer.callback_metrics.keys()


def test_fit_accepts_monai_batches():
    class MetaTensor(torch.Tensor):
        pass

    samples = [{"image": torch.rand(1, 224, 224).as_subclass(MetaTensor), "label": index} for index in range(4)]
    model = EnDeC()
    trainer = create_trainer(max_epochs=1)
    trainer.fit(model, DataLoader(samples, 2), DataLoader(samples, 2))
    assert np.sum(model.epoch_results["train"]["confusion"], axis=1).tolist() == [1, 1, 1, 1]
    assert torch.cat(trainer.predict(model, DataLoader(samples, 2))).shape == (4, 4)


def test_tuner_finds_learning_rate(tmp_path):
    model = EnDeC(size=96)
    loader = DataLoader(TensorDataset(torch.rand(8, 1, 96, 96), torch.arange(8) % 4), 2)
    trainer = create_trainer(max_epochs=10, default_root_dir=tmp_path)
    finder = Tuner(trainer).lr_find(model, loader, loader, num_training=20, max_lr=0.01, early_stop_threshold=None)
    assert model.hparams.lr == finder.suggestion()
    assert finder.results["lr"][-1] > 100 * finder.results["lr"][0]


def test_print_shows_paper_table():
    rows = [line.split("  ") for line in str(EnDeC()).splitlines()[2:]]
    rows = [[field.strip() for field in row if field.strip()] for row in rows]
    assert rows[0] == ["C1", "Conv2d", "32 x 222 x 222", "32 x 111 x 111", "896"]
    assert rows[4] == ["C5", "Conv2d", "128 x 10 x 10", "128 x 5 x 5", "73,856", "0.0067"]
    assert rows[-1] == ["Total", "959,908"]


def test_lightning_summary_has_shapes_and_flops():
    summary = ModelSummary(EnDeC(), max_depth=-1)
    assert summary.out_sizes[summary.layer_names.index("net.C5")] == [1, 128, 10, 10]
    assert summary.total_flops > 4e8
    assert not any("Metric" in layer_type for layer_type in summary.layer_types)
