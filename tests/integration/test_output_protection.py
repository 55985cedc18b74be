"""Commands replace only their own outputs, and escape file names in the terminal."""

import os
import tempfile
import threading
from pathlib import Path

import nibabel
import numpy as np
import pytest
from helpers import make_phantom, save_dicom, save_image, save_nifti
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

from endec.__main__ import main
from endec.cli import prediction_writer
from endec.io.mask_writer import write_mask
from endec.io.reader import read_image

OUTPUT_TARGETS = [
    "in",
    "in/a.png",
    "in/IM1",
    "in/v.nii.gz",
    "in/IM1/x",
    "labels.csv",
    "reviewed.csv",
    "notes.html",
    ".",
    "model.onnx",
    "link.csv",
]
COMMAND_TEMPLATES = [
    "predict in --model {model} --csv {output}",
    "predict in --model {model} --volumes {output}",
    "predict in --model {model} --report {output}",
    "predict in --model {model} --masks {output}",
    "export {output} --model {model}",
    "evaluate labels.csv --model {model} --out {output}",
    "audit in --out {output}",
    "train experiment=demo run_dir={output}",
    "compare a={model} b={model} --out {output}",
]


def snapshot_files(root):
    """Map each file under `root` to whether it is a symbolic link and to its content."""
    return {path: (path.is_symlink(), path.read_bytes()) for path in Path(root).rglob("*") if path.is_file()}


def create_user_files(root):
    """Create inputs, and files that resemble outputs of endec."""
    save_image(root / "in/a.png", make_phantom(0))
    save_dicom(root / "in/IM1", make_phantom(1))
    save_nifti(root / "in/v.nii.gz", np.stack([make_phantom(2)] * 2))
    (root / "labels.csv").write_text("path,label\nin/a.png,normal\n")
    (root / "reviewed.csv").write_text("path,slice,label,confidence,p_normal,status,note,my verdict\n")
    (root / "notes.html").write_text("<title>Predictions</title>")
    (root / "model.onnx").write_bytes(b"another program's model")
    (root / "link.csv").symlink_to(root / "in/IM1")


@pytest.fixture
def completed_predict_command(run_cli, segmentation_run_directory, tmp_path, monkeypatch):
    """A predict command with every output option, which has already run once in the working directory."""
    create_user_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    output_options = ["--csv=~/slices", "--volumes=volumes", "--report=report", "--masks=in/masks"]
    command = ["predict", "in", "--model", segmentation_run_directory, *output_options]
    run_cli(*command)
    return command


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(COMMAND_TEMPLATES), st.sampled_from(OUTPUT_TARGETS))
def test_commands_do_not_modify_user_files(segmentation_run_directory, monkeypatch, template, target):
    arguments = [token.format(model=segmentation_run_directory, output=target) for token in template.split()]
    with tempfile.TemporaryDirectory() as root, monkeypatch.context() as patch:
        patch.chdir(root)
        create_user_files(Path(root))
        initial_files = snapshot_files(root)
        exit_status = main(arguments)
        assert initial_files.items() <= snapshot_files(root).items()
    is_valid_target = target == "." and "--masks" in arguments
    if not is_valid_target:
        assert exit_status == 1


def test_predict_replaces_previous_outputs(run_cli, completed_predict_command, tmp_path):
    assert (tmp_path / "home/slices").is_file()
    output = run_cli(*completed_predict_command)
    assert "1 endec output directory" in output
    assert sorted(os.listdir("in/masks")) == [".endec", "IM1.png", "a.png", "v.nii.gz"]


@pytest.mark.usefixtures("completed_predict_command")
def test_predict_rejects_previous_output_of_other_type(run_cli):
    assert "was not written by endec as a table of slices" in run_cli("predict", "in", "--csv=volumes", status=1)


def test_predict_rejects_one_path_for_two_outputs(run_cli, tmp_path, monkeypatch):
    create_user_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert "both name" in run_cli("predict", "in", "--csv=table", "--volumes=./table", status=1)


def test_predict_does_not_replace_edited_mask(run_cli, completed_predict_command):
    with Image.open("in/masks/a.png") as mask:
        mask.putpixel((0, 0), 255)
        mask.save("in/masks/a.png")
    assert "a.png was not written by endec as a mask" in run_cli(*completed_predict_command, status=1)


def test_predict_does_not_replace_read_only_output(run_cli, completed_predict_command):
    os.chmod("volumes", 0o444)
    assert "volumes is read-only" in run_cli(*completed_predict_command, status=1)


def test_predict_writes_through_symbolic_link(run_cli, segmentation_run_directory, tmp_path):
    image_path = save_image(tmp_path / "a.png", make_phantom(0))
    link_path = tmp_path / "link"
    link_path.symlink_to(tmp_path / "target.csv")
    for _ in range(2):  # the link is dangling only the first time
        run_cli("predict", image_path, "--model", segmentation_run_directory, "--csv", link_path)
    assert link_path.is_symlink()
    assert str(image_path) in (tmp_path / "target.csv").read_text()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="requires named pipes")
def test_predict_writes_to_named_pipe(run_cli, segmentation_run_directory, tmp_path):
    image_path = save_image(tmp_path / "a.png", make_phantom(0))
    pipe_path = tmp_path / "pipe"
    os.mkfifo(pipe_path)
    received_contents = []
    reader_thread = threading.Thread(target=lambda: received_contents.append(pipe_path.read_bytes()), daemon=True)
    reader_thread.start()
    for output_path in (tmp_path / "expected.csv", pipe_path):
        run_cli("predict", image_path, "--model", segmentation_run_directory, "--csv", output_path)
    reader_thread.join(timeout=30)
    assert pipe_path.is_fifo()
    assert received_contents == [(tmp_path / "expected.csv").read_bytes()]


def test_predict_escapes_control_characters_in_file_names(run_cli, segmentation_run_directory, tmp_path):
    save_image(tmp_path / "a\x1b[2J\n.png", make_phantom(0))
    (tmp_path / "b\x1b]0;x\x07.png").touch()
    output = run_cli("predict", tmp_path, "--model", segmentation_run_directory, status=1)
    assert r"a\x1b[2J\n.png" in output
    assert "\x1b" not in output
    assert "\x07" not in output


def test_audit_escapes_control_characters_in_error(run_cli, tmp_path):
    assert "\x1b" not in run_cli("audit", tmp_path / "missing\x1b[2J", "--out", tmp_path / "out", status=1)


@pytest.mark.parametrize("path", ["home/slices", "volumes", "report"])
def test_predict_does_not_replace_edited_file(run_cli, completed_predict_command, path):
    edited_content = Path(path).read_bytes()[:-3] + b"x\r\n"
    Path(path).write_bytes(edited_content)
    assert "has been edited" in run_cli(*completed_predict_command, status=1)
    assert Path(path).read_bytes() == edited_content


def test_predict_does_not_replace_table_edited_while_running(run_cli, completed_predict_command, monkeypatch):
    monkeypatch.setattr(prediction_writer, "write_mask", lambda *_: Path("home/slices").write_text("corrected"))
    run_cli(*completed_predict_command, status=1)
    assert Path("home/slices").read_text() == "corrected"


@pytest.mark.parametrize("edit", ["relabel", "translate"])
def test_predict_does_not_replace_mask_with_same_foreground(run_cli, completed_predict_command, edit):
    path = "in/masks/v.nii.gz"
    geometry = read_image("in/v.nii.gz").geometry
    write_mask(path, np.ones((2, 8, 8), bool), geometry)
    mask = nibabel.load(path)
    voxels = np.asarray(mask.dataobj)
    affine = mask.affine.copy()
    if edit == "relabel":
        voxels[0] = 2
    else:
        affine[0, 3] += 5
    nibabel.save(nibabel.Nifti1Image(voxels, affine, mask.header), path)
    assert "v.nii.gz was not written by endec as a mask" in run_cli(*completed_predict_command, status=1)


def test_predict_does_not_replace_relabeled_png_mask(run_cli, completed_predict_command):
    path = "in/masks/a.png"
    write_mask(path, np.ones((1, 8, 8), bool), read_image("in/a.png").geometry)
    png_info = PngImagePlugin.PngInfo()
    with Image.open(path) as mask:
        png_info.add_text("Software", mask.info["Software"])
        mask.point(lambda value: 2 if value else 0).save(path, pnginfo=png_info)
    assert "a.png was not written by endec as a mask" in run_cli(*completed_predict_command, status=1)


@pytest.mark.skipif(os.name != "posix", reason="requires permission bits")
@pytest.mark.usefixtures("completed_predict_command")
@pytest.mark.parametrize("path", ["report", "in/masks"])
def test_predict_restricts_images_to_owner(path):
    assert Path(path).stat().st_mode & 0o077 == 0
