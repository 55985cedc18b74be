import json
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_capture import capture_command
from helpers import make_image_directory, make_phantom, save_image

from endec.audit import audit
from endec.data.duplicates.figshare_matching import load_figshare_fingerprints
from endec.data.module import ScanDataModule
from endec.io.intensity import resize_image


@dataclass
class AuditRun:
    dataset_directory: Path
    original_files: dict[Path, bytes]
    output_directory: Path
    summary: dict
    output: str


def read_files(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def read_summary(output_directory):
    return json.loads((output_directory / "audit.json").read_bytes())


@pytest.fixture(scope="module")
def audit_run(tmp_path_factory):
    """The audit of a dataset with a size shortcut, a duplicate, a leak, a label conflict and a corrupt file."""
    directory = tmp_path_factory.mktemp("audit")
    root = make_image_directory(directory / "data", ["train/normal", "train/glioma", "test/normal", "test/glioma"], 8)
    for split, first_seed in {"train": 100, "test": 150}.items():
        for path in root.glob(f"{split}/glioma/*"):
            save_image(path, resize_image(make_phantom(first_seed + int(path.stem), "glioma"), 300))
    shutil.copy(root / "train/normal/0.png", root / "train/normal/exact.png")
    save_image(root / "test/normal/leak.jpg", np.fliplr(make_phantom(1)))
    save_image(root / "train/glioma/conflict.png", make_phantom(2))
    (root / "train/normal/corrupt.png").write_bytes(b"x")
    save_image(directory / "reference/unlabeled.jpg", make_phantom(3))
    original_files = read_files(root)

    output_directory = directory / "out"
    output = capture_command("audit", root, "--out", output_directory, "--against", directory / "reference")
    return AuditRun(root, original_files, output_directory, read_summary(output_directory), output)


@pytest.fixture(scope="module")
def figshare_result(tmp_path_factory):
    """The audit of enlarged Figshare fingerprints: slices 1 and 2 show one meningioma patient, and 2827 a glioma."""
    directory = tmp_path_factory.mktemp("figshare")
    fingerprints = load_figshare_fingerprints()
    slices = {number: resize_image(fingerprints[number - 1], 224) for number in (1, 2, 2827)}
    image_by_name = {
        "train/meningioma/a": slices[1],
        "test/pituitary/b": np.fliplr(slices[2]),
        "test/glioma/c": slices[2827],
        "test/glioma/d": make_phantom(0),
        "train/glioma/blank": np.zeros_like(slices[1]),
    }
    for name, image in image_by_name.items():
        save_image(directory / "data" / f"{name}.png", image)
    save_image(directory / "reference/a.png", slices[1])
    return audit(directory / "data", directory / "out", against=directory / "reference")


def test_audit_detects_duplicates(audit_run):
    assert audit_run.summary["exact_duplicates"] == 2
    assert audit_run.summary["copies"] == 3


def test_audit_detects_duplicates_in_reference_dataset(audit_run):
    assert audit_run.summary["against"]["copies"] == 1


def test_audit_detects_label_conflicts(audit_run):
    conflicts = [sorted(map(os.path.basename, conflict)) for conflict in audit_run.summary["conflicts"]]
    assert conflicts == [["2.png", "conflict.png"]]


def test_audit_counts_split_leakage(audit_run):
    expected = {"images": 17, "pictures": 17, "known_patient": 0, "copies": 1, "related": 1, "patients": 0}
    assert audit_run.summary["leaks"] == {"test": expected}


def test_audit_detects_only_size_shortcut(audit_run):
    assert audit_run.summary["shortcuts"]["image size"]["alarming"]
    assert not audit_run.summary["shortcuts"]["file format"]["alarming"]


def test_audit_prints_unknown_patient_count(audit_run):
    assert "The patient is unknown for 35 images" in audit_run.output


def test_audit_prints_unreadable_files(audit_run):
    assert "corrupt.png" in audit_run.output


def test_audit_report_cites_pair_of_leaked_file(audit_run):
    html = (audit_run.output_directory / "audit.html").read_text(encoding="utf-8")
    row_number = int(re.search(r"<h2>Leakage across.*?pairs.csv row\s(\d+)", html, re.DOTALL)[1])
    assert "leak.jpg" in (audit_run.output_directory / "pairs.csv").read_text().splitlines()[row_number - 1]


def test_audit_lists_affected_files(audit_run):
    issues = pd.read_csv(audit_run.output_directory / "issues.csv")
    names_by_issue = issues.path.map(os.path.basename).groupby(issues.issue).agg(sorted)
    assert names_by_issue["leak"] == ["leak.jpg"]
    assert names_by_issue["conflict"] == ["2.png", "conflict.png"]
    assert names_by_issue["against"] == ["3.png"]
    assert names_by_issue["unusable"] == ["corrupt.png"]


def test_audit_lists_as_many_duplicates_as_it_counts(audit_run):
    issue_counts = pd.read_csv(audit_run.output_directory / "issues.csv").issue.value_counts()
    assert issue_counts["exact"] == audit_run.summary["exact_duplicates"]
    assert issue_counts["exact"] + issue_counts["copy"] == audit_run.summary["copies"]


def test_audit_lists_blank_image_and_leaked_patient(figshare_result):
    issues = pd.read_csv(figshare_result.folder / "issues.csv")
    assert {("blank", "blank.png"), ("leak", "b.png")} <= set(
        zip(issues.issue, issues.path.map(os.path.basename), strict=True)
    )


def test_audit_writes_pairs_by_type(audit_run):
    pairs = pd.read_csv(audit_run.output_directory / "pairs.csv")
    assert set(pairs.kind) == {"conflict", "leak", "against", "exact", "copy"}


def test_audit_does_not_modify_inputs(audit_run):
    assert read_files(audit_run.dataset_directory) == audit_run.original_files


def test_audit_manifest_preserves_split_and_groups(audit_run):
    data_module = ScanDataModule("manifest", str(audit_run.output_directory / "manifest.csv"), size=32)
    data_module.setup()
    assert len(data_module.get_split_indices("test")) == 17
    assert data_module.samples.group.nunique() == audit_run.summary["groups"]


def test_audit_summary_equals_stored_json(figshare_result):
    assert figshare_result.summary == read_summary(figshare_result.folder)


def test_audit_counts_leaked_figshare_patients(figshare_result):
    leakage = figshare_result.parsed_metrics.leakage["test"]
    assert leakage.image_count == 3
    assert leakage.known_patient_image_count == 2
    assert leakage.shared_patient_count == 1
    assert leakage.duplicate_count == 0
    assert "1 of the 2 with a known patient have that patient there" in repr(figshare_result)


def test_audit_detects_figshare_label_mismatch(figshare_result):
    mismatches = {
        os.path.basename(name): row for name, row in figshare_result.summary["figshare"]["other_label"].items()
    }
    assert mismatches == {"b.png": {"label": "pituitary", "figshare_label": "meningioma", "figshare_slice": 2}}
    assert "Labels that differ from Cheng" in figshare_result._repr_html_()


def test_audit_counts_blank_image_as_usable(figshare_result):
    assert figshare_result.summary["blank"] == 1
    assert figshare_result.summary["unusable"] == {}


def test_audit_counts_figshare_patients_in_reference_dataset(figshare_result):
    assert figshare_result.summary["against"]["figshare_patients"] == 2


def test_audit_accepts_dataset_without_readable_images(run_cli, tmp_path):
    (tmp_path / "data/yes").mkdir(parents=True)
    (tmp_path / "data/yes/a.png").write_bytes(b"")
    run_cli("audit", tmp_path / "data", "--out", tmp_path / "out")
    summary = read_summary(tmp_path / "out")
    assert len(summary["unusable"]) == 1
    assert "against" not in summary


def test_audit_detects_crystal_clean_label_conflicts(run_cli, extract_real_dataset, tmp_path):
    run_cli("audit", extract_real_dataset("crystal-clean-originals"), "--out", tmp_path)
    conflicts = sorted(sorted(Path(name).stem for name in conflict) for conflict in read_summary(tmp_path)["conflicts"])
    assert conflicts == [["G_212", "M_248", "M_5"], ["G_334", "M_146", "M_162"], ["G_801", "M_112", "M_159"]]


def test_audit_detects_crystal_clean_size_shortcut(run_cli, extract_real_dataset, tmp_path):
    run_cli("audit", extract_real_dataset("crystal-clean-sample"), "--out", tmp_path)
    size_score = read_summary(tmp_path)["shortcuts"]["image size"]
    assert size_score["alarming"]
    assert size_score["easiest_class"] == "normal"
