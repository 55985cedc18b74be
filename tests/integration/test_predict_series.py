import nibabel
import numpy as np
import pandas as pd
from helpers import make_phantom, save_series

AFFINE = np.diag([-2, -2, 5, 1])
VOXELS = np.stack([make_phantom(seed)[::2, ::2] for seed in range(4)]).T.astype(np.uint16) * 4


def test_predict_channel_matches_separate_file(run_cli, tmp_path):
    nibabel.save(nibabel.Nifti1Image(np.stack([VOXELS[::-1], VOXELS], axis=-1), AFFINE), tmp_path / "4d.nii")
    nibabel.save(nibabel.Nifti1Image(VOXELS, AFFINE), tmp_path / "3d.nii")
    run_cli("predict", tmp_path / "4d.nii", "--channel", 1, "--csv", tmp_path / "4d.csv")
    run_cli("predict", tmp_path / "3d.nii", "--csv", tmp_path / "3d.csv")
    actual, expected = (pd.read_csv(tmp_path / name).drop(columns="path") for name in ("4d.csv", "3d.csv"))
    pd.testing.assert_frame_equal(actual, expected)


def test_predict_series_with_unreadable_files_is_not_normal(run_cli, tmp_path):
    series_directory = save_series(tmp_path / "series", np.zeros_like(VOXELS), AFFINE)
    for path in sorted(series_directory.iterdir())[:3]:
        path.write_bytes(path.read_bytes()[:2000])
    run_cli("predict", series_directory, "--volumes", tmp_path / "volumes.csv", status=1)
    volume_row = pd.read_csv(tmp_path / "volumes.csv").set_index("path").loc[str(series_directory)]
    assert volume_row.label != "normal"
    assert "3 unreadable files" in volume_row.note
