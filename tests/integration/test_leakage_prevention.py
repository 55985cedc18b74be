"""Tests that test images are independent of training.

The ground truth comes from how the files were generated, never from the groups that endec assigns.
"""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from helpers import CLASSES, make_image_directory, make_phantom, save_dicom, save_image

from endec import Classifier
from endec.config import DataConfig
from endec.data.duplicates.figshare_matching import load_figshare_fingerprints, load_slice_records
from endec.data.duplicates.groups import load_samples
from endec.data.duplicates.training_fingerprints import MatchLevel, TrainingFingerprints
from endec.data.exclusion import ExclusionReason, select_included
from endec.data.pipeline import prepare_data
from endec.data.sources import read_labeled_dataset
from endec.data.stored_split import StoredSplit, write_split
from endec.errors import EndecError
from endec.evaluate import evaluate
from endec.evaluation.result import Result
from endec.inference.prediction import Status
from endec.io.intensity import resize_image
from endec.io.reader import read_image
from endec.migrations.fingerprints_v1 import compute_ring_fingerprint
from endec.report import figure_switch

pytestmark = pytest.mark.usefixtures("disable_figures")

IMAGE_SIZE = 32
PATIENTS_PER_CLASS = 12
GEOMETRIC_TRANSFORMS = [
    lambda image: np.pad(image, 6),
    lambda image: np.roll(image, (4, -20), axis=(0, 1)),
    lambda image: image[13:-13, 27:],
    lambda image: cv2.warpAffine(image, cv2.getRotationMatrix2D((100, 120), 35, 0.9), (224, 224))[:, ::-1],
]


def make_figshare_slice(slice_number):
    """Return an enlarged fingerprint as a substitute for a slice of the Figshare dataset."""
    return resize_image(load_figshare_fingerprints()[slice_number - 1], 224)


def prepare_directory(root, *, stored_split=None, **options):
    config = DataConfig(source="folder", root=str(root), balance="none", **options)
    return prepare_data(config, IMAGE_SIZE, stored_split=stored_split)


def load_images_as_samples(root, images):
    """Write `images` to one class directory under `root`, and return their samples and image cache."""
    for index, image in enumerate(images):
        save_image(root / "any" / f"{index}.png", image)
    return load_samples(read_labeled_dataset(str(root)).table, IMAGE_SIZE)


def read_split_images(run_directory, split, count_per_class):
    """Return the first (label, image) pairs of each class in one split of a run."""
    samples = pd.read_csv(run_directory / "split.csv")
    samples = samples[samples.split == split].groupby("label").head(count_per_class)
    return [(label, read_image(path).slices[0]) for path, label in zip(samples.path, samples.label, strict=True)]


def make_patients():
    """Return a (label, images) pair per patient: transformed phantoms, and transformed Figshare slices."""
    patients = []
    for seed in range(PATIENTS_PER_CLASS):
        phantom = make_phantom(seed)
        patients.append(("normal", [phantom, *(transform(phantom) for transform in GEOMETRIC_TRANSFORMS)]))
    glioma_patients = list(load_slice_records().query("label == 'glioma'").groupby("patient"))
    for _, records in glioma_patients[:PATIENTS_PER_CLASS]:
        images = []
        for index, slice_number in enumerate(records.index[:: max(len(records) // 3, 1)]):
            transform = GEOMETRIC_TRANSFORMS[index % len(GEOMETRIC_TRANSFORMS)]
            images.append(transform(make_figshare_slice(slice_number)))
        patients.append(("glioma", images))
    return patients


def test_default_split_keeps_each_patient_in_one_split(tmp_path):
    file_numbers = iter(np.random.default_rng(0).permutation(999))
    patient_by_path = {}
    for patient_index, (label, images) in enumerate(make_patients()):
        for image in images:
            path = save_image(tmp_path / label / f"{next(file_numbers)}.png", image)
            patient_by_path[str(path)] = patient_index

    for seed in range(3):
        samples = select_included(prepare_directory(tmp_path, split_seed=seed).samples)
        splits_per_patient = samples.split.groupby(samples.path.map(patient_by_path)).nunique()
        assert len(splits_per_patient) == 2 * PATIENTS_PER_CLASS
        assert splits_per_patient.max() == 1
        assert samples.group.nunique() == 2 * PATIENTS_PER_CLASS


@pytest.fixture(scope="module")
def contaminated_metrics(demo_run_directory, tmp_path_factory):
    """The metrics of 8 new images, among 4 transformed training images, 5 duplicates and a blank image."""
    root = make_image_directory(tmp_path_factory.mktemp("data"), CLASSES, 2)
    training_images = read_split_images(demo_run_directory, "train", 1)
    for transform, (label, image) in zip(GEOMETRIC_TRANSFORMS, training_images, strict=True):
        save_image(root / label / "transformed.png", transform(image))
    original = read_image(str(root / "normal/0.png")).slices[0]
    for index in range(5):
        save_image(root / "normal" / f"again{index}.jpg", original, quality=90 - index)
    save_image(root / "normal/blank.png", np.zeros_like(original))
    with figure_switch.disable_figures():
        return evaluate(root, demo_run_directory, out=tmp_path_factory.mktemp("out")).parsed_metrics


def test_evaluate_excludes_transformed_training_images(contaminated_metrics):
    assert contaminated_metrics.training_matches.image_count == 4


def test_evaluate_scores_each_unique_image_once(contaminated_metrics):
    assert contaminated_metrics.test.count == 8


@pytest.mark.parametrize(
    "expected",
    [
        "by their pixels only",
        "other scans of a patient",
        f"Excluded 5: {ExclusionReason.EVALUATED_DUPLICATE.description}",
        f"Excluded 1: {ExclusionReason.BLANK.description}",
    ],
)
def test_evaluate_describes_comparison_and_exclusions(contaminated_metrics, expected):
    assert expected in contaminated_metrics.split_description


@pytest.mark.parametrize("format_version", [1, 2])
def test_fingerprints_match_training_images_and_their_figshare_patients(tmp_path, format_version):
    training_images = [make_phantom(0), make_figshare_slice(1)]
    path = tmp_path / "model.fingerprints"
    if format_version == 1:
        ring_fingerprints = np.stack([compute_ring_fingerprint(image) for image in training_images])
        safetensors.numpy.save_file({"prints": ring_fingerprints}, path)
    else:
        TrainingFingerprints.from_samples(*load_images_as_samples(tmp_path / "training", training_images)).save(path)
    (TrainingFingerprints.load(path) | TrainingFingerprints()).save(path)  # Fine-tuning inherits them in this way.
    same_patient_slice = make_figshare_slice(load_slice_records().query("patient == 1").index[-1])
    query_images = [make_phantom(0)[::-1], make_phantom(1), same_patient_slice, make_figshare_slice(2827)]

    matches = TrainingFingerprints.load(path).match_samples(*load_images_as_samples(tmp_path / "query", query_images))

    assert matches.tolist() == [MatchLevel.IMAGE, "", MatchLevel.GROUP, ""]


@pytest.fixture(scope="module")
def fine_tuning_overrides(demo_run_directory, tmp_path_factory):
    """Overrides to train on 8 new images and on 20 that the demo run was trained or validated on."""
    root = make_image_directory(tmp_path_factory.mktemp("data"), CLASSES, 2)
    images = read_split_images(demo_run_directory, "train", 4) + read_split_images(demo_run_directory, "val", 1)
    for index, (label, image) in enumerate(images):
        save_image(root / label / f"pretraining{index}.png", image)
    return ["data=folder", f"data.root={root}", "trainer.max_epochs=1", "trainer.accelerator=cpu"]


def test_fine_tuning_holds_out_only_new_images(run_cli, fine_tuning_overrides, demo_run_directory, tmp_path):
    output = run_cli("train", *fine_tuning_overrides, f"init={demo_run_directory}", f"run_dir={tmp_path / 'run'}")

    samples = pd.read_csv(tmp_path / "run/split.csv")
    in_pretraining_set = samples.path.map(lambda path: Path(path).name.startswith("pretraining"))
    assert samples.split[in_pretraining_set].tolist() == ["train"] * 20
    assert set(samples.split[~in_pretraining_set]) == {"val", "test"}
    assert "unknown" not in output


def test_fine_tuning_reports_unknown_overlap_without_fingerprints(
    run_cli, fine_tuning_overrides, demo_run_directory, tmp_path
):
    model_path = shutil.copy(demo_run_directory / "model.safetensors", tmp_path)
    run_directory = tmp_path / "run"

    run_cli("train", *fine_tuning_overrides, f"init={model_path}", f"run_dir={run_directory}")

    result = Result(run_directory)
    assert result.parsed_metrics.leakage.is_overlap_unknown
    assert "overlap with the model's training data is unknown" in result.format_headline()
    # The stored fingerprints pass the warning on to `evaluate`.
    assert TrainingFingerprints.load(run_directory / "model.fingerprints").is_incomplete


@pytest.fixture
def split_with_changed_digest(tmp_path):
    """The rows of a split.csv for tmp_path/data, in which a DICOM file with an outlier pixel has another digest."""
    root = make_image_directory(tmp_path / "data", ["normal", "glioma"], 4)
    pixels = make_phantom(70).astype(np.uint16) * 4
    pixels[40, 100] = 60000
    save_dicom(root / "normal/outlier.dcm", pixels)
    write_split(tmp_path, prepare_directory(root).samples)
    stored_rows = pd.read_csv(tmp_path / "split.csv")
    stored_rows.loc[stored_rows.path.str.endswith("outlier.dcm"), "digest"] = "of other pixels"
    return stored_rows


def test_stored_split_rejects_changed_pixels(split_with_changed_digest, tmp_path):
    split_with_changed_digest.to_csv(tmp_path / "split.csv", index=False)
    with pytest.raises(EndecError, match=r"(?s)has changed.*outlier\.dcm"):
        prepare_directory(tmp_path / "data", stored_split=StoredSplit.read(tmp_path))


def test_stored_split_of_format_1_is_kept_although_preprocessing_differs(split_with_changed_digest, tmp_path):
    root = tmp_path / "data"
    stored_rows = split_with_changed_digest
    test_sample = stored_rows[stored_rows.split == "test"].iloc[0]
    # Release 0.2.0 trained on these files. The current one would group the first, and exclude or skip the others.
    training_images = {
        f"{test_sample.label}/padded.png": np.pad(read_image(test_sample.path).slices[0], 6),
        "normal/blank.png": np.zeros_like(make_phantom(0)),
        "glioma/0_mask.png": np.pad(np.full((24, 24), 255, np.uint8), 100),
    }
    for index, (name, image) in enumerate(training_images.items()):
        path = save_image(root / name, image)
        samples, _ = load_images_as_samples(tmp_path / str(index), [image])
        stored_rows.loc[len(stored_rows)] = {
            "path": str(path),
            "label": path.parent.name,
            "split": "train",
            "digest": samples.digest[0],
            "group": 100 + index,
            "picture": 100 + index,
        }
    stored_rows.drop(columns="reader").to_csv(tmp_path / "split.csv", index=False)
    expected_splits = dict(zip(stored_rows.path, stored_rows.split, strict=True))

    for _ in range(2):  # The first resume rewrites split.csv in the current format.
        data = prepare_directory(root, stored_split=StoredSplit.read(tmp_path))
        samples = select_included(data.samples)
        assert dict(zip(samples.path, samples.split, strict=True)) == expected_splits
        assert samples.groupby("group").split.nunique().max() == 2  # The current groups reveal the leak.
        write_split(tmp_path, data.stored_samples)


def test_predict_flags_blank_images_as_out_of_distribution(demo_run_directory):
    classifier = Classifier.load(demo_run_directory)
    ood_detector = classifier.model.calibration.ood_detector
    ood_detector.whiten.zero_()  # All features are then in-distribution, as after training on blank images.
    ood_detector.background_limit = 100
    blank_images = [np.full((224, 224), intensity, np.uint8) for intensity in (0, 90, 255)]

    statuses = classifier.predict([*blank_images, make_phantom(0)]).status

    assert (statuses == Status.UNFAMILIAR).tolist() == [True, True, True, False]
