"""Tests that the example script and the notebook run."""

import json
import runpy
import sys
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"
FAST_OVERRIDES = ["experiment=demo", "data.phantoms=12", "trainer.max_epochs=1", "trainer.accelerator=cpu"]


def test_custom_network_example_compares_models_on_same_split(tmp_path, monkeypatch, capsys, disable_figures):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["own_network.py", *FAST_OVERRIDES])
    namespace = runpy.run_path(str(EXAMPLES_DIRECTORY / "own_network.py"), run_name="__main__")
    assert namespace["custom_result"].predictions.path.equals(namespace["endec_result"].predictions.path)
    assert capsys.readouterr().out.count("synthetic phantoms") >= 2


def test_notebook_renders_results_as_html(tmp_path, monkeypatch, disable_figures):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # Restores the entry that IPython replaces.
    cells = json.loads((EXAMPLES_DIRECTORY / "tour.ipynb").read_bytes())["cells"]
    setup_source, *sources = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]

    shell = InteractiveShell()
    shell.run_cell(setup_source).raise_error()
    shell.user_ns["overrides"] = FAST_OVERRIDES
    html_prefixes = []
    for source in sources:
        execution = shell.run_cell(source)
        execution.raise_error()
        html_prefixes.append(execution.result._repr_html_()[:7])
    assert html_prefixes == ["<iframe", "<div>\n<", "<iframe", "<figure", "<iframe"]
