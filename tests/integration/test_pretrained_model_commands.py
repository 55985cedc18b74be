import json

import pandas as pd
import pytest
import torch
from helpers import make_image_directory, make_phantom, save_image

from endec.models import EnDeC

pytestmark = pytest.mark.usefixtures("disable_figures")

CRYSTAL_CLEAN_SAMPLE_SIZE = 80


@pytest.fixture
def fine_tuning_overrides(fast_overrides, tmp_path):
    return [*fast_overrides, "init=packaged", "trainer.max_epochs=1", f"run_dir={tmp_path}"]


def test_predict_defaults_to_pretrained_model(run_cli, tmp_path):
    run_cli("predict", save_image(tmp_path / "scan.png", make_phantom(0)), "--csv", tmp_path / "out.csv")
    prediction = pd.read_csv(tmp_path / "out.csv").iloc[0]
    assert prediction.filter(like="p_").sum() == pytest.approx(1, abs=1e-4)
    assert "synthetic" not in str(prediction.note)


def test_predict_tumor_volume_is_independent_of_masks_flag(run_cli, extract_real_dataset, tmp_path):
    volume_path = extract_real_dataset("clinical-dev") / "flair/005/scan.nii.gz"
    image_path = save_image(tmp_path / "scan.png", make_phantom(0))
    run_cli("predict", volume_path, image_path, "--volumes", tmp_path / "without.csv")
    run_cli("predict", volume_path, image_path, "--volumes", tmp_path / "with.csv", "--masks", tmp_path / "masks")
    expected = pd.read_csv(tmp_path / "without.csv")
    assert expected.volume_ml[0] > 0
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "with.csv"), expected, check_exact=True)


def test_train_init_loads_pretrained_weights(run_cli, fine_tuning_overrides, tmp_path):
    run_cli("train", *fine_tuning_overrides, "optimizer.lr=1e-9")
    fine_tuned_weight = EnDeC.from_pretrained(tmp_path).net.C3.weight
    assert torch.allclose(fine_tuned_weight, EnDeC.from_pretrained().net.C3.weight, atol=1e-5)


def test_train_init_disables_l2_penalty_with_endec_best(run_cli, fine_tuning_overrides, tmp_path):
    run_cli("train", *fine_tuning_overrides, "model=endec_best")
    fine_tuned_model = EnDeC.load_from_checkpoint(tmp_path / "checkpoints/best.ckpt", weights_only=True)
    assert fine_tuned_model.compute_l2_penalty() == 0
    assert EnDeC.from_pretrained(l2=0.0067).compute_l2_penalty() > 1  # The paper's penalty would dominate the loss.


def test_train_init_merges_tumor_types_for_binary_labels(run_cli, tmp_path):
    dataset_directory = make_image_directory(tmp_path / "scans", ["yes", "no"], 8)
    overrides = ["data=folder", "init=packaged", "model=endec_best", "trainer.max_epochs=1", "optimizer.lr=1e-9"]
    run_directory = tmp_path / "run"
    run_cli(
        "train", f"data.root={dataset_directory}", *overrides, "trainer.accelerator=cpu", f"run_dir={run_directory}"
    )

    fine_tuned_model = EnDeC.from_pretrained(run_directory)
    pretrained_model = EnDeC.from_pretrained()
    tumor_type_indices = [index for index, name in enumerate(pretrained_model.classes) if name != "normal"]
    tumor_weights = fine_tuned_model.net.F2.weight[fine_tuned_model.classes.index("tumor")]
    assert torch.allclose(tumor_weights, pretrained_model.net.F2.weight[tumor_type_indices].sum(0), atol=1e-5)
    assert tumor_weights.max() > 0.01


def test_evaluate_scores_only_held_out_crystal_clean_images(run_cli, extract_real_dataset, tmp_path):
    run_cli("evaluate", extract_real_dataset("crystal-clean-sample"), "--out", tmp_path)
    test_metrics = json.loads((tmp_path / "metrics.json").read_bytes())["test"]
    assert 0.1 < test_metrics["count"] / CRYSTAL_CLEAN_SAMPLE_SIZE < 0.35
    assert test_metrics["accuracy"] > 0.75
