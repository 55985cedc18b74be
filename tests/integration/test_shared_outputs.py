"""The outputs that users share contain no patient name, wherever it occurs in the paths of the inputs."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from command_capture import capture_command
from helpers import make_image_directory, make_phantom, save_image, save_nifti

from endec.compare import compare
from endec.report import figure_switch

NAME_ABOVE = "Jane Abovesen"
NAME_OF_DIRECTORY = "Belowski"
NAME_OF_FILE = "John Filemann"
SHARED_FILES = [
    "run/report.html",
    "run/metrics.json",
    "evaluation/report.html",
    "evaluation/metrics.json",
    "external/report.html",
    "external/metrics.json",
    "audit/audit.html",
    "comparison/comparison.html",
    "comparison/differences.md",
    "comparison/differences.tex",
]


def create_dataset(root):
    """Create patient directories with masks, duplicates, a volume, and the stray files that notes report."""
    for label in ("glioma", "normal"):
        for index in range(14):
            directory = root / label / f"{NAME_OF_DIRECTORY} {label[0]}{index}"
            image = make_phantom(index + 100 * (label == "normal"), label)
            save_image(directory / f"{NAME_OF_FILE}.png", image, compress_level=0)
            if label == "glioma":
                mask = np.pad(np.full((24, 24), 255, np.uint8), (100, len(image) - 124))
                save_image(directory / f"{NAME_OF_FILE}_mask.png", mask)
    shutil.copy(directory / f"{NAME_OF_FILE}.png", directory / f"{NAME_OF_FILE} copy.png")
    save_nifti(directory / f"{NAME_OF_FILE} head.nii.gz", np.stack([make_phantom(seed) for seed in range(200, 204)]))
    save_image(directory / f"{NAME_OF_FILE} 2_mask.png", mask)
    save_image(root / f"{NAME_OF_FILE} unsorted.png", make_phantom(300))
    (directory / f"{NAME_OF_FILE} corrupt.png").write_bytes(b"x")
    return root


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """A directory that is named after a patient, with a dataset and the output of each command on it."""
    root = tmp_path_factory.mktemp("shared") / NAME_ABOVE
    dataset = create_dataset(root / "scans")
    extra_images = make_image_directory(root / "images", ["normal"], 2, start=400).glob("*/*")
    pd.DataFrame({"path": sorted(extra_images), "label": "normal"}).to_csv(root / "extra.csv", index=False)

    overrides = [f"data.root={dataset}", f"data.extra=['{root / 'extra.csv'}']", "data.skip_unreadable=true"]
    overrides += ["data=folder", "data.layout=class/patient", "data.size=96", "model.outline=true"]
    overrides += ["trainer.max_epochs=1", "trainer.accelerator=cpu"]
    capture_command("train", *overrides, f"run_dir={root / 'run'}")
    shutil.copy(root / "run/model.safetensors", root)
    evaluate_command = ["evaluate", dataset, "--skip-unreadable", "--layout=class/patient"]
    with figure_switch.disable_figures():
        capture_command(*evaluate_command, "--model", root / "model.safetensors", "--out", root / "evaluation")
        paths = pd.read_csv(root / "run/split.csv").query("label == 'glioma'").path
        for label in ("glioma", "normal"):
            pd.DataFrame({"path": paths, "truth": "glioma", "pred": label}).to_csv(root / f"{label}.csv", index=False)
        capture_command(*evaluate_command, "--predictions", root / "glioma.csv", "--out", root / "external")
        capture_command("compare", root / "glioma.csv", root / "normal.csv", "--out", root / "comparison")
    capture_command("audit", dataset, "--layout=class/patient", "--against", root / "images", "--out", root / "audit")
    return root


def read_text_without_images(path):
    return re.sub(r'src="data:[^"]*"', "", path.read_text(encoding="utf-8"))


@pytest.mark.parametrize("file_name", SHARED_FILES)
def test_shared_file_contains_no_patient_name(outputs, file_name):
    text = read_text_without_images(outputs / file_name).casefold()
    private_words = " ".join([NAME_ABOVE, NAME_OF_DIRECTORY, NAME_OF_FILE, str(outputs.parent)]).casefold().split()
    assert [word for word in private_words if word in text] == []


@pytest.mark.parametrize("directory_name", ["run", "evaluation", "external", "audit"])
def test_notes_file_keeps_redacted_names(outputs, directory_name):
    assert f"{NAME_OF_FILE} unsorted.png" in (outputs / directory_name / "notes.txt").read_text(encoding="utf-8")


def test_run_report_cites_rows_of_predictions(outputs):
    predictions = pd.read_csv(outputs / "run/predictions.csv")
    html = read_text_without_images(outputs / "run/report.html")
    captions = re.findall(r"true: (\w+)<br>\w+<br>predictions.csv row\s(\d+)", html)
    assert captions
    assert [predictions.truth[int(row) - 2] for _, row in captions] == [label for label, _ in captions]


def test_comparison_omits_directories_of_differing_options(demo_run_directory, tmp_path, disable_figures):
    for index, name in enumerate([NAME_ABOVE, NAME_OF_DIRECTORY]):
        directory = tmp_path / "sweep" / f"{index}_init=_home_{name}_model"
        directory.mkdir(parents=True)
        for file_name in ("metrics.json", "predictions.csv"):
            shutil.copy(demo_run_directory / file_name, directory)
        config = (demo_run_directory / "config.yaml").read_text()
        (directory / "config.yaml").write_text(config.replace("\ninit: null", f"\ninit: /home/{name}/model"))
    capture_command("compare", tmp_path / "sweep", "--out", tmp_path / "out")
    html = read_text_without_images(tmp_path / "out/comparison.html")
    assert "init=model" in html
    assert [name for name in (NAME_ABOVE, NAME_OF_DIRECTORY) if name in html] == []


def test_comparison_omits_directories_of_sweep_overrides(outputs, tmp_path, disable_figures):
    inputs = {f"init=/home/{NAME_ABOVE}/{label}/model lr=1": outputs / f"{label}.csv" for label in ("glioma", "normal")}
    assert list(compare(inputs, out=tmp_path).settings.index) == ["init=model lr=1", "init=model lr=1 #2"]
