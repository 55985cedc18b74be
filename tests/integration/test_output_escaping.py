"""Class and file names that are HTML, spreadsheet formulas, TeX or rich markup must be output literally."""

import contextlib
import csv
import io
from types import SimpleNamespace

import pytest
from helpers import make_image_directory, make_phantom, save_image
from hypothesis import given
from hypothesis import strategies as st

from endec.__main__ import main
from endec.data.sources.manifest import read_manifest
from endec.io.csv_files import escape_formula, unescape_formula

HTML_CLASS = "<b>x"
FORMULA_CLASS = "=1+1"
MARKUP_CLASS = "$\\x$ [red]"


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """The output directory of `train`, `audit` and `predict` on such names, and what `train` printed."""
    directory = tmp_path_factory.mktemp("escaping")
    root = make_image_directory(directory / "data", [HTML_CLASS, FORMULA_CLASS, MARKUP_CLASS], 5)
    save_image(root / FORMULA_CLASS / "<b>x<b>.png", make_phantom(77))
    run_directory = directory / "run"

    with contextlib.redirect_stdout(io.StringIO()) as train_output:
        overrides = ["data=folder", f"data.root={root}", "trainer.max_epochs=1", f"run_dir={run_directory}"]
        assert main(["train", *overrides]) == 0
    assert main(["audit", str(root), "--out", str(directory / "audit")]) == 0
    output_options = ["--csv", str(directory / "predict.csv"), "--report", str(directory / "predict.html")]
    assert main(["predict", str(root), "--model", str(run_directory), *output_options]) == 0
    return SimpleNamespace(directory=directory, train_output=train_output.getvalue())


def test_train_prints_markup_literally(outputs):
    assert MARKUP_CLASS in outputs.train_output


@pytest.mark.parametrize("report_name", ["run/report.html", "audit/audit.html", "predict.html"])
def test_report_escapes_html(outputs, report_name):
    html = (outputs.directory / report_name).read_text(encoding="utf-8")
    assert "<b>" not in html
    assert "&lt;b&gt;x" in html


def test_csv_escapes_formulas(outputs):
    for path in outputs.directory.rglob("*.csv"):
        with path.open(encoding="utf-8") as file:
            assert not any(field.startswith("=") for row in csv.reader(file) for field in row), path


def test_read_manifest_unescapes_formulas(outputs):
    samples = read_manifest(str(outputs.directory / "run/split.csv")).table
    assert FORMULA_CLASS in set(samples.label)


@given(st.text("=+-@' \ta1"))
def test_escape_formula_is_reversible(text):
    escaped_text = escape_formula(text)
    assert not escaped_text.lstrip().startswith(tuple("=+-@"))
    assert unescape_formula(escaped_text) == text
