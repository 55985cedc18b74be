import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import save_scanner_export, save_series
from io_helpers import NOISE_VOXELS, read_slices

from endec.inference.inputs import expand_inputs, load_slices
from endec.io.discovery import discover_inputs
from endec.io.file_signatures import get_file_signature
from endec.io.read_errors import UnreadableError
from endec.io.reader import read_image
from endec.io.skip_reasons import SkipReason


def get_relative_input_paths(result, root):
    return [os.path.relpath(source.path, root).replace(os.sep, "/") for source in result.inputs]


@pytest.fixture(scope="module")
def export_directory(tmp_path_factory):
    return save_scanner_export(tmp_path_factory.mktemp("export"), NOISE_VOXELS)


@pytest.fixture(scope="module")
def export_result(export_directory):
    return discover_inputs(str(export_directory))


@pytest.fixture
def series_paths(tmp_path):
    """The files of one series in the directory `a`."""
    return sorted(save_series(tmp_path / "a", NOISE_VOXELS).iterdir())


@pytest.fixture
def two_echo_directory(tmp_path):
    """One series with two echoes; the files of the second echo sort first by name."""
    save_series(tmp_path, NOISE_VOXELS, InstanceNumber=1)
    for path in save_series(tmp_path / "echo", NOISE_VOXELS // 2, InstanceNumber=2).iterdir():
        path.rename(tmp_path / f"A{path.name}")
    return tmp_path


def test_discover_inputs_returns_one_input_per_series(export_result):
    assert [len(source.file_paths) for source in export_result.inputs] == [9, 9]
    assert all(source.is_series for source in export_result.inputs)


def test_discover_inputs_assigns_skip_reasons_in_scanner_export(export_result):
    assert {reason: len(paths) for reason, paths in export_result.skipped_paths.items()} == {
        SkipReason.DICOM_SCOUT: 2,
        SkipReason.DICOM_MOSAIC: 1,
        SkipReason.DICOM_SCREENSHOT: 1,
        SkipReason.DICOM_NON_IMAGE: 1,
        SkipReason.HIDDEN_FILE: 1,
        SkipReason.UNSUPPORTED_FORMAT: 1,
    }
    summary = export_result.format_skipped_summary()
    assert summary.startswith("Skipped: 2 DICOM scouts, 1 ")
    assert "1 .txt file" in summary


def test_discover_inputs_returns_each_file_without_group_series(export_directory):
    assert len(discover_inputs(str(export_directory), group_series=False).inputs) == 19


def test_read_image_resolves_series_path(export_result):
    for source in export_result.inputs:
        assert np.array_equal(read_image(source.path).slices, read_image(source).slices)


def test_get_file_signature_accepts_series_path(export_result):
    for source in export_result.inputs:
        byte_count, _ = get_file_signature(source.path)
        assert byte_count > 0


def test_read_image_rejects_directory_with_two_series(export_directory):
    with pytest.raises(UnreadableError, match="expected one DICOM series, found 2"):
        read_slices(export_directory / "DICOM")


def test_discover_inputs_groups_series_across_arguments(tmp_path, series_paths):
    assert get_relative_input_paths(discover_inputs(*map(str, series_paths)), tmp_path) == ["a"]


def test_read_image_reads_one_file_of_series_as_image(series_paths):
    assert read_slices(series_paths[0]).shape == (1, 24, 20)  # manifests list the files individually


@pytest.mark.usefixtures("series_paths")
def test_discover_inputs_separates_copies_of_series(tmp_path):
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert get_relative_input_paths(discover_inputs(str(tmp_path)), tmp_path) == ["a", "b"]


def test_discover_inputs_groups_series_across_directories(tmp_path, series_paths):
    expected = read_slices(tmp_path / "a")
    (tmp_path / "b").mkdir()
    for path in series_paths[:4]:
        path.rename(tmp_path / "b" / path.name)
    (series,) = discover_inputs(str(tmp_path)).inputs
    assert np.array_equal(read_image(series).slices, expected)


def test_discover_inputs_skips_additional_echoes(two_echo_directory):
    result = discover_inputs(str(two_echo_directory))
    assert list(result.skipped_paths) == [SkipReason.DICOM_REPEATED_SLICE]
    assert result.format_skipped_summary() == "Skipped: 9 repeated DICOM slices."
    stack = read_image(result.inputs[0])
    assert not stack.is_incomplete
    assert all(Path(path).name.startswith("IM") for path in stack.slice_paths)


def test_load_slices_reports_truncated_file_of_series(two_echo_directory):
    truncated_path = Path(read_image(discover_inputs(str(two_echo_directory)).inputs[0]).slice_paths[4])
    truncated_path.write_bytes(truncated_path.read_bytes()[:-100])

    unreadable_slice, *input_slices = load_slices(expand_inputs(two_echo_directory), 32)

    assert unreadable_slice.path == str(truncated_path)
    assert "less than expected" in unreadable_slice.error_message
    assert [input_slice.index for input_slice in input_slices] == list(range(8))
    assert "1 unreadable file" in input_slices[0].notes[-1]
