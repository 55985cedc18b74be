import os
import re
import shutil
import subprocess

import pytest

FIGURE_NAMES = [
    "class_counts",
    "samples",
    "loss",
    "accuracy",
    "confusion",
    "roc",
    "predictions",
    "reliability",
    "coverage",
]
CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-sync",
    "--disable-background-networking",
    "--disable-component-update",
]


@pytest.mark.parametrize("name", FIGURE_NAMES)
def test_report_writes_figure_as_png_and_pdf(demo_run_directory, name):
    for extension in ("png", "pdf"):
        assert (demo_run_directory / "figures" / f"{name}.{extension}").stat().st_size > 1000


def test_report_is_self_contained(demo_run_directory):
    html = (demo_run_directory / "report.html").read_text(encoding="utf-8")
    embedded_image_count = html.count(' src="data:')
    assert embedded_image_count > 30
    assert html.count(" src=") == embedded_image_count
    for link in re.findall(' href="([^"]*)"', html):
        assert link in os.listdir(demo_run_directory)


def test_report_loads_in_browser(demo_run_directory, tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("needs Chromium")
    command = [browser, *CHROMIUM_FLAGS, f"--user-data-dir={tmp_path}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")
    report_url = (demo_run_directory / "report.html").as_uri()

    dom = subprocess.run([*command, "--dump-dom", report_url], capture_output=True, timeout=120).stdout

    assert b"<h1>Accuracy " in dom
    assert b"Most confident errors" in dom
