import os

import pytest
from source_helpers import create_empty_files, join_messages

from endec.data.sources import read_labeled_dataset
from endec.errors import EndecError

# Two stems of one patient, and a stem of another patient.
PATIENT_STEMS = [
    ("patient012_slice03", "Patient12_slice04", "patient013_slice03"),
    ("sub-01_ses-1_T1w", "sub-01_ses-2_T1w", "sub-02_ses-1_T1w"),
    ("sub-a7_T1w", "sub-a7_T2w", "sub-b7_T1w"),
    ("TCGA_CS_4941_19960909_1", "TCGA-CS-4941_20010101_2", "TCGA_CS_4942_19960909_1"),
    ("BraTS20_Training_001_70", "BraTS20_Training_001_71", "BraTS20_Training_002_70"),
    ("BraTS2021_00005_70", "BraTS2021_00005_1", "BraTS2021_00006_70"),
    ("Brats18_2013_2_1_t1", "Brats18_2013_2_1_t2", "Brats18_2013_3_1_t1"),
    ("Brats18_TCIA01_131_1_70", "Brats18_TCIA01_131_1_71", "Brats18_TCIA01_147_1_70"),
    ("BraTS-GLI-00002-000_70", "BraTS-GLI-00002-001_70", "BraTS-GLI-00003-000_70"),
    ("IXI012-HH-1211-T1_40", "IXI012-HH-1211-T2_40", "IXI013-HH-1212-T1_40"),
    ("scan_case_7 (1)", "scan_case_7 (2)", "scan_case_8 (1)"),
]


def create_patient_files(root, stems):
    return create_empty_files(root, f"glioma/{stems[0]}.png", f"healthy/{stems[1]}.png", f"healthy/{stems[2]}.png")


@pytest.mark.parametrize("stems", PATIENT_STEMS, ids=lambda stems: stems[0])
def test_infer_patient_ids_recognizes_naming_convention(tmp_path, stems):
    sample_set = read_labeled_dataset(create_patient_files(tmp_path, stems))
    patient_by_name = sample_set.table.set_index("path").source_patient.rename(os.path.basename)
    first_id, second_id, other_id = (patient_by_name[f"{stem}.png"] for stem in stems)
    assert first_id == second_id
    assert other_id not in (first_id, "")
    assert "identify 2 patients" in join_messages(sample_set)


@pytest.mark.parametrize("stems", PATIENT_STEMS, ids=lambda stems: stems[0])
def test_infer_patient_ids_is_disabled_by_pattern_none(tmp_path, stems):
    samples = read_labeled_dataset(create_patient_files(tmp_path, stems), patient_pattern="none").table
    assert set(samples.source_patient) == {""}


@pytest.mark.parametrize(
    "template",
    ["{}", "Y{}", "image({})", "Tr-gl_00{}", "P_{}", "p ({})", "case{}", "patient_{}", "glioma_slice{}", "IMG_2020_{}"],
)
def test_infer_patient_ids_ignores_sequential_file_names(tmp_path, template):
    names = [f"{label}/{template.format(number)}.png" for label in "ab" for number in (1, 2, 11)]
    sample_set = read_labeled_dataset(create_empty_files(tmp_path, *names))
    assert set(sample_set.table.source_patient) == {""}
    assert set(sample_set.table.source_group) == {""}
    assert sample_set.messages == ()


def test_infer_patient_ids_distinguishes_ids_reused_across_classes(tmp_path):
    names = [f"{label}/patient1_{number}.png" for label in ("glioma", "meningioma") for number in (1, 2)]
    samples = read_labeled_dataset(create_empty_files(tmp_path, *names)).table
    assert samples.source_group.nunique() == 1
    assert samples.source_patient.nunique() == 2


@pytest.fixture
def custom_id_root(tmp_path):
    return create_empty_files(tmp_path, "a/AB-1.png", "a/AB-2.png", "b/CD-1.png", "b/x.png")


def test_infer_patient_ids_applies_custom_pattern(custom_id_root):
    sample_set = read_labeled_dataset(custom_id_root, patient_pattern=r"([A-Z]+)-\d")
    assert sample_set.table.source_patient.tolist() == ["AB", "AB", "CD", ""]
    assert "2 patients in the paths of 3 of 4" in join_messages(sample_set)


@pytest.mark.parametrize(("pattern", "message"), [("(", "not a regular expression"), ("Z", "matches none.*a/AB-1.png")])
def test_infer_patient_ids_rejects_invalid_pattern(custom_id_root, pattern, message):
    with pytest.raises(EndecError, match=message):
        read_labeled_dataset(custom_id_root, patient_pattern=pattern)
