import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest
from command_capture import capture_command

from endec.compare import compare
from endec.errors import EndecError
from endec.report import figure_switch

CLASSES = ("a_b & 50%", "normal")  # The first name requires escaping in LaTeX.


@dataclass
class CompareRun:
    output_directory: Path
    output: str


def write_predictions(path, error_count, image_indices=range(60), **columns):
    """Write predictions for two images per patient, incorrect below `error_count`. A column of None is omitted."""
    rows = []
    for index in image_indices:
        target = index % 2
        prediction = 1 - target if index < error_count else target
        rows.append(
            {"path": f"x/{index}.png", "truth": CLASSES[target], "pred": CLASSES[prediction], "patient": index // 2}
        )
    pd.DataFrame(rows).assign(**columns).dropna(axis=1).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def demo_predictions(demo_run_directory):
    return pd.read_csv(demo_run_directory / "predictions.csv")


@pytest.fixture(scope="module")
def external_csv(demo_predictions, tmp_path_factory):
    """Predictions of class number 2 for the demo's test images, with Windows paths and HTML in the file name."""
    file_names = demo_predictions.path.str.split("/").str[-1]
    table = pd.DataFrame({"Image": "C:\\data\\" + demo_predictions.truth + "\\" + file_names, "y_pred": 2})
    path = tmp_path_factory.mktemp("external") / "<b>.csv"
    table[::-1].to_csv(path, sep=";", index=False)
    return path


@pytest.fixture(scope="module")
def external_comparison(demo_run_directory, external_csv, tmp_path_factory):
    directory = tmp_path_factory.mktemp("comparison")
    classes = "glioma,meningioma,no_tumor,pituitary"
    output = capture_command(
        "compare", f"demo={demo_run_directory}", external_csv, "--out", directory, "--classes", classes
    )
    return CompareRun(directory, output)


@pytest.fixture(scope="module")
def pooled_result(tmp_path_factory):
    """The comparison of two seeds of `vit` on 60 images with one run of `cnn` on 50 of them."""
    directory = tmp_path_factory.mktemp("pooled")
    paths = [
        write_predictions(directory / "vit_seed1.csv", 4),
        write_predictions(directory / "vit_seed2.csv", 6),
        write_predictions(directory / "cnn.csv", 6, range(50)),
    ]
    with figure_switch.disable_figures():
        return compare(*paths, out=directory / "out")


@pytest.fixture(scope="module")
def six_configuration_result(tmp_path_factory):
    """The comparison of six CSV files without patients."""
    directory = tmp_path_factory.mktemp("six")
    paths = [write_predictions(directory / f"m{index}.csv", index, patient=None) for index in range(6)]
    with figure_switch.disable_figures():
        return compare(paths, out=directory / "out")


@pytest.fixture(scope="module")
def special_character_result(tmp_path_factory):
    directory = tmp_path_factory.mktemp("special")
    inputs = {
        "[x]|#~^\\": write_predictions(directory / "a.csv", 0),
        "=y": write_predictions(directory / "b.csv", 30),
    }
    with figure_switch.disable_figures():
        return compare(inputs, out=directory / "out")


def test_compare_requires_classes_for_numbered_predictions(run_cli, demo_run_directory, external_csv, tmp_path):
    output = run_cli("compare", f"demo={demo_run_directory}", external_csv, "--out", tmp_path, status=1)
    assert "in that order with --classes" in output


def test_compare_scores_run_against_external_csv(external_comparison, demo_predictions):
    accuracy_row = pd.read_csv(external_comparison.output_directory / "differences.csv").iloc[0]
    assert accuracy_row.score_a == pytest.approx((demo_predictions.label == demo_predictions.truth).mean())
    assert accuracy_row.score_b == pytest.approx((demo_predictions.truth == "normal").mean())


def test_compare_prints_significant_difference(external_comparison):
    assert "Statistically significant: demo outperforms <b> in accuracy" in external_comparison.output


def test_compare_warns_about_synthetic_images(external_comparison):
    assert "synthetic" in external_comparison.output


def test_compare_lists_disagreements(external_comparison, demo_predictions):
    disagreements = pd.read_csv(external_comparison.output_directory / "disagreements.csv")
    assert len(disagreements) == (demo_predictions.label != "normal").sum()


def test_compare_report_escapes_html(external_comparison):
    assert "<b>" not in (external_comparison.output_directory / "comparison.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("text", ["ROC", "Validation accuracy", "Validation loss", "959,908", "image/jpeg"])
def test_compare_report_contains_section(external_comparison, text):
    assert text in (external_comparison.output_directory / "comparison.html").read_text(encoding="utf-8")


def test_compare_pools_seeds(pooled_result):
    assert pooled_result.settings.runs.to_dict() == {"vit": 2, "cnn": 1}


def test_compare_scores_only_common_images(pooled_result):
    assert pooled_result.settings.accuracy.tolist() == pytest.approx([0.9, 0.88])
    assert pooled_result.metrics["groups"] == 25
    assert "only the 50 images that every run held out" in repr(pooled_result)


def test_compare_small_difference_is_not_significant(pooled_result):
    assert not pooled_result.differences.supported.any()
    assert pooled_result.verdict.startswith("No difference")


def test_comparison_result_renders_html(pooled_result):
    assert "comparison" in pooled_result._repr_html_().lower()


@pytest.mark.usefixtures("disable_figures")
def test_compare_matches_moved_data_by_pixel_digest(demo_run_directory, demo_predictions, tmp_path):
    ignored_files = shutil.ignore_patterns("checkpoints", "model.*")
    moved_run = shutil.copytree(demo_run_directory, tmp_path / "moved", ignore=ignored_files)
    for path in (moved_run / "split.csv", moved_run / "predictions.csv"):
        path.write_text(path.read_text().replace("synthetic-", "renamed-"))
    result = compare(demo_run_directory, moved_run, out=tmp_path / "out")
    assert result.metrics["images"] == len(demo_predictions)
    assert result.settings.index.tolist() == ["demo", "moved"]
    assert not result.differences.difference.any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image_indices": range(56, 99)}, "4 test images in common, from 2 independent groups"),
        ({"truth": "normal"}, "disagree on the true class of 30 images"),
        ({"image_indices": [1, 1, 2]}, "several predictions for one image"),
        ({"pred": "NA"}, "line 2: `pred` has no value"),
        ({"pred": None}, "no `prediction` column"),
    ],
)
def test_compare_rejects_invalid_predictions(tmp_path, options, message):
    valid_path = write_predictions(tmp_path / "a.csv", 3)
    invalid_path = write_predictions(tmp_path / "b.csv", 5, **options)
    with pytest.raises(EndecError, match=message):
        compare(valid_path, invalid_path, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.usefixtures("disable_figures")
def test_compare_distinguishes_equal_file_names_in_different_classes(tmp_path):
    images = [(label, f"{label}/{index}.png") for label in "xy" for index in range(10)]
    for file_name, root, subset in (("a.csv", "/home/me/scans/", images[:-2]), ("b.csv", "/in/", images[2:])):
        rows = [f"{root}{path},{label},{label}" for label, path in subset]
        (tmp_path / file_name).write_text("\n".join(["path,truth,prediction", *rows]))
    assert compare(tmp_path / "a.csv", tmp_path / "b.csv", out=tmp_path / "out").metrics["images"] == 16


def test_compare_selects_baseline_for_many_configurations(six_configuration_result):
    assert set(six_configuration_result.differences.b) == {"m0"}


def test_compare_warns_about_unknown_groups(six_configuration_result):
    assert "every image counts as independent" in repr(six_configuration_result)


def test_compare_escapes_latex(special_character_result):
    assert r"recall of a\_b \& 50\%" in (special_character_result.folder / "differences.tex").read_text()


def test_compare_escapes_csv_formulas(special_character_result):
    assert ",'=y," in (special_character_result.folder / "differences.csv").read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="requires pdflatex")
def test_compare_latex_table_compiles(special_character_result):
    directory = special_character_result.folder
    (directory / "main.tex").write_text(r"\documentclass{article}\begin{document}\input{differences}\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "main"], cwd=directory, check=True, capture_output=True)
