from helpers import make_image_directory

from endec import Classifier
from endec.data.duplicates.groups import load_samples
from endec.data.sources import read_labeled_dataset
from endec.evaluation.aggregate import aggregate_metrics
from endec.evaluation.prediction_table import predict_samples


def test_predict_samples_derives_binary_label_from_predicted_class(demo_run_directory, tmp_path, monkeypatch):
    dataset = read_labeled_dataset(str(make_image_directory(tmp_path, ["normal"], 1)))
    samples, image_cache = load_samples(dataset.table, 224)
    classifier = Classifier.load(demo_run_directory)
    # `normal` is the most probable class, although the tumor types together are more probable.
    columns = {"p_normal": 0.4, "p_glioma": 0.2, "p_meningioma": 0.2, "p_pituitary": 0.2, "label": "normal"}
    to_dataframe = classifier.to_dataframe
    monkeypatch.setattr(classifier, "to_dataframe", lambda predictions: to_dataframe(predictions).assign(**columns))

    predictions = predict_samples(classifier, samples, image_cache, ["normal", "tumor"])

    assert predictions.label.tolist() == ["normal"]
    assert aggregate_metrics(predictions, ["normal", "tumor"]).confusion == [[1, 0], [0, 0]]
