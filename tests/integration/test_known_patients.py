"""`evaluate` and fine-tuning recognize other scans of the patients that a model was trained on."""

import shutil

import pandas as pd
import pytest
import safetensors.numpy
from helpers import make_phantom, save_dicom, save_image

from endec.evaluate import evaluate
from endec.report.figure_switch import disable_figures
from endec.train import train

pytestmark = pytest.mark.usefixtures("disable_figures")

PATIENT_COUNT = 12
LABELS = ("glioma", "meningioma")
OVERRIDES = ["data=manifest", "data.size=96", "data.balance=none", "trainer.max_epochs=1", "trainer.accelerator=cpu"]


def write_dataset(root, id_template, first_seed, patient_count=PATIENT_COUNT):
    rows = []
    for number in range(patient_count):
        label = LABELS[number % 2]
        path = save_image(root / f"{number}.png", make_phantom(first_seed + number, label))
        rows.append((path, label, id_template.format(number)))
    pd.DataFrame(rows, columns=["path", "label", "patient"]).to_csv(root / "labels.csv", index=False)
    return root / "labels.csv"


def get_patient_numbers(table):
    return set(table.path.str.extract(r"(\d+)\.(?:png|dcm)$")[0].astype(int))


@pytest.fixture(scope="module")
def first_scans(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("first"), "Smith{:03}", 0)


@pytest.fixture(scope="module")
def later_scans(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("later"), "smith-{}", 100)


@pytest.fixture(scope="module")
def run(tmp_path_factory, first_scans):
    with disable_figures():
        return train(*OVERRIDES, f"data.root={first_scans}", f"run_dir={tmp_path_factory.mktemp('run')}")


def test_evaluate_excludes_other_scans_of_training_patients(run, later_scans, tmp_path):
    result = evaluate(later_scans, run, out=tmp_path)
    assert get_patient_numbers(result.predictions) == get_patient_numbers(run.predictions)


def test_evaluate_matches_dicom_patient_id_with_manifest_id(run, tmp_path):
    for number in range(PATIENT_COUNT):
        label = LABELS[number % 2]
        path = tmp_path / "data" / label / f"{number}.dcm"
        save_dicom(path, make_phantom(200 + number, label), PatientID=f"SMITH_{number}")
    result = evaluate(tmp_path / "data", run, out=tmp_path / "out")
    assert get_patient_numbers(result.predictions) == get_patient_numbers(run.predictions)


def test_evaluate_keeps_reused_ids_on_request(run, run_cli, later_scans, tmp_path):
    run_cli("evaluate", later_scans, "--model", run.directory, "--no-match-patient-ids", "--out", tmp_path)
    assert len(pd.read_csv(tmp_path / "predictions.csv")) == PATIENT_COUNT


def test_evaluate_excludes_trained_on_dataset_for_model_without_fingerprints(run, later_scans, tmp_path):
    model_path = shutil.copy(run.directory / "model.safetensors", tmp_path)
    training_scans = write_dataset(tmp_path / "training", "SMITH {}", 0, patient_count=8)
    result = evaluate(later_scans, model_path, trained_on=training_scans, out=tmp_path / "out")
    assert get_patient_numbers(result.predictions) == {8, 9, 10, 11}


def test_evaluate_recovers_patients_of_run_without_hashes(run, later_scans, tmp_path):
    run_directory = shutil.copytree(run.directory, tmp_path / "run")
    arrays = safetensors.numpy.load_file(run_directory / "model.fingerprints")
    del arrays["patient_hashes"]
    safetensors.numpy.save_file(arrays, run_directory / "model.fingerprints")
    result = evaluate(later_scans, run_directory, out=tmp_path / "out")
    assert get_patient_numbers(result.predictions) == get_patient_numbers(run.predictions)


def test_fingerprint_file_contains_no_patient_id(run):
    assert b"smith" not in (run.directory / "model.fingerprints").read_bytes().lower()


def test_fine_tuning_holds_out_only_new_patients(run, tmp_path):
    manifest_path = write_dataset(tmp_path / "data", "smith-{}", 100, patient_count=PATIENT_COUNT + 4)
    result = train(*OVERRIDES, f"data.root={manifest_path}", f"init={run.directory}", f"run_dir={tmp_path / 'run'}")
    split = pd.read_csv(result.directory / "split.csv")
    known_numbers = set(range(PATIENT_COUNT)) - get_patient_numbers(run.predictions)
    assert get_patient_numbers(split[split.split != "train"]).isdisjoint(known_numbers)


def test_fine_tuning_names_option_for_reused_ids(run, later_scans, tmp_path):
    with pytest.raises(ValueError, match="match_patient_ids=false"):
        train(*OVERRIDES, f"data.root={later_scans}", f"init={run.directory}", f"run_dir={tmp_path}")


def test_fine_tuning_ignores_reused_ids_on_request(run, later_scans, tmp_path):
    overrides = [f"data.root={later_scans}", f"init={run.directory}", "match_patient_ids=false"]
    result = train(*OVERRIDES, *overrides, f"run_dir={tmp_path}")
    assert len(result.predictions) == len(run.predictions)


def test_evaluate_rejects_load_option_for_loaded_classifier(run, later_scans):
    with pytest.raises(ValueError, match="device would have no effect"):
        evaluate(later_scans, run.classifier, device="cpu")
