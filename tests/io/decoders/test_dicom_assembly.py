import nibabel
import numpy as np
import pydicom
import pytest
from helpers import save_dicom
from io_helpers import read_slices

from endec.inference.inputs import expand_inputs, load_slices
from endec.io.discovery import discover_inputs
from endec.io.mask_writer import write_mask
from endec.io.reader import read_array, read_image

SLICE_COUNT = 10
SLICE_DISTANCE = 5
FRAMES, OTHER_FRAMES = np.random.default_rng(0).integers(0, 900, (2, SLICE_COUNT, 12, 16)).astype(np.uint16)
EXPECTED_SLICES = read_array(FRAMES).slices
# The attributes of the stack to select, those of the other stack, and the description of the selection.
STACK_ATTRIBUTES = {
    "phase": ({"ImageType": ["ORIGINAL", "PRIMARY", "M"]}, {"ImageType": ["ORIGINAL", "PRIMARY", "P"]}, "magnitude"),
    "dixon": ({"ImageType": ["DERIVED", "PRIMARY", "W"]}, {"ImageType": ["DERIVED", "PRIMARY", "F"]}, "PRIMARY/W"),
    "echo_time": ({"EchoTime": 12}, {"EchoTime": 100}, "echo time 12 ms"),
    "echo_number": ({"EchoNumbers": 1}, {"EchoNumbers": 2}, "echo 1"),
    "time_point": ({"TemporalPositionIdentifier": 1}, {"TemporalPositionIdentifier": 2}, "time point 1"),
    "b_value": ({"DiffusionBValue": 0.0}, {"DiffusionBValue": 1000.0}, "b-value 0"),
    "acquisition_time": ({"AcquisitionTime": "0900"}, {"AcquisitionTime": "0905"}, "earliest acquisition time"),
}


def save_frames(directory, frames=FRAMES, indices=range(SLICE_COUNT), prefix="IM", **attributes):
    """Write the axial `frames` at `indices`. A callable attribute is evaluated for each index, and None is omitted."""
    defaults = {
        "SeriesInstanceUID": "1.2.3",
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "ImagePositionPatient": lambda index: [0, 0, SLICE_DISTANCE * index],
        "PixelSpacing": [2, 2],
    }
    for index in indices:
        fields = {name: value(index) if callable(value) else value for name, value in (defaults | attributes).items()}
        present_fields = {name: value for name, value in fields.items() if value is not None}
        save_dicom(directory / f"{prefix}{index:03}", frames[index], **present_fields)
    return directory


def shuffle_files(directory, seed):
    """Give the files in `directory` random names and instance numbers."""
    rng = np.random.default_rng(seed)
    paths = sorted(directory.iterdir())
    for path, name, number in zip(paths, rng.permutation(len(paths)), rng.permutation(len(paths)), strict=True):
        dataset = pydicom.dcmread(path)
        dataset.InstanceNumber = int(number)
        dataset.save_as(directory / f"shuffled{seed}-{name}")
        path.unlink()


def save_two_stacks(directory, name, **attributes):
    selected_attributes, other_attributes, _ = STACK_ATTRIBUTES[name]
    save_frames(directory, OTHER_FRAMES, prefix="A", InstanceNumber=1, **other_attributes, **attributes)
    return save_frames(directory, InstanceNumber=2, **selected_attributes, **attributes)


def load_readable_slices(path):
    return [input_slice for input_slice in load_slices(expand_inputs(path), 8) if not input_slice.error_message]


@pytest.mark.parametrize("name", STACK_ATTRIBUTES)
@pytest.mark.parametrize("series_uid", ["1.2.3", None])
def test_series_is_invariant_to_file_names_and_instance_numbers(tmp_path, name, series_uid):
    expected = read_image(str(save_two_stacks(tmp_path, name, SeriesInstanceUID=series_uid)))
    assert np.array_equal(expected.slices, EXPECTED_SLICES)
    for seed in range(2):
        shuffle_files(tmp_path, seed)
        stack = read_image(str(tmp_path))
        assert np.array_equal(stack.slices, expected.slices)
        assert np.array_equal(stack.geometry.affine, expected.geometry.affine)
        assert stack.messages == expected.messages


@pytest.mark.parametrize("name", STACK_ATTRIBUTES)
def test_series_message_names_selected_stack(tmp_path, name):
    (message,) = read_image(str(save_two_stacks(tmp_path, name))).messages
    assert STACK_ATTRIBUTES[name][-1] in message


def test_series_selects_complete_echo(tmp_path):
    save_frames(tmp_path, OTHER_FRAMES, range(6), prefix="A", EchoTime=12)
    assert np.array_equal(read_slices(save_frames(tmp_path, EchoTime=100)), EXPECTED_SLICES)


def test_series_selects_first_time_point_if_times_vary_by_slice(tmp_path):
    save_frames(tmp_path, OTHER_FRAMES, prefix="A", TriggerTime=lambda index: 500 + index)
    assert np.array_equal(read_slices(save_frames(tmp_path, TriggerTime=lambda index: index)), EXPECTED_SLICES)


def test_series_keeps_slices_of_interleaved_acquisitions(tmp_path):
    save_frames(tmp_path, AcquisitionNumber=lambda index: index % 2)
    assert np.array_equal(read_slices(tmp_path), EXPECTED_SLICES)


def test_series_is_incomplete_if_only_phase_covers_positions(tmp_path):
    save_frames(tmp_path, OTHER_FRAMES, prefix="A", ImageType=["ORIGINAL", "PRIMARY", "P"])
    stack = read_image(str(save_frames(tmp_path, indices=range(6), ImageType=["ORIGINAL", "PRIMARY", "M"])))
    assert (len(stack.slices), stack.is_incomplete) == (6, True)


def test_series_path_may_name_file_of_other_stack(tmp_path):
    assert np.array_equal(read_slices(save_two_stacks(tmp_path, "phase") / "A000#series"), EXPECTED_SLICES)


def test_multi_frame_file_selects_magnitude_frames(tmp_path):
    def build_sequence(**attributes):
        item = pydicom.Dataset()
        item.update(attributes)
        return [item]

    frame_groups = [
        build_sequence(
            PlanePositionSequence=build_sequence(ImagePositionPatient=[0, 0, index]),
            MRImageFrameTypeSequence=build_sequence(ComplexImageComponent=component),
        )[0]
        for component in ("PHASE", "MAGNITUDE")
        for index in range(SLICE_COUNT)
    ]
    frames = np.concatenate([OTHER_FRAMES, FRAMES])
    path = save_dicom(tmp_path / "a.dcm", frames, PerFrameFunctionalGroupsSequence=frame_groups)
    assert np.array_equal(read_slices(path), EXPECTED_SLICES)


@pytest.mark.parametrize("series_uid", [None, lambda index: f"1.2.{index}"])
def test_discover_inputs_groups_files_without_common_uid(tmp_path, series_uid):
    (series,) = discover_inputs(str(save_frames(tmp_path, SeriesInstanceUID=series_uid))).inputs
    assert np.array_equal(read_image(series).slices, EXPECTED_SLICES)


@pytest.mark.parametrize(
    "attributes",
    [
        {"PatientID": str},
        {"ImagePositionPatient": lambda index: [index % 3 * 7, 0, SLICE_DISTANCE * index]},
        {"ImagePositionPatient": lambda index: [0, 0, index**1.7]},
        {"ImagePositionPatient": lambda index: [0, 0, index // 2]},
    ],
)
def test_discover_inputs_separates_unrelated_files_without_common_uid(tmp_path, attributes):
    save_frames(tmp_path, SeriesInstanceUID=None, **attributes)
    assert len(discover_inputs(str(tmp_path)).inputs) == SLICE_COUNT


@pytest.mark.parametrize("byte_count", [0, 100, 300, -50])
def test_series_with_truncated_last_files_is_incomplete(tmp_path, byte_count):
    for path in sorted(save_frames(tmp_path).iterdir())[-3:]:
        path.write_bytes(path.read_bytes()[:byte_count])
    input_slice = load_readable_slices(tmp_path)[0]
    assert input_slice.is_incomplete
    assert " 3 " in input_slice.notes[0]


def test_series_next_to_unrelated_files_is_complete(tmp_path):
    (save_frames(tmp_path) / "LOCKFILE").touch()
    assert not load_readable_slices(tmp_path)[0].is_incomplete


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("indices", [[0, 5, 6, 7, 8, 9], [0, 1, 2, 3, 4, 5, 7, 8, 9]])
def test_series_with_gaps_has_mask_of_complete_series(tmp_path, indices, direction):
    masks = np.zeros(FRAMES.shape, bool)
    masks[5:8, 2:6, 3:9] = True
    images = []
    sizes = []
    for name, frame_indices in {"complete": list(range(SLICE_COUNT)), "gaps": indices}.items():
        save_frames(tmp_path / name, indices=frame_indices, ImageOrientationPatient=[direction, 0, 0, 0, 1, 0])
        geometry = read_image(str(tmp_path / name)).geometry
        write_mask(tmp_path / f"{name}.nii.gz", masks[frame_indices], geometry)
        images.append(nibabel.load(tmp_path / f"{name}.nii.gz"))
        sizes.append(geometry.measure_volume_ml(masks[frame_indices]))
    assert np.allclose(images[0].affine, images[1].affine)
    assert np.array_equal(images[0].dataobj, images[1].dataobj)
    assert sizes == pytest.approx([masks.sum() * 2 * 2 * SLICE_DISTANCE / 1000] * 2)


def test_series_with_gap_counts_missing_slices(tmp_path):
    stack = read_image(str(save_frames(tmp_path, indices=[0, 5, 6, 7, 8, 9])))
    assert stack.is_incomplete
    assert "4 slices" in stack.messages[0]


def test_series_with_two_thicknesses_weights_slices_by_thickness(tmp_path):
    positions = [0, 4, 8, 12, 16, 22, 30, 38, 46, 54]
    save_frames(
        tmp_path,
        ImagePositionPatient=lambda index: [0, 0, positions[index]],
        SliceThickness=lambda index: 4 if index < 5 else 8,
    )
    stack = read_image(str(tmp_path))
    masks = np.zeros(FRAMES.shape, bool)
    masks[3:7] = True
    assert not stack.is_incomplete
    assert stack.geometry.measure_volume_ml(masks) == pytest.approx(24 * 32 * (4 + 4 + 8 + 8) / 1000)
