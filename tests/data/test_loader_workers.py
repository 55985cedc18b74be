"""Tests of DataLoader workers on the platforms that spawn them."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
from helpers import create_trainer

from endec.data import ScanDataModule, loader_workers
from endec.data.augment.albumentations_import import A

SCRIPT_WITHOUT_MAIN_GUARD = """\
import sys, types
from endec.data import ScanDataModule, loader_workers

print("started")
loader_workers.sys = types.SimpleNamespace(platform="win32", modules=sys.modules)
checksums = []
for workers in (0, 1):
    data = ScanDataModule("folder", sys.argv[1], size=32, workers=workers)
    data.setup()
    loader = data.train_dataloader()
    checksums.append([int(images.sum()) for images, _ in loader])
print(loader.multiprocessing_context.get_start_method(), checksums[0] == checksums[1])
"""


class ScriptTransform(A.NoOp):
    __module__ = "__main__"


def test_spawned_worker_does_not_run_main_script(dataset_directory, tmp_path):
    script_path = tmp_path / "script.py"
    script_path.write_text(SCRIPT_WITHOUT_MAIN_GUARD)
    assert subprocess.check_output([sys.executable, script_path, dataset_directory], text=True).splitlines() == [
        "started",
        "spawn True",
    ]


@pytest.mark.filterwarnings("ignore:Using lambda", "ignore:This DataLoader will create")
@pytest.mark.parametrize(
    ("create_augmentation", "expected_count"),
    [(A.NoOp, 3), (ScriptTransform, 0), (lambda: A.Lambda(image=lambda image, **options: image), 0)],
)
def test_default_worker_count_is_zero_if_spawning_requires_main_script(
    dataset_directory, monkeypatch, create_augmentation, expected_count
):
    monkeypatch.setattr(sys.modules["__main__"], "ScriptTransform", ScriptTransform, raising=False)
    monkeypatch.setattr(loader_workers, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(loader_workers, "get_cpu_count", lambda: 4)
    monkeypatch.setattr(ScanDataModule, "_is_on_gpu", lambda self: True)
    data_module = ScanDataModule("folder", dataset_directory, size=32, augment=create_augmentation())
    data_module.setup()
    data_module.trainer = create_trainer()
    assert data_module.train_dataloader().num_workers == expected_count
