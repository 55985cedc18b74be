import shutil

import pytest

pytestmark = pytest.mark.usefixtures("disable_figures")

SKIPPED_MESSAGE = "Skipped: 1 .pdf file."


@pytest.fixture(scope="module")
def dataset_with_pdf(dataset_directory, tmp_path_factory):
    root = shutil.copytree(dataset_directory, tmp_path_factory.mktemp("messages") / "dataset")
    (root / "glioma" / "report.pdf").write_text("x")
    return root


def test_train_reports_source_messages(run_cli, dataset_with_pdf, tmp_path):
    overrides = ["data=folder", f"data.root={dataset_with_pdf}", "trainer.max_epochs=1", f"run_dir={tmp_path / 'run'}"]
    assert SKIPPED_MESSAGE in run_cli("train", *overrides)
    assert SKIPPED_MESSAGE in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")


def test_evaluate_reports_source_messages(run_cli, dataset_with_pdf, tmp_path):
    assert SKIPPED_MESSAGE in run_cli("evaluate", dataset_with_pdf, "--out", tmp_path / "evaluation")
    assert SKIPPED_MESSAGE in (tmp_path / "evaluation" / "report.html").read_text(encoding="utf-8")
