import numpy as np
import pytest
import torch
from helpers import make_phantom, save_dicom, save_image
from PIL import Image

from endec import Classifier
from endec.errors import EndecError, InvalidValueError, MissingFileError
from endec.inference.classifier import BATCH_SIZE

MIN_TUMOR_INTENSITY = 180


@pytest.fixture(scope="module")
def classifier(demo_run_directory):
    return Classifier.load(demo_run_directory)


@pytest.fixture(scope="module")
def image():
    return np.asarray(Image.fromarray(make_phantom(0, "glioma")).resize((300, 260)))


def test_predict_is_independent_of_input_type(classifier, image, tmp_path):
    paths = [save_image(tmp_path / "a/b.png", image), tmp_path / "a", save_dicom(tmp_path / "c.dcm", image)]
    arrays = [image, image / 255, Image.fromarray(image), torch.tensor(image)[None]]
    predictions = classifier.predict([*paths, *arrays])
    assert len(predictions) == 7
    assert np.ptp(predictions.p_glioma) < 1e-5


def test_predict_accepts_single_array(classifier, image, tmp_path):
    expected = classifier.predict([save_image(tmp_path / "a.png", image)])
    assert classifier.predict(image).label.tolist() == [expected.label[0]]


def test_predict_returns_empty_table_without_inputs(classifier):
    assert classifier.predict([]).empty


def test_predict_returns_statuses_as_plain_strings(classifier, image):
    volume = np.stack([image, image])
    assert type(classifier.predict(image).status[0]) is str
    assert type(classifier.predict_volumes(volume).status[0]) is str


@pytest.mark.parametrize("seed", range(4))
def test_explain_highlights_synthetic_tumor(classifier, seed):
    (explanation,) = classifier.explain(make_phantom(seed, "meningioma"), "meningioma")
    tumor_mask = explanation.image > MIN_TUMOR_INTENSITY
    assert explanation.overlay.shape == (224, 224, 3)
    assert explanation.heatmap[tumor_mask].mean() > 3 * explanation.heatmap[~tumor_mask].mean()


def test_explain_rejects_unknown_label(classifier):
    with pytest.raises(EndecError, match="no class 'cyst'"):
        classifier.explain(make_phantom(0), "cyst")


def test_classifier_keeps_documented_aliases(image):
    classifier = Classifier.load()
    prediction = next(classifier.stream(image))
    (explanation,) = classifier.explain(image)
    assert classifier.has_outlines
    assert prediction.outline.shape == (224, 224)
    np.testing.assert_array_equal(prediction.outline, prediction.probability_map)
    assert explanation.heat is explanation.heatmap


@pytest.mark.parametrize("model_name", ["packaged_endec", "packaged_resnet"])
def test_embed_matches_forward_embedding(model_name):
    classifier = Classifier.load(model_name, device="cpu")
    images = [make_phantom(seed) for seed in range(2)]
    with torch.no_grad():
        expected = classifier.model.net.forward_embedding(torch.tensor(np.stack(images))[:, None])
    np.testing.assert_allclose(classifier.embed(images), expected, rtol=1e-3, atol=1e-4)


def test_embed_returns_one_row_for_each_slice(classifier, image):
    embeddings = classifier.embed([image, np.stack([image] * BATCH_SIZE)])
    assert embeddings.shape == (BATCH_SIZE + 1, classifier.embed(image).shape[1])


def test_embed_returns_no_rows_without_inputs(classifier, image):
    assert classifier.embed([]).shape == (0, classifier.embed(image).shape[1])


@pytest.mark.parametrize("method_name", ["embed", "explain"])
def test_classifier_raises_for_missing_input(classifier, method_name, tmp_path):
    with pytest.raises(MissingFileError, match=r"missing\.png does not exist"):
        getattr(classifier, method_name)(tmp_path / "missing.png")


@pytest.mark.parametrize("method_name", ["embed", "explain"])
def test_classifier_raises_for_unreadable_input(classifier, method_name, tmp_path):
    (tmp_path / "empty.png").touch()
    with pytest.raises(InvalidValueError, match=r"empty\.png: the file is empty"):
        getattr(classifier, method_name)(tmp_path / "empty.png")


@pytest.mark.parametrize("method_name", ["predict", "predict_volumes"])
def test_classifier_reports_missing_input_in_row(classifier, method_name, tmp_path):
    table = getattr(classifier, method_name)(tmp_path / "missing.png")
    assert table[["status", "detection_status"]].to_numpy().tolist() == [["error", "error"]]


def test_classifier_reads_selected_channel(image):
    classifier = Classifier.load()
    color_image = np.stack([255 - image, image, image // 2], axis=-1)
    np.testing.assert_array_equal(classifier.embed(color_image, channel=1), classifier.embed(image))
    assert classifier.predict(color_image, channel=1).p_glioma[0] == classifier.predict(image).p_glioma[0]
