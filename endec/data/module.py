"""The LightningDataModule, which builds data loaders over the prepared samples."""

import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, Dataset

from endec.config import DataConfig
from endec.data.augment import AugmentationPipeline
from endec.data.balancing import oversample_classes
from endec.data.dataset import BatchDataset, SizedDataset
from endec.data.distillation_dataset import DistillationDataset, TeacherFeatures
from endec.data.image_cache import ImageCache
from endec.data.loader_workers import compute_default_worker_count, select_worker_context
from endec.data.module_settings import LOADER_SETTINGS, SETTING_NAMES, use_data_argument_names, validate_settings
from endec.data.pipeline import prepare_data
from endec.data.prepared_data import Fold, PreparedData
from endec.data.sampler import BatchSampler
from endec.data.segmentation.mask_dataset import MaskDataset
from endec.data.sources.downloads import PUBLIC_DATASETS, download_dataset
from endec.errors import InvalidValueError

_DEFAULT_IMAGE_SIZE = 224
_AUGMENTATION_CHECK_SAMPLE_COUNT = 8


class ScanDataModule(LightningDataModule):
    """A DataModule that yields batches of (N, 1, H, W) images and their class indices.

    Each argument is also an attribute. Assigning `batch_size`, `workers`, `augment`, `floats`, `masks` or `seed`
    affects the loaders that are created afterwards. The others can be assigned only before `setup()`.

    Args:
        source: `crystal_clean`, `figshare`, `yes_no`, `folder`, `manifest`, or `phantom` for synthetic images.
        root: The dataset's directory, archive or manifest. A public dataset is downloaded if it is None.
        batch_size: The batch size on each device.
        workers: The number of DataLoader workers. None selects 0 on a CPU and up to 8 on a GPU.
        size: The height and width of the images. None selects 224.
        augment: The training augmentation: an albumentations transform such as `A.Compose`, `"paper"`, or None.
        floats: Whether images are floats in [0, 1], as most networks expect, instead of uint8.
        masks: Whether batches include the target masks, for a model with `outline=True`.
        binary: Whether to collapse all tumor types to `tumor`, for binary tumor detection.
        seed: The seed of the batch order and of the augmentation.
        split: The unit of the split: `group`, or `file`, the papers' protocol, which leaks duplicates.
        keep_split: Whether to use the dataset's predefined split, if it has one.
        val: The fraction of the samples in the validation split.
        test: The fraction of the samples in the test split.
        fold: The index of the test fold and the number of folds.
        split_seed: The seed of the split.
        balance: `undersample`, `oversample`, `groups`, `masks`, `none`, or `weights`, for which the model must be
            given this module's `class_weights`.
        copies: Whether to train on the augmented copies that Crystal Clean includes.
        extra: Further labeled datasets, by path or public name.
        normals: Directories whose images are all labeled normal.
        patient_pattern: How file names identify patients: `auto`, `none` or a regular expression.
        layout: The layout of ambiguous directories: `auto`, `nested`, `class/patient` or `patient/class`.
        phantoms: The number of synthetic images in each class, for `source="phantom"`.
        skip_unreadable: Whether to exclude unreadable files instead of raising an error.

    Raises:
        InvalidValueError: If an argument is invalid, or has no effect in combination with the others.

    Example:
        >>> data = ScanDataModule(root="crystal-clean/", batch_size=16)
        >>> data.setup()
        >>> Trainer(max_epochs=1).fit(EnDeC(data.classes, optimizer="adamax"), data)
    """

    config: DataConfig
    augment: AugmentationPipeline | None
    batch_size: int
    workers: int | None
    floats: bool
    masks: bool
    binary: bool
    seed: int
    fold: Fold | None
    _prepared: PreparedData | None = None

    def __init__(
        self,
        source: str = "crystal_clean",
        root: str | os.PathLike[str] | None = None,
        *,
        batch_size: int = 32,
        workers: int | None = None,
        size: int | None = None,
        augment: Any = "paper",
        floats: bool = False,
        masks: bool = False,
        binary: bool = False,
        seed: int = 42,
        split: str = "group",
        keep_split: bool = True,
        val: float = 0.1,
        test: float = 0.2,
        fold: Fold | None = None,
        split_seed: int = 42,
        balance: str = "undersample",
        copies: bool = True,
        extra: Sequence[str | os.PathLike[str]] = (),
        normals: Sequence[str | os.PathLike[str]] = (),
        patient_pattern: str = "auto",
        layout: str = "auto",
        phantoms: int = 200,
        skip_unreadable: bool = False,
    ) -> None:
        """Validate the arguments. No file is read before `prepare_data` or `setup`."""
        arguments = locals()
        super().__init__()
        vars(self).update(validate_settings({name: arguments[name] for name in SETTING_NAMES}))
        self._teacher_features: TeacherFeatures | None = None
        # Epochs are counted here because, on resuming, loader workers start before the Trainer restores its epoch.
        self._started_epoch_count = 0

    def __setattr__(self, name: str, value: Any) -> None:
        """Validate an assigned setting, and reject a new public attribute, which would have no effect."""
        if "config" not in vars(self):  # The constructor has not validated the settings yet.
            super().__setattr__(name, value)
        elif name in SETTING_NAMES:
            self._update_setting(name, value)
        elif name != "config" and (name.startswith("_") or hasattr(self, name) or type(self) is not ScanDataModule):
            super().__setattr__(name, value)
        else:
            raise InvalidValueError(f"ScanDataModule has no setting {name}. Choose from {', '.join(SETTING_NAMES)}.")

    def _update_setting(self, name: str, value: Any) -> None:
        """Set `name` to `value`, or raise `InvalidValueError` and change nothing."""
        current_settings = {setting: getattr(self, setting) for setting in SETTING_NAMES}
        settings = validate_settings(current_settings | {name: value})
        if self._prepared and name not in LOADER_SETTINGS and settings[name] != current_settings[name]:
            raise InvalidValueError(
                f"{name} cannot change after setup(), which has loaded and split the dataset. "
                f"Create a new ScanDataModule with {name}={value!r}."
            )
        vars(self).update(settings)

    @classmethod
    def from_prepared(
        cls,
        data: PreparedData,
        augment: AugmentationPipeline | None,
        seed: int,
        teacher_features: TeacherFeatures | None = None,
        *,
        masks: bool = False,
    ) -> Self:
        """Create a DataModule over `data`, which the data pipeline has already returned."""
        module = cls(**data.config.to_dict(), augment=augment, seed=seed, masks=masks)
        module._prepared = data
        module._teacher_features = teacher_features
        return module

    @use_data_argument_names()
    def prepare_data(self) -> None:
        """Download the public datasets that are not cached. Lightning calls this in one process of each node.

        Raises:
            EndecError: If a download fails.
        """
        if self._prepared:
            return
        for name in [self.config.root or self.config.source, *self.config.extra]:
            if name in PUBLIC_DATASETS:
                download_dataset(PUBLIC_DATASETS[name])

    @use_data_argument_names()
    def setup(self, stage: str | None = None) -> None:
        """Run the data pipeline on the first call, with any missing download, and check the augmentation on its output.

        Args:
            stage: The Trainer's stage. It is ignored, because all splits are prepared together.

        Raises:
            InvalidValueError: If the dataset cannot be read or split, or if the augmentation does not suit it.
        """
        if self._prepared is None:
            image_size = self.config.size or _DEFAULT_IMAGE_SIZE
            self._prepared = prepare_data(self.config, image_size, binary=self.binary, fold=self.fold)
        if self.augment:
            indices = self.get_split_indices("train")[:_AUGMENTATION_CHECK_SAMPLE_COUNT]
            self.augment.validate_data(self.image_cache.pixels[indices], self.classes)
        if stage == "fit":
            self._validate_class_weights()

    def _validate_class_weights(self) -> None:
        """Reject `balance="weights"` if the Trainer's model has a `class_weights` hyperparameter that is None."""
        hyperparameters = self.trainer.lightning_module.hparams if self.trainer else {}
        if self.class_weights and hyperparameters.get("class_weights", []) is None:
            raise InvalidValueError(
                'balance="weights" has no effect on a model without class weights. '
                "Call setup(), and create the model with class_weights=data_module.class_weights."
            )

    @property
    def prepared(self) -> PreparedData:
        """The output of the data pipeline, which exists after `setup`."""
        if self._prepared is None:
            raise InvalidValueError("The dataset has not been loaded. Call the DataModule's setup() first.")
        return self._prepared

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of the class indices."""
        return self.prepared.classes

    @property
    def class_weights(self) -> list[float] | None:
        """The inverse-frequency loss weights for `balance="weights"`, and otherwise None."""
        return self.prepared.compute_class_weights()

    @property
    def samples(self) -> pd.DataFrame:
        """The samples table, whose columns `endec.data.samples` describes."""
        return self.prepared.samples

    @property
    def image_cache(self) -> ImageCache:
        """The decoded images, in the order of `samples`."""
        return self.prepared.image_cache

    def get_split_indices(self, split: str) -> np.ndarray:
        """Return the row indices of the included samples of `split`, which is `train`, `val` or `test`."""
        return self.prepared.get_split_indices(split)

    def train_dataloader(self) -> DataLoader[Any]:
        """Create the loader of shuffled, balanced and augmented training batches."""
        indices = self.get_split_indices("train")
        if self.config.balance == "oversample":
            targets = self.prepared.targets[indices]
            indices = oversample_classes(indices, targets, len(self.classes), self.config.split_seed)
        return self._create_loader(indices, is_training=True)

    def val_dataloader(self) -> DataLoader[Any]:
        """Create the loader of validation batches."""
        return self._create_loader(self.prepared.get_validation_indices())

    def test_dataloader(self) -> DataLoader[Any]:
        """Create the loader of test batches."""
        return self._create_loader(self.get_split_indices("test"))

    def predict_dataloader(self) -> DataLoader[Any]:
        """Create a loader of the test split, in the order of `get_split_indices("test")`."""
        return self.test_dataloader()

    def state_dict(self) -> dict[str, Any]:
        """Return the number of started epochs, for Lightning's checkpoints."""
        return {"epochs": self._started_epoch_count}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the number of started epochs from a checkpoint."""
        self._started_epoch_count = state_dict["epochs"]

    def _start_epoch(self) -> int:
        """Return the zero-based number of the epoch that starts now, and count it."""
        epoch = self._started_epoch_count
        self._started_epoch_count += 1
        return epoch

    def _create_loader(self, indices: np.ndarray, *, is_training: bool = False) -> DataLoader[Any]:
        """Create a loader over `indices`, sharded across the Trainer's processes."""
        sampler = BatchSampler(indices, self.batch_size, seed=self.seed)
        if self.trainer:
            sampler.rank = self.trainer.global_rank
            sampler.num_replicas = self.trainer.world_size
        if is_training:
            sampler.next_epoch = self._start_epoch
            sampler.weights = self.prepared.compute_sampling_weights()
        worker_count = self._get_worker_count(is_training)
        augment = self.augment if is_training else None
        return DataLoader(
            SizedDataset(self._create_dataset(augment, is_training), len(indices)),
            sampler=sampler,
            batch_size=None,  # The dataset returns entire batches.
            num_workers=worker_count,
            persistent_workers=worker_count > 0,
            multiprocessing_context=select_worker_context(augment) if worker_count else None,
            pin_memory=self._is_on_gpu(),
            generator=torch.Generator(),  # Otherwise each pass would draw from the generator that dropout uses.
        )

    def _create_dataset(self, augment: AugmentationPipeline | None, is_training: bool) -> Dataset[Any]:
        """Create the dataset of the task: segmentation, distillation or plain classification."""
        if self.masks:
            return MaskDataset(self.prepared, self.floats, augment)
        if is_training and self._teacher_features:
            return DistillationDataset(self.prepared, self.floats, augment, teacher_features=self._teacher_features)
        return BatchDataset(self.prepared, self.floats, augment)

    def _is_on_gpu(self) -> bool:
        """Return whether a Trainer is attached that runs on CUDA."""
        return self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"

    def _get_worker_count(self, is_training: bool) -> int:
        """Return `workers`, or by default the spare CPU cores per device when training on a GPU."""
        if self.workers is not None:
            return self.workers
        if self.trainer is None or not is_training or not self._is_on_gpu():
            return 0  # On a CPU, workers would only take cores from the network.
        if select_worker_context(self.augment) is None:
            return 0  # Workers would run the main script again, which may have no `__main__` guard.
        return compute_default_worker_count(self.trainer.num_devices)
