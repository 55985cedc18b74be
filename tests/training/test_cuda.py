"""Tests that need a CUDA GPU."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CLASSES, have_equal_weights, make_phantom, use_tiny_teacher

from endec import Classifier
from endec.export import export
from endec.models import EnDeC
from endec.models.optim import OPTIMIZERS
from endec.train import train

pytestmark = pytest.mark.gpu
PHANTOMS = ["data=phantom", "data.phantoms=12", "data.batch_size=8", "trainer.max_epochs=2"]
RECIPES = {
    **{name: [f"optimizer={name}"] for name in OPTIMIZERS},
    "float16": ["trainer.precision=16-mixed"],
    "float16 with Muon": ["trainer.precision=16-mixed", "optimizer=muon"],
    "clipped": ["+trainer.gradient_clip_val=1"],
    "accumulated": ["trainer=cuda", "+trainer.accumulate_grad_batches=2"],
    "folds": ["trainer=cuda", "folds=2"],
    "binary": ["model=multilayer_cnn"],
    "custom network": ["model=custom", "model._target_=mynet.Small"],
    "timm": ["experiment=best_timm", "model.name=test_efficientnet", "model.pretrained=false"],
    "masks": ["experiment=localize"],
    "masks, compiled": ["experiment=localize", "trainer=cuda"],
    "masks with the ResNet": ["experiment=localize_resnet", "model.pretrained=false"],
}


def test_cuda_logits_and_gradients_match_cpu():
    model = EnDeC()
    images = torch.randint(256, (4, 1, 224, 224), dtype=torch.uint8)
    results = []
    for device in ("cpu", "cuda"):
        logits = model.to(device)(images.to(device))
        results.append([logits.cpu(), torch.autograd.grad(logits.square().sum(), model.net.C1.weight)[0].cpu()])
    torch.testing.assert_close(*results, atol=5e-3, rtol=5e-2)


def test_cuda_step_does_not_synchronize():
    model = EnDeC().cuda()
    optimizer = model.configure_optimizers()["optimizer"]
    batch = torch.zeros(4, 1, 224, 224, dtype=torch.uint8).cuda(), torch.arange(4).cuda()
    for mode in ("default", "error"):
        torch.cuda.set_sync_debug_mode(mode)
        try:
            loss = model.training_step(batch)
            loss.backward()
            optimizer.step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@pytest.mark.parametrize("preset", ["default", "cuda"])
def test_demo_converges_on_cuda(run_cli, tmp_path, preset):
    assert "x cuda" in run_cli("train", "experiment=demo", f"trainer={preset}", f"run_dir={tmp_path}")
    table = pd.read_csv(tmp_path / "predictions.csv")
    assert np.mean(table.label == table.truth) > 0.7


@pytest.mark.parametrize("recipe", RECIPES)
def test_cuda_run_predictions_match_cpu_inference(recipe, tmp_path, disable_figures):
    result = train(*RECIPES[recipe], *PHANTOMS, f"run_dir={tmp_path}")
    assert result.metrics["hardware"]["gpu"] == torch.cuda.get_device_name()
    run_directory = tmp_path / "fold-1" if recipe == "folds" else tmp_path
    test_predictions = pd.read_csv(run_directory / "predictions.csv")
    cpu_predictions = Classifier.load(run_directory, device="cpu", allow_import=["mynet.Small"]).predict(
        test_predictions.path
    )
    np.testing.assert_allclose(cpu_predictions.filter(like="p_"), test_predictions.filter(like="p_"), atol=1e-3)


def test_distillation_trains_on_cuda(run_cli, tmp_path, monkeypatch, disable_figures):
    use_tiny_teacher(monkeypatch)
    assert run_cli("train", "experiment=best", *PHANTOMS, f"run_dir={tmp_path}").count("on 1 x cuda") == 2


def test_deterministic_cuda_run_resumes_to_equal_weights(tmp_path, disable_figures):
    options = [*PHANTOMS, "+trainer.deterministic=true", "model.dropout=0.2"]
    try:
        uninterrupted_run = train(*options, "trainer.max_epochs=4", f"run_dir={tmp_path / 'uninterrupted_run'}").folder
        resumed_run = train(*options, f"run_dir={tmp_path / 'resumed_run'}").folder
        train(f"resume={resumed_run}", "trainer.max_epochs=4")
    finally:
        torch.use_deterministic_algorithms(False)
    assert have_equal_weights(uninterrupted_run, resumed_run)


def test_resume_switches_between_cuda_and_cpu(run_cli, tmp_path, disable_figures):
    run_cli("train", *PHANTOMS, f"run_dir={tmp_path}")
    for epochs, device in [(3, "cpu"), (4, "cuda")]:
        options = [f"trainer.max_epochs={epochs}", f"trainer.accelerator={device}"]
        assert f"on 1 x {device}" in run_cli("train", f"resume={tmp_path}", *options)
    assert pd.read_csv(tmp_path / "history.csv").epoch.tolist() == [1, 2, 3, 4]


def test_torchrun_trains_with_nccl(tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--nproc-per-node=1"]
    options = ["-m", "endec.train", *PHANTOMS, "trainer=ddp", f"run_dir={tmp_path}"]
    process = subprocess.run([*launcher, *options], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "on 1 x cuda" in process.stdout


@pytest.mark.parametrize("model", ["packaged_endec", "packaged_resnet"])
def test_pretrained_model_on_cuda_matches_cpu(model):
    images = [make_phantom(seed, CLASSES[seed % 4]) for seed in range(20)]
    cuda_classifier = Classifier.load(model)
    cpu_classifier = Classifier.load(model, device="cpu")
    assert cuda_classifier.device.type == "cuda"
    for prediction, expected in zip(cuda_classifier.stream(images), cpu_classifier.stream(images), strict=True):
        assert (prediction.label, prediction.status) == (expected.label, expected.status)
        assert prediction.probabilities == pytest.approx(expected.probabilities, abs=1e-4)
        np.testing.assert_allclose(prediction.outline, expected.outline, atol=1e-3)
    np.testing.assert_allclose(
        cuda_classifier.explain(images[0])[0].heat, cpu_classifier.explain(images[0])[0].heat, atol=0.02
    )


def test_export_leaves_cuda_classifier_usable(tmp_path):
    classifier = Classifier.load()
    before = classifier.predict(make_phantom(0))
    assert export(tmp_path / "model.onnx", classifier) < 0.01
    assert classifier.predict(make_phantom(0)).equals(before)
