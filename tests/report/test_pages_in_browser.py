"""The pages of a run, an audit and a comparison, as Chromium shows them on a phone."""

import shutil

import pandas as pd
import pytest
from command_capture import capture_command
from helpers import make_image_directory, make_phantom, save_image
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from endec.report import figure_switch

PHONE_WIDTH = 390


@pytest.fixture(scope="module")
def page():
    executable_path = shutil.which("chromium") or shutil.which("google-chrome")
    if not executable_path:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable_path)
        yield browser.new_page(viewport={"width": PHONE_WIDTH, "height": 800})


@pytest.fixture(scope="module")
def audit_url(tmp_path_factory):
    """The audit of a dataset with a blank image, and three copies of a training image, one of them in test/."""
    root = tmp_path_factory.mktemp("audit")
    dataset = make_image_directory(root / "data", ["train/normal", "train/glioma", "test/normal", "test/glioma"], 4)
    for name in ("train/normal/a.png", "train/normal/b.png", "test/normal/c.png"):
        shutil.copy(dataset / "train/normal/0.png", dataset / name)
    save_image(dataset / "train/glioma/blank.png", make_phantom(0) * 0)
    capture_command("audit", dataset, "--out", root / "out")
    return (root / "out/audit.html").as_uri()


@pytest.fixture(scope="module")
def comparison_url(tmp_path_factory):
    """The comparison of two models whose accuracies on 2,500 images differ by one image, or 0.04 points."""
    root = tmp_path_factory.mktemp("comparison")
    images = pd.DataFrame({"path": [f"{index}.png" for index in range(2500)], "truth": ["yes", "no"] * 1250})
    for name, error_count in {"first": 21, "second": 20}.items():
        labels = images.truth.mask(images.index < error_count, "no")
        images.assign(pred=labels, patient=images.index // 100).to_csv(root / f"{name}.csv", index=False)
    capture_command("compare", root / "first.csv", root / "second.csv", "--out", root / "out")
    return (root / "out/comparison.html").as_uri()


@pytest.fixture(scope="module")
def run_url(demo_run_directory):
    return (demo_run_directory / "report.html").as_uri()


def find_section(page, title):
    return page.locator("section").filter(has=page.get_by_role("heading", name=title, exact=True))


@pytest.mark.parametrize("url_fixture", ["audit_url", "comparison_url", "run_url"])
def test_page_fits_phone(page, request, url_fixture):
    page.goto(request.getfixturevalue(url_fixture))
    right_edges = page.locator("td, dd, figure").evaluate_all("all => all.map(e => e.getBoundingClientRect().right)")
    assert max(right_edges) <= PHONE_WIDTH


def test_audit_page_recommends_export(page, audit_url):
    page.goto(audit_url)
    expect(page.locator("header .next-step")).to_contain_text("--export")


def test_audit_page_counts_agree(page, audit_url):
    page.goto(audit_url)
    expect(page.locator("header")).to_contain_text("of which 3 are exact")
    expect(find_section(page, "Exact duplicates")).to_contain_text("issues.csv lists 3 images")


def test_audit_page_cites_blank_image(page, audit_url):
    page.goto(audit_url)
    expect(page.locator("dt:text('Blank images') + dd")).to_have_text("1 image: issues.csv row 6.")


def test_audit_page_explains_shortcuts(page, audit_url):
    page.goto(audit_url)
    expect(find_section(page, "Shortcuts")).to_contain_text("decision tree")


def test_comparison_page_keeps_sign_of_tiny_difference(page, comparison_url):
    page.goto(comparison_url)
    expect(page.locator("td[data-column=Difference]").first).to_have_text("\N{MINUS SIGN}0.04")


def test_comparison_page_links_latex_table(page, comparison_url):
    page.goto(comparison_url)
    expect(page.get_by_role("link", name="differences.tex")).to_have_attribute("href", "differences.tex")


def test_comparison_page_shortens_names_of_sweep_runs(page, demo_run_directory, tmp_path, disable_figures):
    config = (demo_run_directory / "config.yaml").read_text()
    configs = {
        "0_optimizer=adam": config,
        "1_optimizer=adamax_trainer.max_epochs=9_data.batch_size=32_x": config.replace("name: adam", "name: adamax")
        .replace("max_epochs: 8", "max_epochs: 9")
        .replace("batch_size: 16", "batch_size: 32"),
    }
    for name, text in configs.items():
        directory = tmp_path / "sweep" / name
        shutil.copytree(demo_run_directory, directory, ignore=shutil.ignore_patterns("checkpoints", "figures"))
        (directory / "config.yaml").write_text(text)
    capture_command("compare", tmp_path / "sweep", "--out", tmp_path / "out")
    page.goto((tmp_path / "out/comparison.html").as_uri())
    names = find_section(page, "Configurations").locator("td:first-child")
    expect(names).to_have_text(["optimizer=adam", "optimizer=adamax"])


def test_folds_page_lists_training_configuration(page, dataset_directory, tmp_path):
    overrides = [f"data.root={dataset_directory}", "data.size=96", "trainer.max_epochs=1", "trainer.accelerator=cpu"]
    with figure_switch.disable_figures():
        capture_command("train", *overrides, "folds=2", f"run_dir={tmp_path}")
    page.goto((tmp_path / "report.html").as_uri())
    expect(find_section(page, "Training configuration")).to_contain_text("max_epochs=1")


def test_run_page_captions_fit_on_their_lines(page, run_url):
    page.goto(run_url)
    caption = find_section(page, "Predictions").locator("figcaption").first
    line_count = caption.evaluate("""caption => {
        const range = document.createRange();
        range.selectNode(caption.lastChild);
        return range.getClientRects().length;
    }""")
    assert line_count == 1


def test_run_figure_has_print_resolution(demo_run_directory):
    with Image.open(demo_run_directory / "figures/roc.png") as figure:
        assert round(figure.info["dpi"][0]) == 300
