"""Tests of the signature of ScanDataModule, of assignments to its settings, and of its error messages."""

import inspect
import re

import numpy as np
import pytest
import torch
from helpers import create_trainer, run_python
from lightning.pytorch.tuner import Tuner

from endec.config import DataConfig
from endec.data import ScanDataModule
from endec.data.augment import AugmentationPipeline
from endec.data.module_settings import LOADER_SETTINGS, SETTING_NAMES
from endec.models import EnDeC

IMAGE_SIZE = 96
PARAMETERS = inspect.signature(ScanDataModule).parameters
DATASET_SETTINGS = {
    "source": "manifest",
    "root": "other",
    "size": 48,
    "binary": True,
    "split": "file",
    "keep_split": False,
    "val": 0.3,
    "test": 0.3,
    "fold": (0, 2),
    "split_seed": 1,
    "balance": "none",
    "copies": False,
    "extra": ["other"],
    "normals": ["other"],
    "patient_pattern": "none",
    "layout": "nested",
    "skip_unreadable": True,
}


@pytest.fixture
def data_module(dataset_directory):
    module = ScanDataModule("folder", dataset_directory, size=IMAGE_SIZE)
    module.setup()
    return module


def load_first_images(data_module):
    return next(iter(data_module.train_dataloader()))[0]


def test_data_package_imports_data_module_lazily():
    code = "import sys, endec.data; print(dir(endec.data), 'lightning' in sys.modules)"
    assert run_python(code) == "['ScanDataModule'] False\n"


def test_signature_lists_every_setting():
    assert set(PARAMETERS) == set(SETTING_NAMES) >= set(DataConfig.model_fields)


def test_signature_has_config_defaults():
    assert ScanDataModule().config == DataConfig()


def test_docstring_documents_every_argument_in_order():
    arguments_section = inspect.getdoc(ScanDataModule).split("Args:")[1].split("Raises:")[0]
    assert re.findall(r"^    (\w+): ", arguments_section, re.MULTILINE) == list(PARAMETERS)


def test_init_accepts_numpy_values_and_paths(tmp_path):
    config = ScanDataModule(batch_size=np.int64(8), val=np.float32(0.25), extra=(tmp_path,)).config
    assert config == DataConfig(batch_size=8, val=0.25, extra=[str(tmp_path)])


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("batch_size", 0, "^batch_size should be greater than 0, got 0"),
        ("seed", -1, "^seed should be greater than or equal to 0"),
        ("source", "scans/", "^source cannot be 'scans/'"),
        ("extra", "scans/", "^extra should be a valid list"),
        ("floats", "no", "^floats must be True or False"),
        ("fold", 3, r"^fold must be \(index, count\)"),
        ("fold", (5, 5), r"^fold must be \(index, count\)"),
        ("augment", "strong", "^augment must be an albumentations transform"),
        ("phantoms", 8, '^phantoms has no effect with source="crystal_clean". Add source="phantom"'),
        ("balance", "masks", '^balance="masks" has no effect without masks. Add masks=True'),
        ("augment", AugmentationPipeline(paste=0.5), r"^augment\.paste has no effect without masks. Add masks=True"),
    ],
)
@pytest.mark.parametrize("is_assigned", [False, True])
def test_data_module_rejects_invalid_setting_by_argument_name(name, value, expected, is_assigned):
    with pytest.raises(ValueError, match=expected):
        setattr(ScanDataModule(), name, value) if is_assigned else ScanDataModule(**{name: value})


def test_init_rejects_class_weights_with_masks():
    with pytest.raises(ValueError, match='balance="weights" has no effect with masks=True'):
        ScanDataModule(balance="weights", masks=True)


def test_setup_error_names_arguments():
    with pytest.raises(ValueError, match=r'^source="folder" requires root='):
        ScanDataModule("folder").setup()


def test_fit_rejects_class_weights_that_model_lacks(dataset_directory):
    data_module = ScanDataModule("folder", dataset_directory, size=IMAGE_SIZE, balance="weights")
    with pytest.raises(ValueError, match=r"class_weights=data_module\.class_weights"):
        create_trainer(max_steps=1).fit(EnDeC(size=IMAGE_SIZE), data_module)


def test_fit_accepts_class_weights_of_data_module(dataset_directory):
    data_module = ScanDataModule("folder", dataset_directory, size=IMAGE_SIZE, balance="weights")
    data_module.setup()
    trainer = create_trainer(max_steps=1)
    trainer.fit(EnDeC(size=IMAGE_SIZE, class_weights=data_module.class_weights), data_module)
    assert trainer.global_step == 1


def test_assignment_changes_batch_size(data_module):
    data_module.batch_size = 8
    assert len(load_first_images(data_module)) == data_module.config.batch_size == 8


def test_assignment_changes_worker_count(data_module):
    data_module.workers = 1
    assert data_module.train_dataloader().num_workers == 1


def test_assignment_changes_image_dtype(data_module):
    data_module.floats = True
    assert load_first_images(data_module).dtype == torch.float32


def test_assignment_converts_augmentation(data_module):
    data_module.augment = None
    data_module.augment = "paper"
    assert data_module.augment.config.mirror


def test_assignment_before_setup_changes_dataset(dataset_directory):
    data_module = ScanDataModule("folder")
    data_module.root = dataset_directory
    data_module.size = IMAGE_SIZE
    data_module.setup()
    assert load_first_images(data_module).shape[-1] == IMAGE_SIZE


def test_assignment_after_setup_rejects_every_dataset_setting(data_module):
    assert set(DATASET_SETTINGS) == set(SETTING_NAMES) - {*LOADER_SETTINGS, "phantoms"}
    expected = data_module.config
    for name, value in DATASET_SETTINGS.items():
        with pytest.raises(ValueError, match=rf"^{name} cannot change after setup\(\)"):
            setattr(data_module, name, value)
    assert data_module.config == expected


@pytest.mark.parametrize("name", ["num_workers", "shuffle", "config"])
def test_assignment_rejects_unknown_setting(name):
    with pytest.raises(ValueError, match=f"has no setting {name}. Choose from .*workers"):
        setattr(ScanDataModule(), name, 2)


def test_subclass_defines_own_attributes():
    class SiteDataModule(ScanDataModule):
        def __init__(self):
            super().__init__()
            self.site = "a"

    assert SiteDataModule().site == "a"


def test_tuner_scales_batch_size_up_to_training_split(data_module, tmp_path):
    data_module.batch_size = 4
    tuner = Tuner(create_trainer(default_root_dir=tmp_path))
    batch_size = tuner.scale_batch_size(EnDeC(size=IMAGE_SIZE), datamodule=data_module, init_val=8, steps_per_trial=1)
    assert batch_size == data_module.batch_size == len(data_module.get_split_indices("train")) == 32


def test_tuner_does_not_advance_epoch_count(data_module, tmp_path):
    tuner = Tuner(create_trainer(default_root_dir=tmp_path))
    tuner.scale_batch_size(EnDeC(size=IMAGE_SIZE), datamodule=data_module, max_trials=2, steps_per_trial=1)
    assert data_module.state_dict() == {"epochs": 0}
