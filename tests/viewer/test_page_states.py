"""The report of fixed predictions in Chromium: its wording, its view state, and its list controls."""

import numpy as np
import pytest
from helpers import make_phantom
from playwright.sync_api import expect

from endec import Classifier
from endec.inference.input_prediction import InputPrediction
from endec.inference.inputs import expand_inputs, load_slices
from endec.inference.prediction import Status
from endec.inference.volume_aggregation import VolumePrediction
from endec.io.discovery import DiscoveryResult, InputSource
from endec.viewer.session import ViewerSession

SLICE_COUNT = 9
JAW_SLICE_INDEX = 1
LONG_LIST_COUNT = 3000
NORMAL = {"glioma": 0.015043, "meningioma": 0, "normal": 0.984957, "pituitary": 0}
GLIOMA = {"glioma": 0.97, "meningioma": 0.02, "normal": 0.01, "pituitary": 0}
UNCERTAIN_TYPE = {"glioma": 0.55, "meningioma": 0.449, "normal": 0.001, "pituitary": 0}
UNCERTAIN_TUMOR = {"glioma": 0.74, "meningioma": 0, "normal": 0.26, "pituitary": 0}


def override_prediction(prediction, name, status, probabilities):
    """Replace the model's output in `prediction`, and segment the entire image unless it is normal."""
    prediction.source.path = f"/scans/{name}"
    prediction.status = status
    prediction.probabilities = probabilities
    prediction.label = max(probabilities, key=probabilities.get)
    prediction.confidence = probabilities[prediction.label]
    prediction.detection_threshold = 0.9
    prediction.segmentation_logits = prediction.segmentation_logits.new_full(prediction.segmentation_logits.shape, 9)
    return prediction


def predict_slices(classifier, pixels):
    return list(classifier.classify(load_slices(expand_inputs(pixels), classifier.size, keep_original_pixels=True)))


def make_image_prediction(classifier, name, status, probabilities):
    (prediction,) = predict_slices(classifier, make_phantom(0))
    return InputPrediction([override_prediction(prediction, name, status, probabilities)], None)


def make_healthy_volume(classifier, name, *, is_complete=True):
    """Return a volume without a tumor, of which one slice resembles a glioma."""
    predictions = predict_slices(classifier, np.stack([make_phantom(0)] * SLICE_COUNT))
    for index, prediction in enumerate(predictions):
        override_prediction(prediction, name, Status.OK, GLIOMA if index == JAW_SLICE_INDEX else NORMAL)
        prediction.source.volume_path = prediction.source.path
    outputs = ("normal", NORMAL["normal"], Status.OK, NORMAL) if is_complete else (None, None, Status.UNCERTAIN, {})
    predicted_mask = np.zeros((SLICE_COUNT, classifier.size, classifier.size), bool)
    volume_prediction = VolumePrediction(f"/scans/{name}", SLICE_COUNT, *outputs, predicted_mask=predicted_mask)
    return InputPrediction(predictions, volume_prediction)


def write_report(classifier, input_predictions, path):
    session = ViewerSession(classifier)
    session.start_batch(DiscoveryResult([InputSource.from_file(item.path) for item in input_predictions]), ["/scans"])
    for input_prediction in input_predictions:
        session.add_input(input_prediction)
    path.write_bytes(session.render_report())
    return path


@pytest.fixture(scope="module")
def classifier():
    return Classifier.load(device="cpu")


@pytest.fixture(scope="module")
def report_path(classifier, tmp_path_factory):
    input_predictions = [
        make_image_prediction(classifier, "clear.png", Status.OK, GLIOMA),
        make_image_prediction(classifier, "mixed.png", Status.UNCERTAIN, UNCERTAIN_TYPE),
        make_image_prediction(classifier, "faint.png", Status.UNCERTAIN, UNCERTAIN_TUMOR),
        make_image_prediction(classifier, "photograph.png", Status.UNFAMILIAR, GLIOMA),
        make_healthy_volume(classifier, "healthy.nii"),
        make_healthy_volume(classifier, "series", is_complete=False),
    ]
    return write_report(classifier, input_predictions, tmp_path_factory.mktemp("report") / "report.html")


@pytest.fixture
def page(viewer, report_path):
    viewer.page.goto(report_path.as_uri())
    return viewer.page


@pytest.fixture
def healthy_page(page, viewer):
    viewer.select_input("healthy.nii")
    return page


def test_report_counts_uncertain_type_as_finding(page):
    expected = ["2 with signs of a tumor", "2 uncertain", "1 unfamiliar", "1 with no tumor found"]
    expect(page.locator("#status-counts button:visible")).to_have_text(expected)


def test_report_colors_uncertain_type_as_finding(page):
    expect(page.locator("#input-list .finding", has_text="mixed.png")).to_contain_text("tumor, type uncertain")


def test_report_names_model(page):
    expect(page.locator("#model-name")).to_have_text("Model: pretrained endec")


def test_report_opens_healthy_volume_at_middle_slice(healthy_page):
    expect(healthy_page.locator("#slice-label")).to_contain_text(f"Slice {SLICE_COUNT // 2} ")


def test_report_explains_isolated_slice(healthy_page):
    healthy_page.get_by_role("button", name=f"Slice {JAW_SLICE_INDEX}").click()
    expect(healthy_page.locator("#slice-headline")).to_contain_text("Resembles a tumor, but is not counted")


def test_report_rounds_probability_once(healthy_page):
    assert healthy_page.locator("dl div", has_text="no tumor").locator("dd").all_inner_texts() == ["98%", "98%"]


def test_report_shows_incomplete_series_without_prediction(page, viewer):
    viewer.select_input("series")
    expect(page.locator("#headline")).to_have_text("No prediction: incomplete series")


@pytest.mark.parametrize("selector", ["#overlay", "#tumor-size", "#slice-probabilities"])
def test_report_hides_output_for_unfamiliar_image(page, viewer, selector):
    viewer.select_input("clear.png")
    expect(page.locator(selector)).to_be_visible()
    viewer.select_input("photograph.png")
    expect(page.locator(selector)).to_be_hidden()


def test_report_keeps_brightness_per_input(healthy_page, viewer):
    healthy_page.fill("#brightness", "3")
    viewer.select_input("clear.png")
    expect(healthy_page.locator("#image")).to_have_css("filter", "brightness(1) contrast(1)")
    viewer.select_input("healthy.nii")
    expect(healthy_page.locator("#brightness")).to_have_value("3")


def test_report_restores_slice_on_return(healthy_page, viewer):
    healthy_page.fill("#slice-slider", "7")
    viewer.select_input("series")
    viewer.select_input("healthy.nii")
    expect(healthy_page.locator("#slice-label")).to_contain_text("Slice 7 ")


def test_report_reset_shows_overlay(page):
    page.uncheck("#overlay-toggle")
    page.click("#reset-view")
    expect(page.locator("#overlay")).to_be_visible()


def test_report_wheel_matches_arrow_keys(healthy_page):
    healthy_page.click("#viewport")
    healthy_page.keyboard.press("ArrowUp")
    healthy_page.mouse.wheel(0, -100)
    expect(healthy_page.locator("#slice-label")).to_contain_text(f"Slice {SLICE_COUNT // 2 + 2} ")


def test_report_runs_shortcut_while_sort_has_focus(page):
    page.press("#sort", "n")
    expect(page.locator("#input-name")).to_have_text("clear.png")
    expect(page.locator("#sort")).to_have_value("finding")


@pytest.mark.parametrize(
    ("sort_key", "expected"),
    [
        ("confidence", ["mixed.png", "faint.png", "clear.png", "healthy.nii"]),
        ("confidence-descending", ["healthy.nii", "clear.png", "faint.png", "mixed.png"]),
    ],
)
def test_report_sorts_by_confidence(page, viewer, sort_key, expected):
    page.select_option("#sort", sort_key)
    assert viewer.list_names() == [*expected, "photograph.png", "series"]


def test_report_filters_by_result(page, viewer):
    page.get_by_role("button", name="2 uncertain").click()
    assert viewer.list_names() == ["faint.png", "series"]
    expect(page.locator("#input-name")).to_have_text("faint.png")


def test_report_types_shortcut_letters_into_search(page, viewer):
    page.keyboard.press("/")
    page.keyboard.type("PNG glioma")
    assert viewer.list_names() == ["mixed.png", "clear.png", "faint.png"]


def test_report_hides_view_without_match(page):
    page.fill("#search", "absent")
    expect(page.locator("#input-view")).to_be_hidden()
    page.get_by_role("button", name="Show all").click()
    expect(page.locator("#image")).to_be_visible()


def test_report_searches_long_list(page, viewer):
    page.evaluate(
        """async (count) => {
            const state = await loadResource("state");
            const summary = state.inputs[0];
            state.inputs = Array.from({ length: count }, (_, id) => ({ ...summary, id, name: `${id}.png` }));
            applySessionState(state);
        }""",
        LONG_LIST_COUNT,
    )
    page.fill("#search", "0.png")
    expect(page.locator("#match-count")).to_have_text("Showing 300 of 3,000 scans.")
