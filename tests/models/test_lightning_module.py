import copy

import pytest
import torch
import torch.nn.functional as F
from helpers import create_trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader, TensorDataset

from endec.models import EnDeC, StandardCNN, TimmModel


def create_loader(channel_count=3):
    return DataLoader(TensorDataset(torch.rand(8, channel_count, 224, 224), torch.arange(8) % 4), batch_size=4)


@pytest.mark.parametrize("optimizer", ["adam", "adamax", "rmsprop"])
def test_weight_decay_equals_explicit_l2_penalty(optimizer):
    torch.manual_seed(0)
    model = EnDeC(optimizer=optimizer)
    torch.nn.init.normal_(model.net.F1.bias, std=0.1)
    reference = copy.deepcopy(model)
    reference.hparams["l2"] = 0.0
    images, targets = next(iter(create_loader()))
    penalty = 0.0067 * (reference.net.C5.weight.square().sum() + reference.net.F1.weight.square().sum())
    (results,) = create_trainer().validate(model, DataLoader(TensorDataset(images, targets), 4), verbose=False)
    assert results["val/penalty"] == pytest.approx(penalty.item(), rel=1e-4)
    model.training_step((images, targets)).backward()
    (F.cross_entropy(reference(images), targets) + penalty).backward()

    model_optimizer = model.configure_optimizers()["optimizer"]
    reference_optimizer = reference.configure_optimizers()["optimizer"]
    for group, reference_group in zip(model_optimizer.param_groups, reference_optimizer.param_groups, strict=True):
        for parameter, reference_parameter in zip(group["params"], reference_group["params"], strict=True):
            gradient = parameter.grad + group["weight_decay"] * parameter
            torch.testing.assert_close(gradient, reference_parameter.grad, atol=1e-7, rtol=1e-4)
    model_optimizer.step()
    reference_optimizer.step()
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), atol=2e-5, rtol=0)


def test_training_step_uses_binary_cross_entropy_for_sigmoid_output():
    model = StandardCNN().eval()
    images = torch.rand(3, 1, 150, 150)
    targets = torch.tensor([0, 1, 1])
    expected = F.binary_cross_entropy_with_logits(model(images)[:, 0], targets.float())
    torch.testing.assert_close(model.training_step((images, targets)), expected)
    assert model.classes == ["normal", "tumor"]


@pytest.fixture(scope="module", params=["train", "val"])
def monitored_stage(request):
    return request.param


@pytest.fixture(scope="module")
def fitted_trainer(monitored_stage):
    torch.manual_seed(0)
    trainer = create_trainer(max_epochs=2)
    trainer.fit(EnDeC(), create_loader(), create_loader(1) if monitored_stage == "val" else None)
    return trainer


def test_fit_updates_weights(fitted_trainer):
    torch.manual_seed(0)
    assert not fitted_trainer.lightning_module.net.C1.weight.equal(EnDeC().net.C1.weight)


def test_fit_logs_loss_with_penalty(fitted_trainer, monitored_stage):
    metrics = fitted_trainer.callback_metrics
    expected = metrics[f"{monitored_stage}/cross_entropy"] + metrics[f"{monitored_stage}/penalty"]
    assert metrics[f"{monitored_stage}/loss"] == pytest.approx(expected)


def test_fit_steps_plateau_scheduler_on_monitored_loss(fitted_trainer, monitored_stage):
    scheduler = fitted_trainer.lightning_module.lr_schedulers()
    assert scheduler.last_epoch == 2
    assert scheduler.best == pytest.approx(fitted_trainer.callback_metrics[f"{monitored_stage}/loss"].item())


def test_load_from_checkpoint_restores_weights(fitted_trainer, tmp_path):
    fitted_trainer.save_checkpoint(tmp_path / "model.ckpt")
    model = EnDeC.load_from_checkpoint(tmp_path / "model.ckpt", weights_only=True)
    assert model.net.F2.weight.equal(fitted_trainer.lightning_module.net.F2.weight)


@pytest.mark.parametrize(
    ("name", "first_trained_layer"), [("resnet18", "layer2.0.conv1"), ("test_vit", "blocks.2.norm1")]
)
def test_fit_preserves_frozen_weights_and_statistics(name, first_trained_layer):
    model = TimmModel(name=name, freeze=2, dropout=0.2, optimizer="adamw")
    initial_state = copy.deepcopy(model.net.backbone.state_dict())
    dataset = TensorDataset(torch.rand(2, 1, model.net.size, model.net.size), torch.arange(2))
    create_trainer(max_epochs=1).fit(model, DataLoader(dataset, batch_size=2))
    changed_keys = [
        key for key, value in model.net.backbone.state_dict().items() if not value.equal(initial_state[key])
    ]
    assert changed_keys[0] == f"{first_trained_layer}.weight"


def test_fit_lets_callback_monitor_class_metric(tmp_path):
    checkpoint = ModelCheckpoint(tmp_path, monitor="val/recall/glioma", mode="max")
    model = EnDeC()
    create_trainer(max_epochs=1, callbacks=checkpoint, enable_checkpointing=True).fit(
        model, create_loader(), create_loader()
    )
    assert checkpoint.best_model_score == model.epoch_results["val"]["per_class"]["glioma"]["recall"]
