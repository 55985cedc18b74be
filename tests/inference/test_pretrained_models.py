import pytest
import torch
from helpers import make_phantom

from endec import Classifier
from endec.inference.model_file import WEIGHTS_DIRECTORY
from endec.models import EnDeC

PAPER_PARAMETER_COUNT = 959_908
MAX_WEIGHTS_BYTES = 25_000_000


def test_from_pretrained_has_paper_parameter_count():
    assert sum(parameter.numel() for parameter in EnDeC.from_pretrained().parameters()) == PAPER_PARAMETER_COUNT


def test_from_pretrained_matches_classifier_with_segmentation_head():
    classifier = Classifier.load()
    image = make_phantom(0)
    logits = EnDeC.from_pretrained(outline=True)(torch.tensor(image / 255).float().expand(1, 3, -1, -1))
    probabilities = (logits / classifier.model.calibration.temperature).softmax(1)[0]
    expected = classifier.predict(image).filter(like="p_").iloc[0]
    assert probabilities.tolist() == pytest.approx(expected.tolist(), abs=1e-3)


def test_pretrained_weights_fit_size_limit():
    assert sum(path.stat().st_size for path in WEIGHTS_DIRECTORY.iterdir()) < MAX_WEIGHTS_BYTES


@pytest.mark.parametrize("model_name", ["packaged_endec", "packaged_resnet"])
def test_pretrained_model_classifies_real_volumes(extract_real_dataset, model_name):
    expected_labels = {
        "t1c/01/pre.nii.gz": "glioma",
        "t1c/04/pre.nii.gz": "glioma",
        "no-tumour/18/t1.nii.gz": "normal",
    }
    paths = [extract_real_dataset("clinical-dev") / name for name in expected_labels]
    assert Classifier.load(model_name).predict_volumes(paths).label.tolist() == list(expected_labels.values())
