"""Predictions of other frameworks are scored correctly, or rejected with the values that cannot be interpreted."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_image_directory, make_phantom, save_image, save_nifti

from endec.audit import audit
from endec.compare import compare
from endec.data.sources import path_resolver
from endec.evaluate import evaluate
from endec.train import train

pytestmark = pytest.mark.usefixtures("disable_figures")

CLASSES = ["glioma", "normal", "pituitary"]
TRAINING_OVERRIDES = ["data=folder", "data.size=96", "trainer.max_epochs=1", "trainer.accelerator=cpu"]


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return make_image_directory(tmp_path_factory.mktemp("numbered"), CLASSES, 10)


@pytest.fixture
def perfect(root):
    rows = [(f"{label}/{index}.png", label, label) for label in CLASSES for index in range(3)]
    return pd.DataFrame(rows, columns=["path", "prediction", "truth"])


@pytest.fixture
def sigmoid(perfect):
    outputs = [1.0, 0.93, 0.51, 0.0, 1e-5, 0.49, 0.7, 0.8, 1.0]
    return pd.DataFrame({"path": perfect.path, "y_pred": outputs})


def get_accuracy(root, predictions, **options):
    return evaluate(root, predictions=predictions, **options).metrics["test"]["accuracy"]


def test_evaluate_accepts_dataframe_with_path_index(root, perfect):
    assert get_accuracy(root, perfect.set_index("path")) == 1


def test_evaluate_splits_classes_string(root, perfect):
    numbered = perfect.assign(prediction=perfect.prediction.map(CLASSES.index))
    assert get_accuracy(root, numbered, classes="glioma, normal,pituitary") == 1


def test_evaluate_thresholds_sigmoid_outputs(root, sigmoid):
    assert get_accuracy(root, sigmoid, classes=["no", "yes"]) == 1


@pytest.mark.parametrize("classes", [None, CLASSES])
def test_evaluate_rejects_sigmoid_outputs_without_two_classes(root, sigmoid, classes):
    with pytest.raises(ValueError, match=r"DataFrame predicts probabilities \(0.49.*with classes="):
        evaluate(root, predictions=sigmoid, classes=classes)


def test_evaluate_rejects_logits(root, sigmoid):
    with pytest.raises(ValueError, match=r"predicts -0.01"):
        evaluate(root, predictions=sigmoid.assign(y_pred=(sigmoid.y_pred - 0.5).round(2)), classes="normal,tumor")


def test_compare_thresholds_sigmoid_outputs():
    truth = np.arange(20) % 2
    table = pd.DataFrame({"path": [f"{index}.png" for index in range(20)], "y_true": truth})
    table.assign(y_pred=np.r_[truth[:10], 0.1 + 0.8 * truth[10:]]).to_csv("sigmoid.csv", index=False)
    table.assign(y_pred=truth).to_csv("labels.csv", index=False)
    assert (compare("sigmoid.csv", "labels.csv").differences.difference == 0).all()


@pytest.mark.parametrize("scores", [{}, {"p_glioma": 0.2, "p_normal": 0.3, "p_adenoma": 0.5}])
def test_evaluate_rejects_unknown_class_name(root, perfect, scores):
    with pytest.raises(ValueError, match="predicts adenoma, but the true classes are glioma, normal, pituitary"):
        evaluate(root, predictions=perfect.replace("pituitary", "adenoma").assign(**scores))


def test_evaluate_counts_declared_extra_class_as_error(root, perfect):
    perfect.loc[0, "prediction"] = "cyst"
    assert get_accuracy(root, perfect, classes=[*CLASSES, "cyst"]) == pytest.approx(8 / 9)


def test_evaluate_rejects_classes_that_contradict_file(root, perfect):
    numbered = perfect.replace({"glioma": "1", "normal": "0", "pituitary": "2"})
    with pytest.raises(ValueError, match="glioma in the file is normal in the dataset"):
        evaluate(root, predictions=numbered, classes=CLASSES)


def test_evaluate_reports_isolated_truth_difference(root, perfect):
    perfect.loc[0, "truth"] = "normal"
    assert "differs from the dataset's for 1 image" in repr(evaluate(root, predictions=perfect))


def test_evaluate_rejects_label_beside_single_class_probability(root, perfect):
    with pytest.raises(ValueError, match="probability of only one class"):
        evaluate(root, predictions=pd.DataFrame({"path": perfect.path, "label": perfect.truth, "p_tumor": 0.1}))


def test_evaluate_ignores_tumor_probability_column(root, perfect):
    table = perfect.assign(p_glioma=0.2, p_normal=0.8, tumor_probability=0.2, detection_status="ok")
    assert "p_tumor" not in evaluate(root, predictions=table).predictions


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train_on": "scans"}, "no argument `train_on`. Did you mean `trained_on`"),
        ({"size": 64}, "size would have no effect"),
        ({"robustness": True}, "predictions= replaces the model"),
        ({"classes": {"glioma", "normal"}}, "classes must be a list"),
        ({"trained_on": ["a", "b"]}, "trained_on must be a path"),
    ],
)
def test_evaluate_rejects_invalid_argument(root, perfect, options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(root, predictions=perfect, **options)


def test_evaluate_error_names_python_argument(tmp_path, perfect):
    make_image_directory(tmp_path / "data", CLASSES, 3)
    (tmp_path / "data/glioma/bad.png").write_text("not an image")
    with pytest.raises(ValueError, match=r"set skip_unreadable=True\.$"):
        evaluate(tmp_path / "data", predictions=perfect)


def predict_export(root):
    """Export `root`, and write perfect predictions for the test split, as made on another machine."""
    audit(root, export="clean")
    manifest = pd.read_csv("clean/manifest.csv").query("split == 'test'")
    pd.DataFrame({"path": "/remote/" + manifest.path, "prediction": manifest.label}).to_csv("theirs.csv", index=False)
    return manifest


@pytest.fixture(scope="module")
def volume_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("volumes")
    for number in range(8):
        slices = np.stack([make_phantom(4 * number + index, "glioma")[::2, ::2] for index in range(4)])
        slices[0] = 0
        mask = np.zeros_like(slices)
        mask[3, 40:60, 40:60] = 1
        (root / str(number)).mkdir()
        save_nifti(root / str(number) / "scan.nii.gz", slices)
        save_nifti(root / str(number) / "mask.nii.gz", mask)
    rows = [(f"{number}/scan.nii.gz", "glioma", f"{number}/mask.nii.gz") for number in range(8)]
    pd.DataFrame(rows, columns=["path", "label", "mask"]).to_csv(root / "labels.csv", index=False)
    return root / "labels.csv"


@pytest.mark.parametrize("fixture_name", ["root", "volume_root"])
def test_evaluate_matches_export_with_source(request, fixture_name):
    source = request.getfixturevalue(fixture_name)
    manifest = predict_export(source)
    predictions = evaluate(source, predictions="theirs.csv").predictions
    assert predictions.path.tolist() == manifest.origin.tolist()
    assert predictions["slice"].fillna(-1).tolist() == manifest.origin_slice.fillna(-1).tolist()


def test_compare_matches_export_with_run(root):
    predict_export(root)
    run = train(*TRAINING_OVERRIDES, f"data.root={root}")
    assert "test sets differ" not in compare(run.directory, "theirs.csv").report_path.read_text()


def test_compare_matches_repeated_file_names_in_linear_time(monkeypatch):
    row_count = 300
    labels = ["normal", "tumor"] * (row_count // 2)
    for name in "ab":
        paths = [f"/{name}/case{index}/image.png" for index in range(row_count)]
        pd.DataFrame({"path": paths, "prediction": labels, "truth": labels}).to_csv(f"{name}.csv", index=False)
    calls = []
    split_path = path_resolver.split_path
    monkeypatch.setattr(path_resolver, "split_path", lambda path: calls.append(path) or split_path(path))
    compare("a.csv", "b.csv")
    assert len(calls) < 20 * row_count


@pytest.mark.parametrize("command", ["train", "evaluate", "export"])
def test_commands_reject_no_label_with_tumor_masks(tmp_path, command):
    mask = np.zeros((224, 224), np.uint8)
    mask[80:120, 80:120] = 255
    for index in range(12):
        directory = tmp_path / "data" / ("yes", "no")[index % 2]
        pixels = make_phantom(index, "glioma")
        save_image(directory / f"{index}.png", pixels)
        save_image(directory / f"{index}_mask.png", mask)
    commands = {
        "train": lambda: train(*TRAINING_OVERRIDES, f"data.root={tmp_path / 'data'}"),
        "evaluate": lambda: evaluate("data"),
        "export": lambda: audit("data", export="clean"),
    }
    with pytest.raises(ValueError, match=r"6 of the 6 inputs of the class 'normal'.*rename both classes"):
        commands[command]()
