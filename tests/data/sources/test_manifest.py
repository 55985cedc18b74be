import os

import pytest
from helpers import make_image_directory
from hypothesis import given
from hypothesis import strategies as st
from source_helpers import write_text_files

from endec.data.sources import read_labeled_dataset
from endec.data.sources.manifest import read_manifest
from endec.errors import EndecError

MANIFEST = "path,label,patient,split\né a/0.png,glioma,7,train\né a/1.png,normal,,test\n"


@pytest.fixture(scope="module")
def parse_manifest(tmp_path_factory):
    """A function that writes text or bytes to list.csv, next to the images of `MANIFEST`, and reads that file."""
    path = make_image_directory(tmp_path_factory.mktemp("manifest"), ["é a"], 2) / "list.csv"

    def parse_content(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_manifest(str(path))

    return parse_content


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + MANIFEST.replace("\n", "\r\n"),
        MANIFEST.replace(",", ";"),
        MANIFEST.replace(",", ";").replace("split", "split;size (mm, max)"),
        MANIFEST.replace(",", "\t"),
        MANIFEST.replace(",", " , "),
        "Name,Our study\n" + MANIFEST,
        "sep=;\n" + MANIFEST.replace(",", ";"),
        "Our scans,,,\n,,,\n" + MANIFEST + ",,,\n\n",
        MANIFEST.replace("\n", ",,\n"),
        MANIFEST.replace("/", "\\"),
        MANIFEST.replace("path,label,patient,split", "Path,LABEL,Patient ID,Split"),
        MANIFEST.replace("7", "007").replace("train", "Training").replace("normal", "No Tumor"),
        *(MANIFEST.replace("patient", name) for name in ("subject", "Case", "participant_id", "PID", "Subject ID")),
        MANIFEST.replace("path,label,patient,split", "Image,Diagnosis,case_id,subset"),
        MANIFEST.replace("path", "image_id").replace(".png", ""),
        MANIFEST.replace("path", "id").replace(".png", "").replace("é a/", ""),
        MANIFEST.replace("label", "glioma,normal").replace("g,glioma", "g,1,0").replace("g,normal", "g,0.0,1.0"),
        MANIFEST.replace("split", "split,note").replace("train", 'train,"two,\nlines"').replace("test", 'test,5" disk'),
        MANIFEST.replace("7", "7.0").replace(",,", ",N/A,").replace("glioma", '"Glioma"'),
    ],
)
def test_read_manifest_accepts_spreadsheet_dialects(parse_manifest, text):
    samples = parse_manifest(text).table
    assert samples.equals(parse_manifest(MANIFEST).table)
    assert samples[["label", "source_patient", "split"]].to_numpy().tolist() == [
        ["glioma", "7", "train"],
        ["normal", "", "test"],
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (MANIFEST.replace("1.png", "9.png"), r"line 3: .*9\.png: No such file"),
        (MANIFEST.replace("glioma", ""), "line 2: the label is missing"),
        (MANIFEST.replace("test", "holdout"), "line 3: split 'holdout'"),
        (MANIFEST.replace("train", "train,x"), "line 2: more fields"),
        (MANIFEST.replace("patient", "slice").replace("7", "-1"), "line 2: slice '-1'"),
        (MANIFEST.replace("label", "kind"), "no header with"),
        (MANIFEST.replace("patient", "label"), "more than one `label`"),
        (MANIFEST.encode("cp1252"), "not UTF-8"),
        ("path,label\n", "no rows"),
        (MANIFEST.replace("7", "1.23457E+11"), "line 2: the ID 1.23457E.11 has been rounded"),
        (MANIFEST.replace("glioma", "#REF!"), "line 2: the label is missing"),
        (MANIFEST.replace("glioma", "NA"), "line 2: the label is missing, got 'NA'"),
        (MANIFEST.replace("7", '"7'), "line 2: a quote"),
        (MANIFEST.replace("test", '"test'), "line 3: a quote"),
        (MANIFEST.replace("split", "note").replace("train", '"').replace("test", '"'), "line 2: a quote"),
        (MANIFEST.replace("7", '"7') + "x,y,z,w\n" * 20000, "line 2: a quote"),
        ("path,a,b\né a/0.png,1,0\né a/1.png,1,1\n", "line 3: exactly one of a, b must be 1, got a and b"),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) else None,
)
def test_read_manifest_reports_location_of_error(parse_manifest, content, message):
    with pytest.raises(EndecError, match=rf"(?s)list\.csv.*{message}"):
        parse_manifest(content)


@given(
    start=st.integers(0, len(MANIFEST)),
    deleted_length=st.integers(0, 5),
    inserted_text=st.text('",;\n\r\0 .=\\é', max_size=4),
)
def test_read_manifest_parses_or_rejects_mutated_text(parse_manifest, start, deleted_length, inserted_text):
    try:
        samples = parse_manifest(MANIFEST[:start] + inserted_text + MANIFEST[start + deleted_length :]).table
    except EndecError as error:
        if "list.csv" in str(error):
            return
        raise
    assert samples.label.ne("").all()
    assert samples.split.isin(["", "train", "test"]).all()


def test_read_manifest_normalizes_unicode(tmp_path):
    (tmp_path / "\u00e9.png").touch()
    text = "path,label\ne\u0301.png,le\u0301sion\n\u00e9.png,l\u00e9sion\n"
    (tmp_path / "labels.csv").write_text(text, encoding="utf-8")
    samples = read_manifest(str(tmp_path / "labels.csv")).table
    assert all(map(os.path.exists, samples.path))
    assert samples.label.nunique() == 1


def test_read_manifest_reports_aliased_or_ignored_columns(parse_manifest):
    assert parse_manifest(MANIFEST.replace("patient,split", "subject_id,site")).messages == (
        "list.csv was read with `subject_id` as the patient.",
        "These columns of list.csv are ignored: `site`.",
    )


def test_read_manifest_has_no_messages_for_standard_columns(parse_manifest):
    assert parse_manifest(MANIFEST).messages == ()


def test_read_manifest_normalizes_numeric_labels(parse_manifest):
    samples = parse_manifest("path;label\né a/0.png;1\né a/1.png;1.0\né a/1.png;1,0\n").table
    assert samples.label.tolist() == ["1"] * 3


def test_read_manifest_accepts_single_tumor_flag(parse_manifest):
    samples = parse_manifest("path,tumor,male\né a/0.png,1,1\né a/1.png,0,1\n").table
    assert samples.label.tolist() == ["tumor", "normal"]


def test_read_manifest_does_not_replace_missing_file_by_equal_name(tmp_path):
    write_text_files(tmp_path, {"1.png": "", "old/2.png": "", "labels.csv": "path,label\n1.png,a\n2.png,b\n"})
    with pytest.raises(EndecError, match=r"line 3: .*2\.png: No such file"):
        read_labeled_dataset(str(tmp_path / "labels.csv"))
