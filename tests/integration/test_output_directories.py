"""An output directory is private and has one writer, and an exported dataset is complete or absent."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from helpers import CLASSES, make_image_directory, run_python

from endec.audit import audit
from endec.data import clean_export
from endec.errors import EndecError
from endec.io.output_directories import open_output_directory

requires_posix = pytest.mark.skipif(os.name != "posix", reason="requires permission bits")
IMAGE_COUNT = 12

# Kills a forked export before its first file system operation, then before its second, and so on until one finishes.
# Only the first export audits the dataset, which writes nothing to the export directory.
KILL_SCRIPT = """if True:
    import functools, itertools, os, signal, sys
    from pathlib import Path
    from endec.audit import audit
    from endec.evaluation.auditing import dataset_audit
    from endec.report import audit_report

    dataset, root = sys.argv[1], Path(sys.argv[2])
    original_audit = dataset_audit.audit_dataset
    results = []
    dataset_audit.audit_dataset = lambda *args: results.append(original_audit(*args)) or results[0]
    audit(dataset, root / "audit", export=root / "expected")
    dataset_audit.audit_dataset = lambda *args: results[0]
    audit_report.write_audit_report = lambda *args, **options: None

    def kill_at(step, counter, event, args):
        is_write = event in ("open", "os.mkdir", "os.rename", "os.rmdir", "os.remove") and "clean" in str(args[0])
        if is_write and next(counter) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    for step in itertools.count():
        process_id = os.fork()
        if not process_id:
            sys.addaudithook(functools.partial(kill_at, step, itertools.count()))
            audit(dataset, root / f"audit{step}", export=root / f"clean{step}")
            os._exit(0)
        if os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1]) != -signal.SIGKILL:
            print(step)
            break"""


@pytest.fixture(scope="module")
def small_dataset(tmp_path_factory):
    return make_image_directory(tmp_path_factory.mktemp("small"), CLASSES[:2], IMAGE_COUNT // 2)


@pytest.fixture(scope="module")
def killed_exports(small_dataset, tmp_path_factory):
    """The export directories of processes that were killed at successive points. The last process finished."""
    if sys.platform != "linux":
        pytest.skip("requires fork")
    root = tmp_path_factory.mktemp("killed")
    last_step = int(run_python(KILL_SCRIPT, small_dataset, root))
    return [root / f"clean{step}" for step in range(last_step + 1)]


def read_files(root):
    return {path.relative_to(root): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_killed_export_leaves_complete_dataset_or_none(killed_exports):
    expected = read_files(killed_exports[0].with_name("expected"))
    assert len(killed_exports) > IMAGE_COUNT
    assert read_files(killed_exports[-1]) == expected
    for directory in killed_exports:
        assert not directory.exists() or read_files(directory) == expected


def test_export_removes_files_of_killed_export(killed_exports, small_dataset, tmp_path):
    directory = killed_exports[len(killed_exports) // 2]
    assert list(directory.parent.glob(f".{directory.name}.part/**/*.png"))
    audit(small_dataset, tmp_path, export=directory)
    assert len(pd.read_csv(directory / "manifest.csv")) == IMAGE_COUNT
    assert not list(directory.parent.glob(f".{directory.name}.*"))


def test_export_fills_existing_empty_directory(small_dataset, tmp_path):
    (tmp_path / "clean").mkdir()
    audit(small_dataset, tmp_path / "audit", export=tmp_path / "clean")
    assert len(list(tmp_path.glob("clean/*/*/*.png"))) == IMAGE_COUNT


def test_export_accepts_subdirectory_of_audit_directory(small_dataset, tmp_path):
    audit(small_dataset, tmp_path, export=tmp_path / "datasets/clean")
    assert len(list(tmp_path.glob("datasets/clean/*/*/*.png"))) == IMAGE_COUNT


def test_export_rejects_concurrent_export(small_dataset, tmp_path, monkeypatch):
    write_table = clean_export.write_table

    def start_second_export(path, table):
        with ThreadPoolExecutor() as executor, pytest.raises(EndecError, match="Another process is writing"):
            executor.submit(audit, small_dataset, tmp_path / "second", export=tmp_path / "clean", seed=1).result()
        write_table(path, table)

    monkeypatch.setattr(clean_export, "write_table", start_second_export)
    audit(small_dataset, tmp_path / "first", export=tmp_path / "clean")
    assert len(list(tmp_path.glob("clean/*/*/*.png"))) == IMAGE_COUNT


@pytest.mark.parametrize(
    "template",
    [
        "audit {data} --out {output}",
        "evaluate {data} --out {output}",
        "compare a={run} b={other_run} --out {output}",
        "train experiment=demo run_dir={output}",
        "train -m experiment=demo seed=1,2 run_dir={output}",
    ],
)
def test_command_rejects_directory_of_running_command(run_cli, small_dataset, demo_run_directory, tmp_path, template):
    paths = {"data": small_dataset, "run": demo_run_directory, "other_run": demo_run_directory / "predictions.csv"}
    with open_output_directory(tmp_path, "first"):
        output = run_cli(*(token.format(output=tmp_path, **paths) for token in template.split()), status=1)
    assert "Another process is writing" in output


@requires_posix
def test_train_restricts_run_directory_to_owner(demo_run_directory):
    assert demo_run_directory.stat().st_mode & 0o077 == 0


@requires_posix
def test_train_restricts_fingerprints_to_owner(demo_run_directory):
    assert (demo_run_directory / "model.fingerprints").stat().st_mode & 0o077 == 0


@requires_posix
def test_audit_restricts_existing_directories_to_owner(small_dataset, tmp_path):
    directories = [tmp_path / "audit", tmp_path / "clean"]
    for directory in directories:
        directory.mkdir()
        directory.chmod(0o755)
    audit(small_dataset, directories[0], export=directories[1])
    assert [directory.stat().st_mode & 0o777 for directory in directories] == [0o700, 0o700]
