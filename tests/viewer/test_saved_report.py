"""The report of `predict --report` in Chromium, without a server and at the width of a phone."""

import base64
import re
import zipfile

import nibabel
import numpy as np
import pytest
from helpers import CLASSES, make_phantom, save_image
from playwright.sync_api import expect

from endec import Classifier
from endec.__main__ import main
from endec.viewer.status_text import Severity

PHONE_VIEWPORT = {"width": 360, "height": 700}
IMAGE_NAMES = [f"{index}.png" for index in range(8)]
VOLUME_NAME = "head.nii"
INPUT_COUNT = len(IMAGE_NAMES) + 1


@pytest.fixture(scope="module")
def input_directory(volume_slices, tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs") / "private directory"
    for index, name in enumerate(IMAGE_NAMES):
        save_image(directory / name, make_phantom(index, CLASSES[3 - index % 4]))
    nibabel.save(nibabel.Nifti1Image(volume_slices.T, np.diag([-0.5, -1, 4, 1])), directory / VOLUME_NAME)
    return directory


@pytest.fixture(scope="module")
def output_directory(input_directory, segmentation_run_directory, tmp_path_factory):
    """The report.html and masks/ that `predict` writes for `input_directory`."""
    directory = tmp_path_factory.mktemp("outputs")
    flags = ["--report", directory / "report.html", "--masks", directory / "masks"]
    assert main(list(map(str, ["predict", input_directory, "--model", segmentation_run_directory, *flags]))) == 0
    return directory


@pytest.fixture
def page(viewer, output_directory):
    viewer.page.set_viewport_size(PHONE_VIEWPORT)
    viewer.page.goto((output_directory / "report.html").as_uri())
    return viewer.page


@pytest.fixture
def volume_page(page, viewer):
    viewer.select_input(VOLUME_NAME)
    return page


def test_report_omits_input_directory(output_directory):
    assert "private directory" not in (output_directory / "report.html").read_text(encoding="utf-8")


def test_report_omits_directories_above_unrelated_paths(tmp_path, demo_run_directory, run_cli):
    paths = [save_image(tmp_path / "Jane Doe/scans/a.png", make_phantom(0)).parent, tmp_path / "John Doe/absent.png"]
    run_cli("predict", *paths, "--model", demo_run_directory, "--report", tmp_path / "report.html", status=1)
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    downloads = b"".join(map(base64.b64decode, re.findall(r'<template id="files/[^>]+>"(.*)"<', report)))
    assert b"scans/a.png" in downloads
    assert b" Doe" not in report.encode() + downloads


def test_report_sorts_by_severity_initially(page):
    list_items = page.locator("#input-list li").all()
    ranks = [list(Severity).index(list_item.get_attribute("class")) for list_item in list_items]
    assert len(ranks) == INPUT_COUNT
    assert ranks == sorted(ranks)


def test_report_sorts_by_name(page):
    page.select_option("#sort", "name")
    assert page.locator("#input-list li span").all_inner_texts() == [*IMAGE_NAMES, VOLUME_NAME]


def test_report_selects_last_input_with_end_key(page):
    page.select_option("#sort", "name")
    page.locator("#input-list").press("End")
    expect(page.locator("#input-name")).to_have_text(VOLUME_NAME)


def test_report_shows_tumor_volume(volume_page, input_directory, segmentation_run_directory):
    expected_ml = Classifier.load(segmentation_run_directory).predict_volumes(input_directory).volume_ml[0]
    expect(volume_page.locator("#tumor-size")).to_contain_text(f"{expected_ml:.1f} ml")


def test_report_shows_contour(volume_page):
    expect(volume_page.locator("#overlay")).to_be_visible()


def test_report_preserves_physical_aspect_ratio(volume_page):
    bounds = volume_page.locator("#image-frame").bounding_box()
    assert bounds["width"] / bounds["height"] == pytest.approx(0.5, abs=0.01)


def test_report_keeps_disclaimer_visible_after_scrolling(volume_page):
    volume_page.locator("footer").scroll_into_view_if_needed()
    expect(volume_page.get_by_text("Research software, not a medical device")).to_be_in_viewport()


def test_report_fits_phone_width(volume_page):
    assert volume_page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]


@pytest.mark.usefixtures("page")
def test_report_mask_archive_matches_masks_flag(viewer, output_directory):
    expected = {path.name: path.read_bytes() for path in (output_directory / "masks").glob("[!.]*")}
    assert len(expected) == INPUT_COUNT
    with zipfile.ZipFile(viewer.download_file("Masks")) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == expected
