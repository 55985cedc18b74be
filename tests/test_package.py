import ast
import shutil
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
from helpers import run_python

from endec.__main__ import COMMANDS, main

REPOSITORY_ROOT = Path(__file__).parents[1]
PACKAGE_ROOT = REPOSITORY_ROOT / "endec"
# A module may import only from its own layer and from earlier ones.
LAYERS = [
    "errors",
    "labels",
    "runtime",
    "migrations",
    "config",
    "io",
    "data",
    "kernels",
    "nets",
    "metrics",
    "inference",
    "models",
    "evaluation",
    "report",
    "viewer",
    "training",
    "cli",
    *COMMANDS,
]


@pytest.fixture(scope="module")
def syntax_trees():
    paths = [path for path in PACKAGE_ROOT.rglob("*.py") if "conf" not in path.relative_to(PACKAGE_ROOT).parts]
    return {path.relative_to(PACKAGE_ROOT): ast.parse(path.read_text(encoding="utf-8")) for path in paths}


def list_imported_names(tree):
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
    return names


def test_package_imports_only_from_earlier_layers(syntax_trees):
    for path, tree in syntax_trees.items():
        layer = path.parts[0].removesuffix(".py")
        if layer in ("__init__", "__main__"):
            continue
        imported_layers = {name.split(".")[1] for name in list_imported_names(tree) if name.startswith("endec.")}
        assert not imported_layers.intersection(LAYERS[LAYERS.index(layer) + 1 :]), path


def test_package_imports_hydra_only_in_adapter(syntax_trees):
    for path, tree in syntax_trees.items():
        if "hydra_adapter" not in path.parts:
            assert not [name for name in list_imported_names(tree) if name.startswith(("hydra", "omegaconf"))], path


def test_package_has_unique_module_names(syntax_trees):
    names = [path.name for path in syntax_trees if path.name != "__init__.py"]
    assert [name for name in names if names.count(name) > 1] == []


def test_import_has_no_process_wide_side_effects():
    code = """if True:
        import os, sys, cv2, lightning, numpy, torch
        events = []
        sys.addaudithook(lambda event, args: event in ("socket.connect", "socket.getaddrinfo") and events.append(args))
        def get_state():
            return torch.get_num_threads(), cv2.getNumThreads(), torch.get_rng_state().tolist()
        initial_state = get_state()
        initial_environment = set(os.environ.items())
        import endec.train, endec.models, endec.kernels.fused
        from endec.data.augment import AugmentationPipeline
        AugmentationPipeline()(numpy.zeros((1, 8, 8), "uint8"), [0])
        print(initial_environment ^ set(os.environ.items()), get_state() == initial_state, events)"""
    assert run_python(code) == "set() True []\n"


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_DATA")
def test_read_image_rejects_oversized_files_within_memory_limit(tmp_path):
    for name, shape in {"slices": (8, 8, 5000), "voxels": (2000, 2000, 2000)}.items():
        header = nibabel.Nifti1Image(np.zeros((2, 2, 2), np.float32), np.eye(4)).header
        header.set_data_shape(shape)
        (tmp_path / f"{name}.nii").write_bytes(header.binaryblock + bytes(100))
    with open(tmp_path / "bytes.png", "wb") as file:
        file.truncate(3 * 1024**3)
    code = """if True:
        import resource, sys, nibabel
        from endec.io.read_errors import UnreadableError
        from endec.io.reader import read_image
        resource.setrlimit(resource.RLIMIT_DATA, (1024**3, 1024**3))
        for path in sys.argv[1:]:
            try:
                read_image(path)
            except UnreadableError as error:
                print(error.reason)"""
    reasons = run_python(code, *sorted(tmp_path.iterdir())).splitlines()
    for reason, unit in zip(reasons, ["bytes", "slices", "voxels"], strict=True):
        assert f"{unit} exceeds the limit" in reason


@pytest.mark.parametrize("config_directory", ["conf", "endec/conf"])
def test_train_uses_configs_of_running_copy(tmp_path, config_directory):
    copy_root = tmp_path / "endec (1), é"
    shutil.copytree(PACKAGE_ROOT, copy_root / "endec", ignore=shutil.ignore_patterns("weights", "__pycache__"))
    shutil.copytree(REPOSITORY_ROOT / "conf", copy_root / config_directory)
    (copy_root / config_directory / "experiment" / "custom.yaml").write_text("# @package _global_\nseed: 1234\n")
    command = [sys.executable, "-m", "endec.train", "experiment=custom", "--cfg"]
    assert b"seed: 1234" in subprocess.check_output(command, cwd=copy_root)


@pytest.mark.parametrize("command", COMMANDS)
def test_command_prints_help(command, capsys):
    with pytest.raises(SystemExit) as exit_info:
        main([command, "--help"])
    assert exit_info.value.code == 0
    assert f"python -m endec.{command}" in capsys.readouterr().out


def test_docs_tables_match_result_files():
    command = [sys.executable, "-m", "benchmarks.docs_tables.generate", "--check"]
    assert subprocess.run(command, cwd=REPOSITORY_ROOT).returncode == 0
