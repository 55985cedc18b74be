"""No spelling or source of a patient ID lets one person's images cross a split."""

import random

import pandas as pd
import pytest
from helpers import make_phantom, save_dicom, save_image

from endec.config import DataConfig
from endec.data.exclusion import select_included
from endec.data.pipeline import prepare_data
from endec.io.patient_keys import normalize_patient_id

PATIENT_COUNT = 12
LABELS = ("glioma", "meningioma")
IMAGE_SIZE = 32


def make_scan(patient_number, scan_number):
    return make_phantom(10 * patient_number + scan_number, LABELS[patient_number % 2])[::2, ::2].copy()


def spell_patient_id(patient_number, rng):
    prefix = rng.choice(["", "P", "p", "Pt", "patient", "PATIENT", "sub", "Subject", "case", "PatientID", "\uff30"])
    separator = rng.choice(["", "-", "_", " "]) if prefix else ""
    return prefix + separator + str(patient_number).zfill(rng.randint(1, 5))


def write_manifest_dataset(root, scans):
    rows = []
    for index, (number, patient_id, pixels) in enumerate(scans):
        rows.append((save_image(root / f"{index}.png", pixels), LABELS[number % 2], patient_id))
    pd.DataFrame(rows, columns=["path", "label", "patient"]).to_csv(root / "labels.csv", index=False)
    return [(row[0], scan[0]) for row, scan in zip(rows, scans, strict=True)]


def write_directory_dataset(root, scans):
    return [
        (save_image(root / LABELS[number % 2] / patient_id / f"{index}.png", pixels), number)
        for index, (number, patient_id, pixels) in enumerate(scans)
    ]


def write_dicom_dataset(root, scans):
    return [
        (save_dicom(root / LABELS[number % 2] / f"{index}.dcm", pixels, **build_header(patient_id)), number)
        for index, (number, patient_id, pixels) in enumerate(scans)
    ]


def build_header(patient_id):
    return {"SpecificCharacterSet": "ISO_IR 192", "PatientID": patient_id}


def write_file_name_dataset(root, scans):
    return [
        (save_image(root / LABELS[number % 2] / f"patient_{number:04}_scan{index}.png", pixels), number)
        for index, (number, _, pixels) in enumerate(scans)
    ]


WRITERS = [write_manifest_dataset, write_directory_dataset, write_dicom_dataset, write_file_name_dataset]


def prepare_datasets(roots, **options):
    config = DataConfig(source="folder", root=str(roots[0]), extra=list(map(str, roots[1:])), balance="none", **options)
    return prepare_data(config, IMAGE_SIZE)


@pytest.mark.parametrize("seed", range(8))
def test_prepare_data_keeps_every_spelling_of_patient_in_one_split(tmp_path, seed):
    rng = random.Random(seed)
    writers = [WRITERS[seed % len(WRITERS)], *rng.sample(WRITERS, seed // len(WRITERS))]
    number_by_path = {}
    for dataset_index, write_dataset in enumerate(writers):
        scans = [
            (number, spell_patient_id(number, rng), make_scan(number, 2 * dataset_index + scan_index))
            for number in range(1, PATIENT_COUNT + 1)
            for scan_index in range(2)
        ]
        number_by_path |= {str(path): number for path, number in write_dataset(tmp_path / str(dataset_index), scans)}

    roots = [tmp_path / str(index) for index in range(len(writers))]
    samples = select_included(prepare_datasets(roots, layout="class/patient", split_seed=seed).samples)
    samples_by_patient = samples.groupby(samples.path.map(number_by_path))
    assert len(samples) == len(number_by_path)
    assert samples_by_patient.split.nunique().max() == 1
    assert samples_by_patient.group.nunique().max() == 1
    assert samples.group.nunique() == PATIENT_COUNT


def test_prepare_data_counts_collection_id_in_two_datasets_as_one_patient(tmp_path):
    for scan_number, template in enumerate(["TCGA_CS_{}_1.png", "tcga-cs-{}-2.png"]):
        for number in range(PATIENT_COUNT):
            path = tmp_path / str(scan_number) / LABELS[number % 2] / template.format(4900 + number)
            save_image(path, make_scan(number, scan_number))
    assert prepare_datasets([tmp_path / "0", tmp_path / "1"]).samples.patient.nunique() == PATIENT_COUNT


def test_prepare_data_names_similar_patient_ids(tmp_path):
    scans = [
        (number, template.format(number), make_scan(number, scan_number))
        for number in range(1, PATIENT_COUNT + 1)
        for scan_number, template in enumerate(["P{:03}", "P{}"])
    ]
    write_manifest_dataset(tmp_path, scans)
    assert "12 patients, such as P001 = P1" in " ".join(prepare_datasets([tmp_path]).messages)


@pytest.mark.parametrize(
    "spellings",
    [
        ("7", "007", "7.0", "P7", "sub-07", "Patient ID 7", "\u0667"),
        ("Müller^Anna", "MULLER ANNA", "muller_anna"),
        ("TCGA_CS_4941_19960909", "TCGA-CS-4941", "tcga.cs.4941"),
        ("AB-012-3", "ab12_03"),
        ("sub-a7", "A07"),
    ],
)
def test_normalize_patient_id_unifies_spellings(spellings):
    assert len(set(map(normalize_patient_id, spellings))) == 1


def test_normalize_patient_id_distinguishes_different_ids():
    ids = ["1-12", "11-2", "112", "1120", "C112", "112a", "1.1", "1.10", "0", "王芳", "王伟", "#", "p"]
    assert len(set(map(normalize_patient_id, ids)) - {""}) == len(ids)


def test_prepare_data_uses_patients_of_manifest_beside_class_directories(tmp_path):
    rows = [
        (save_image(tmp_path / LABELS[number % 2] / f"{number}{name}.png", make_scan(number, index)), "x", number)
        for number in range(PATIENT_COUNT)
        for index, name in enumerate("ab")
    ]
    pd.DataFrame(rows, columns=["path", "label", "patient"]).to_csv(tmp_path / "labels.csv", index=False)
    assert prepare_datasets([tmp_path]).samples.group.nunique() == PATIENT_COUNT
