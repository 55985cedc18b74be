import numpy as np
import pandas as pd
from helpers import make_phantom, save_image

from endec.data.duplicates.figshare_matching import (
    PATIENTS_PATH,
    get_figshare_patients,
    load_figshare_fingerprints,
    load_slice_records,
)
from endec.data.duplicates.groups import load_samples
from endec.data.sources import read_labeled_dataset
from endec.io.intensity import resize_image


def make_figshare_image(slice_number):
    """Enlarge the fingerprint of a slice, as a substitute for the slice."""
    return resize_image(load_figshare_fingerprints()[slice_number - 1], 224)


def test_load_samples_identifies_figshare_patients_by_pixels(tmp_path):
    """Slices 1 and 2 belong to one patient, and slice 2827 to another."""
    images = {
        "a": make_figshare_image(1)[:, ::-1],
        "b": np.pad(make_figshare_image(2), 12),
        "c": make_figshare_image(2827)[15:],
        "d": make_phantom(0),
    }
    for name, image in images.items():
        save_image(tmp_path / "any" / f"{name}.png", image)
    samples, _ = load_samples(read_labeled_dataset(str(tmp_path)).table, 32)
    assert samples.figshare_slice.fillna(0).tolist() == [1, 2, 2827, 0]
    assert samples.group.tolist() == [0, 0, 1, 2]
    assert samples.patient.fillna("").tolist() == ["endec-1", "endec-1", "endec-2", ""]


def test_get_figshare_patients_agrees_with_crystal_clean_list():
    records = pd.read_csv(PATIENTS_PATH.with_name("crystal-clean-patients.csv"))
    assert get_figshare_patients(records.figshare_slice).tolist() == records.patient.tolist()
    assert records.patient.nunique() == 202


def test_load_slice_records_counts_follow_up_studies_as_one_patient():
    assert load_slice_records().patient.nunique() == 209


def test_load_figshare_fingerprints_covers_every_slice():
    assert len(load_figshare_fingerprints()) == 3064
    assert len(load_slice_records()) == 3064
