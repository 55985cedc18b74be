import pytest

from endec.io.skip_reasons import SkipReason, describe_skipped_file, summarize_skipped_paths


@pytest.mark.parametrize(
    ("path", "reason", "expected"),
    [
        ("README.TXT", SkipReason.UNSUPPORTED_FORMAT, ".txt file"),
        ("a.tar.gz", SkipReason.UNSUPPORTED_FORMAT, ".tar.gz file"),
        ("1.2.840.10008", SkipReason.UNSUPPORTED_FORMAT, "other file"),
        ("a.zip/b.zip/c.zip", SkipReason.NESTED_ARCHIVE, ".zip file"),
        ("a.dcm", SkipReason.DICOM_SCOUT, "DICOM scout"),
    ],
)
def test_describe_skipped_file_uses_reason_or_extension(path, reason, expected):
    assert describe_skipped_file(path, reason) == expected


def test_summarize_skipped_paths_orders_by_count():
    skipped_paths = {
        SkipReason.UNSUPPORTED_FORMAT: ["a.csv", "a.txt", "b.txt", "c.txt"],
        SkipReason.HIDDEN_DIRECTORY: [".git", ".cache"],
    }
    assert summarize_skipped_paths(skipped_paths) == "Skipped: 3 .txt files, 2 hidden directories, 1 .csv file."


def test_summarize_skipped_paths_is_empty_without_paths():
    assert summarize_skipped_paths({SkipReason.MASK: []}) == ""
