"""The served viewer in Chromium. Its predictions must equal those of `predict`."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import CLASSES, make_phantom, save_image, save_nifti, save_scanner_export
from playwright.sync_api import expect

from endec.__main__ import main

MARKUP_NAME = "<b>x</b>.png"  # On disk, this is the file `b>.png` in the directory `<b>x<`.
VOLUME_NAME = "head.nii.gz"
UPLOAD_NAMES = ("a.png", "truncated.png", MARKUP_NAME, VOLUME_NAME)


def read_relative_table(path, input_directory):
    table = pd.read_csv(path)
    return table.assign(path=table.path.str.removeprefix(f"{input_directory}/"))


def get_expected_headline(row):
    if row.detection_status != "ok":
        return {"uncertain": "Uncertain if", "unfamiliar": "unfamiliar", "error": "Could not"}[row.detection_status]
    if row.label == "normal":
        return "No tumor found"
    return row.label if row.status == "ok" else "type uncertain"


def sort_slices(table):
    return table.sort_values(["path", "slice"], ignore_index=True)


@pytest.fixture(scope="module")
def input_directory(volume_slices, tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    image_path = save_image(directory / "a.png", make_phantom(0, "glioma"))
    (directory / "truncated.png").write_bytes(image_path.read_bytes()[:3000])
    save_image(directory / MARKUP_NAME, make_phantom(1, "pituitary"))
    save_nifti(directory / VOLUME_NAME, volume_slices)
    save_scanner_export(directory / "export", np.concatenate([volume_slices, volume_slices[:2]]).T)
    return directory


@pytest.fixture(scope="module")
def predict_directory(input_directory, demo_run_directory, tmp_path_factory):
    """The slices.csv and volumes.csv that `predict` writes for `input_directory`."""
    directory = tmp_path_factory.mktemp("expected")
    flags = ["--csv", directory / "slices.csv", "--volumes", directory / "volumes.csv"]
    assert main(list(map(str, ["predict", input_directory, "--model", demo_run_directory, *flags]))) == 1
    return directory


@pytest.fixture(scope="module")
def expected_slices(predict_directory, input_directory):
    return read_relative_table(predict_directory / "slices.csv", input_directory)


@pytest.fixture(scope="module")
def expected_volumes(predict_directory, input_directory):
    return read_relative_table(predict_directory / "volumes.csv", input_directory)


@pytest.fixture(scope="module", autouse=True)
def upload_inputs(server, viewer, input_directory):
    """Open the page, and upload four files and then a directory with two series."""
    page = viewer.page
    page.goto(server.url)
    viewer.upload_files((name, (input_directory / name).read_bytes()) for name in UPLOAD_NAMES)
    expect(page.locator("#input-list li")).to_have_count(4)
    page.set_input_files("#directory", input_directory / "export")
    expect(page.locator("#input-list li")).to_have_count(6)
    expect(page.locator("#progress")).to_be_hidden()


@pytest.fixture
def volume_page(viewer):
    """The page with the NIfTI volume selected, in its initial view."""
    viewer.select_input(VOLUME_NAME)
    viewer.page.click("#reset-view")
    return viewer.page


def test_viewer_states_upload_limit(viewer):
    expect(viewer.page.locator("#drop-zone")).to_contain_text("The limit is 3 MB")


def test_viewer_deletes_processed_uploads(server):
    assert not server.list_uploaded_files()


def test_viewer_escapes_file_names(viewer):
    assert viewer.page.locator("b").count() == 0


def test_viewer_headlines_match_predict(viewer, expected_slices, expected_volumes):
    expected_images = expected_slices[expected_slices["slice"].isna()]
    for row in [*expected_images.itertuples(), *expected_volumes.itertuples()]:
        viewer.select_input(row.path)
        expect(viewer.page.locator("#headline")).to_contain_text(get_expected_headline(row))


@pytest.mark.parametrize("pattern", [r"\bok\b", "Jane|MRN778899"], ids=["status-ok", "patient-identifiers"])
def test_viewer_never_displays_text(viewer, pattern):
    for name in viewer.page.locator("#input-list li span").all_inner_texts():
        viewer.select_input(name)
        assert not re.search(pattern, viewer.page.inner_text("body"), re.IGNORECASE)


def test_viewer_shows_read_error(viewer):
    viewer.select_input("truncated.png")
    expect(viewer.page.locator("#explanation")).to_contain_text("truncated")


def test_viewer_counts_skipped_files(viewer):
    expect(viewer.page.locator("#skipped-summary")).to_contain_text("2 DICOM scouts")


def test_viewer_slice_table_matches_predict(viewer, expected_slices):
    table = pd.read_csv(viewer.download_file("Table of slices"))
    pd.testing.assert_frame_equal(sort_slices(table), sort_slices(expected_slices), atol=1e-3)


def test_viewer_report_omits_private_data(viewer):
    report = viewer.download_file("Report").read_text(encoding="utf-8")
    assert VOLUME_NAME in report
    assert not re.search(r"Doe\^Jane|MRN778899|endec-view-", report)


def test_viewer_opens_volume_at_tumor_slice(volume_page):
    expect(volume_page.locator("#slice-label")).to_contain_text(re.compile("Slice [34] "))


def test_viewer_shows_orientation_labels(volume_page):
    assert volume_page.locator(".orientation-label").all_inner_texts() == ["R", "L"]


def test_viewer_toggles_overlay_with_shortcut(volume_page):
    overlay = volume_page.locator("#overlay")
    expect(overlay).to_be_visible()
    volume_page.keyboard.press("o")
    expect(overlay).to_be_hidden()
    volume_page.keyboard.press("o")
    expect(overlay).to_be_visible()


def test_viewer_slice_predictions_match_predict(volume_page, expected_slices, expected_volumes):
    volume = expected_volumes.set_index("path").loc[VOLUME_NAME]
    volume_page.locator("#slice-slider").fill("0")
    volume_page.locator("#viewport").click()
    image_urls = set()
    for row in expected_slices[expected_slices.path == VOLUME_NAME].itertuples():
        expect(volume_page.locator("#slice-label")).to_contain_text(f"Slice {row.slice:.0f} ")
        is_isolated = row.label != "normal" and not volume.first_slice <= row.slice <= volume.last_slice
        expected_headline = "is not counted" if is_isolated else get_expected_headline(row)
        expect(volume_page.locator("#slice-headline")).to_contain_text(expected_headline)
        percentages = volume_page.locator("#slice-probabilities dd").all_inner_texts()
        probabilities = [float(text.strip("<>%")) / 100 for text in percentages]
        assert probabilities == pytest.approx([getattr(row, f"p_{name}") for name in CLASSES], abs=0.011)
        image_urls.add(volume_page.get_attribute("#image", "src"))
        volume_page.keyboard.press("ArrowRight")
    assert len(image_urls) == 6


def test_viewer_moves_down_with_wheel(volume_page):
    volume_page.locator("#slice-slider").fill("5")
    volume_page.locator("#viewport").hover()
    volume_page.mouse.wheel(0, 100)
    expect(volume_page.locator("#slice-label")).to_contain_text("Slice 4 ")


def test_viewer_reports_oversized_upload(viewer):
    viewer.page.set_input_files("#files", {"name": "large.png", "mimeType": "x/y", "buffer": bytes(3_000_001)})
    expect(viewer.page.get_by_role("alert")).to_contain_text("exceeds the limit of 3 MB")


def test_viewer_uploads_dropped_directory(viewer, tmp_path):
    """This test must be the last, as it adds an input to the page that the module shares."""
    save_image(tmp_path / "dropped/nested/c.png", make_phantom(2))
    devtools = viewer.page.context.new_cdp_session(viewer.page)
    drag_data = {"items": [], "files": [str(tmp_path / "dropped")], "dragOperationsMask": 1}
    for event_type in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": event_type, "x": 100, "y": 100, "data": drag_data})
    expect(viewer.page.locator("#input-name")).to_have_text("dropped/nested/c.png")
