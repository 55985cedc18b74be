"""Loading of a model's training fingerprints, completed from its run directory if they predate patient hashes."""

import contextlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from endec.config import load_run_config
from endec.data.duplicates.patient_hashes import (
    add_salt,
    hash_patient_keys,
    hash_volume_paths,
    read_header_hashes,
)
from endec.data.duplicates.training_fingerprints import TrainingFingerprints, get_fingerprints_path
from endec.data.samples import SampleSet, build_sample_table
from endec.data.sources import find_samples
from endec.data.sources.patient_ids import infer_patient_ids
from endec.data.stored_split import SPLIT_FILE_NAME
from endec.errors import EndecError
from endec.io.csv_files import read_table

_LOCAL_SOURCES = ("folder", "manifest")


def load_model_fingerprints(model_path: Path) -> TrainingFingerprints:
    """Load the fingerprints of `model_path`. A run that stored no patient hashes gets them from its split.csv."""
    fingerprints = TrainingFingerprints.load(get_fingerprints_path(model_path))
    split_path = model_path.with_name(SPLIT_FILE_NAME)
    config_path = model_path.with_name("config.yaml")
    if not (fingerprints.contents.predates_patient_hashes and split_path.exists() and config_path.exists()):
        return fingerprints

    split = read_table(split_path).reindex(columns=["path", "slice", "split", "patient", "digest"], fill_value="")
    files = split[split.split != "test"].drop_duplicates("path").replace({"slice": {"": None}, "patient": {"": None}})
    hashes = {*_hash_named_patients(files.path, load_run_config(config_path)["data"]), *hash_volume_paths(files)}
    with contextlib.suppress(EndecError):  # The files may have moved.
        hashes.update(read_header_hashes(files, files.patient))
    return TrainingFingerprints(replace(fingerprints.contents, patient_hashes=add_salt(hashes, files.digest)))


def _hash_named_patients(paths: pd.Series, data_config: dict[str, Any]) -> set[str]:
    """Hash the patient IDs of `paths`, from their file names and, if it can still be read, from the run's dataset."""
    tables = [build_sample_table([])]
    if data_config["patient_pattern"] == "auto":
        tables.append(infer_patient_ids(SampleSet(build_sample_table({"path": path} for path in paths)), "").table)
    if data_config["source"] in _LOCAL_SOURCES:
        with contextlib.suppress(EndecError):
            samples = find_samples(
                data_config["source"],
                data_config["root"],
                layout=data_config["layout"],
                extra=list(filter(os.path.exists, data_config["extra"])),  # Public datasets are not downloaded.
                normals=list(filter(os.path.exists, data_config["normals"])),
                patient_pattern=data_config["patient_pattern"],
            ).table
            tables.append(samples[samples.path.isin(paths)])
    return {id_hash for table in tables for id_hash in hash_patient_keys(table)}
