import numpy as np
import pytest
from helpers import make_phantom, save_image

from endec.evaluate import evaluate

TEST_IMAGE_COUNT = 12
LEAKED_COUNT = 6
CORRECT_COUNT = 9


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A dataset and predictions: six test images mirror training images and are correct, as are three of the rest."""
    root = tmp_path_factory.mktemp("external")
    rows = ["file,prediction"]
    for index in range(TEST_IMAGE_COUNT):
        label = ("glioma", "normal")[index % 2]
        test_seed = index if index < LEAKED_COUNT else 100 + index
        save_image(root / "data/train" / label / f"{index}.png", make_phantom(index, label))
        save_image(root / "data/test" / label / f"{index}.png", np.fliplr(make_phantom(test_seed, label)))
        predicted_label = label if index < CORRECT_COUNT else "pituitary"
        rows.append(f"/kaggle/input/test/{label}/{index}.png,{predicted_label}")
    (root / "predictions.csv").write_text("\n".join(rows))
    return root


def test_evaluate_reports_accuracy_without_leaked_images(run_cli, root, tmp_path):
    output = run_cli("evaluate", root / "data", "--predictions", root / "predictions.csv", "--out", tmp_path)
    assert "Accuracy 75.0%" in output
    assert "On the other 6: 50.0%" in output


def test_evaluate_reports_unknown_leakage_without_training_set(root, tmp_path):
    result = evaluate(root / "data/test", predictions=root / "predictions.csv", out=tmp_path)
    assert result.metrics["by_leak"] is None
    assert "unknown how many of these images leaked" in repr(result)


def test_evaluate_finds_leaked_images_in_trained_on_directory(root, tmp_path):
    result = evaluate(
        root / "data/test", predictions=root / "predictions.csv", trained_on=root / "data/train", out=tmp_path
    )
    leaked_paths = result.predictions.path[result.predictions.leak == "copy"]
    assert sorted(leaked_paths.str.extract(r"(\d+)\.png")[0]) == list("012345")
    assert result.metrics["by_leak"]["leaked"]["accuracy"] == 1
