"""Deleting the files that an audit lists as leaking leaves no leak."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_phantom, save_image

from endec.audit import audit

FILE_COUNT = 24
UNIQUE_IMAGE_COUNT = 40
PATIENT_COUNT = 40


def create_leaky_dataset(root, rng):
    """Write random images into random splits, so that some share pixels, some a patient, and some form chains."""
    for index in range(FILE_COUNT):
        image = make_phantom(rng.integers(UNIQUE_IMAGE_COUNT))
        split = rng.choice(["train", "val", "test"])
        name = f"patient{rng.integers(PATIENT_COUNT)}_slice{index}.{rng.choice(['png', 'jpg'])}"
        save_image(root / split / rng.choice(["yes", "no"]) / name, np.fliplr(image) if rng.integers(2) else image)
    return root


def count_leaks(result):
    return sum(leakage["related"] for leakage in result.summary["leaks"].values())


@pytest.mark.parametrize("seed", range(5))
def test_deleting_listed_files_removes_all_leaks(tmp_path, seed):
    dataset = create_leaky_dataset(tmp_path / "data", np.random.default_rng(seed))
    result = audit(dataset, tmp_path / "before")
    leaking_paths = pd.read_csv(result.folder / "issues.csv").query("issue == 'leak'").path
    assert len(leaking_paths) == count_leaks(result) > 0

    for path in map(Path, leaking_paths):
        path.unlink()
        if not any(path.parent.iterdir()):
            path.parent.rmdir()

    assert count_leaks(audit(dataset, tmp_path / "after")) == 0
