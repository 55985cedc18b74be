"""One split for the runs of a sweep whose dataset changes before it is resumed."""

import shutil

import pytest
from helpers import CLASSES, make_phantom, save_image

ALLOW_CUSTOM_MODEL = ("--allow-import", "mynet.Small")


@pytest.fixture
def start_sweep(run_cli, custom_model_overrides, dataset_directory, tmp_path):
    """Return a function that leaves a sweep on a copy of the dataset as if it was killed after its first run."""

    def run_first_job(*overrides):
        shutil.copytree(dataset_directory, tmp_path / "data")
        run_cli(
            "train",
            "-m",
            *custom_model_overrides,
            "data.root=data",
            "trainer.max_epochs=1",
            *overrides,
            "run_dir=sweep",
        )
        shutil.rmtree(next(tmp_path.glob("sweep/2_*")))
        shutil.rmtree(tmp_path / "sweep/comparison", ignore_errors=True)

    return run_first_job


def add_images(root):
    for index, label in enumerate(CLASSES * 3):
        save_image(root / label / f"00{index}.png", make_phantom(1000 + index, label))


@pytest.mark.parametrize(("overrides", "pattern"), [([], "split.csv"), (["folds=2"], "fold-2/split.csv")])
def test_resumed_sweep_keeps_split_after_images_are_added(start_sweep, run_cli, tmp_path, overrides, pattern):
    start_sweep("seed=1,2", *overrides)
    add_images(tmp_path / "data")
    run_cli("train", "resume=sweep", *ALLOW_CUSTOM_MODEL)
    first_split, second_split = (path.read_text() for path in tmp_path.glob(f"sweep/*/{pattern}"))
    assert first_split == second_split


def test_resumed_sweep_rejects_new_split_of_changed_dataset(start_sweep, run_cli, tmp_path):
    start_sweep("data.balance=none,undersample")
    add_images(tmp_path / "data")
    assert "44 images then, and 56 now" in run_cli("train", "resume=sweep", *ALLOW_CUSTOM_MODEL, status=1)


def test_resumed_sweep_rejects_removed_image_for_every_run(start_sweep, run_cli, tmp_path):
    start_sweep("seed=1,2", "data.balance=none")
    (tmp_path / "data/glioma/0.png").unlink()
    assert "2 of 2 runs failed" in run_cli("train", "resume=sweep", *ALLOW_CUSTOM_MODEL, status=1)
