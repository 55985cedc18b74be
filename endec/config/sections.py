"""The sections of the training config: each key with its default, its range and its description."""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from endec.runtime.paths import to_absolute_path

PAPER_OPTIMIZERS = ("adam", "adamax", "rmsprop")  # These apply the paper's L2 penalty; the others apply weight decay.
PRETRAINED_MODEL_NAMES = ("packaged", "packaged_endec", "packaged_resnet")
_PUBLIC_DATASET_NAMES = ("crystal_clean", "figshare", "yes_no")
_FIXED_LENGTH_SCHEDULES = ("one_cycle", "linear", "cosine")
MASK_AUGMENTATION_KEYS = (
    *("paste", "recolour", "oedema", "halves", "shrink", "invert"),
    *("enhance", "coarsen", "narrow", "crown", "patch"),
)


def _to_absolute_path_except(*names: str) -> AfterValidator:
    """Create a validator that makes a path absolute, unless it is one of `names`."""
    return AfterValidator(lambda value: value if value in names else to_absolute_path(value))


Seed = Annotated[int, Field(ge=0, lt=2**32)]
Probability = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(ge=0, le=0.9)]
AbsolutePath = Annotated[str, AfterValidator(to_absolute_path)]
ModelPathOrName = Annotated[str, _to_absolute_path_except("auto", *PRETRAINED_MODEL_NAMES)]
DatasetPathOrName = Annotated[str, _to_absolute_path_except(*_PUBLIC_DATASET_NAMES)]


class StrictConfig(BaseModel):
    """An immutable config section that rejects unknown keys and converts no types."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the values under the keys that config.yaml uses."""
        return self.model_dump(by_alias=True)


class InstantiableConfig(StrictConfig):
    """A config section that may name a class in `_target_`, and whose undeclared keys are that class's arguments."""

    model_config = ConfigDict(extra="allow")
    target: str | None = Field(default=None, alias="_target_", description="The import path of a class.")

    @property
    def options(self) -> dict[str, Any]:
        """A copy of the undeclared keys and their values."""
        return dict(self.model_extra or {})


class ModelConfig(InstantiableConfig):
    """The `model` section. Its options are the network's keyword arguments, with their defaults in conf/model/."""

    architecture: str = Field(default="custom", description="The name of the network class in the registry.")
    l2: NonNegativeFloat | None = Field(
        default=None, description="The L2 coefficient. None selects the paper's value, or 0 when fine-tuning."
    )
    outline: bool = Field(default=False, description="Add a segmentation head, which is trained on tumor masks.")
    passed_in_python: bool = Field(
        default=False,
        exclude_if=lambda value: not value,
        description="Whether train() received the network as an instance, which `_target_` cannot rebuild.",
    )


class OptimizerConfig(InstantiableConfig):
    """The `optimizer` section. Its options are further keyword arguments of the optimizer."""

    name: str | None = Field(default=None, description="A built-in optimizer. `_target_` takes precedence.")
    lr: PositiveFloat = Field(default=1e-3, description="The learning rate.")
    weight_decay: NonNegativeFloat | None = Field(
        default=None, description="The weight decay of all kernels. None keeps the optimizer's default."
    )

    @property
    def name_or_target(self) -> str:
        """The import path of the optimizer if there is one, else its built-in name."""
        return self.target or str(self.name)


class ScheduleConfig(InstantiableConfig):
    """The `schedule` section. Its options are further keyword arguments of the learning rate scheduler."""

    name: str | None = Field(default=None, description="A built-in schedule. `_target_` takes precedence.")

    @property
    def name_or_target(self) -> str:
        """The import path of the scheduler if there is one, else its built-in name."""
        return self.target or str(self.name)

    @property
    def depends_on_max_epochs(self) -> bool:
        """Whether the learning rates depend on `trainer.max_epochs`, which then cannot change on resuming."""
        return not self.target and self.name in _FIXED_LENGTH_SCHEDULES


class DataConfig(StrictConfig):
    """The `data` section: the dataset, its split and its batches."""

    source: str = Field(default="crystal_clean", description="A public dataset, or folder, manifest or phantom.")
    root: AbsolutePath | None = Field(default=None, description="The dataset's directory, archive or manifest.")
    extra: list[DatasetPathOrName] = Field(default=[], description="Further labeled datasets, by path or public name.")
    normals: list[AbsolutePath] = Field(default=[], description="Directories whose images are all labeled normal.")
    patient_pattern: str = Field(
        default="auto", description="How file names identify patients: auto, none or a regular expression."
    )
    layout: str = Field(
        default="auto", description="The layout of ambiguous directories: nested, class/patient or patient/class."
    )
    phantoms: PositiveInt = Field(default=200, description="The number of synthetic images in each class.")
    skip_unreadable: bool = Field(default=False, description="Exclude unreadable files instead of raising an error.")
    size: int | None = Field(default=None, ge=16, le=2048, description="The image size. None selects the network's.")
    split: Literal["group", "file"] = Field(
        default="group", description="The unit of the split. `file` is the papers' protocol, which leaks duplicates."
    )
    keep_split: bool = Field(default=True, description="Use the dataset's predefined split, if it has one.")
    val: NonNegativeFloat = Field(default=0.1, description="The fraction of the samples in the validation split.")
    test: NonNegativeFloat = Field(default=0.2, description="The fraction of the samples in the test split.")
    split_seed: Seed = Field(default=42, description="The seed of the split.")
    balance: Literal["undersample", "oversample", "groups", "masks", "weights", "none"] = Field(
        default="undersample", description="The method that balances the classes."
    )
    copies: bool = Field(default=True, description="Train on the augmented copies that Crystal Clean includes.")
    batch_size: PositiveInt = Field(default=32, description="The batch size on each device.")
    workers: NonNegativeInt | None = Field(
        default=None, description="The number of DataLoader workers. None selects 0 on a CPU and up to 8 on a GPU."
    )


class AugmentConfig(InstantiableConfig):
    """The `augment` section. It may add one albumentations transform in `_target_`, or several in named subsections."""

    mirror: bool = Field(default=False, description="Flip horizontally with probability 0.5.")
    flip: bool = Field(default=False, description="Flip vertically with probability 0.5.")
    rotate: float = Field(default=0.0, ge=0, le=180, description="The maximum rotation in degrees; borders reflect.")
    equalize: Probability = Field(default=0.0, description="The probability of histogram equalization.")
    zoom: Fraction = Field(default=0.0, description="The maximum zoom in or out, as a fraction of the image size.")
    shift: Fraction = Field(default=0.0, description="The maximum translation, as a fraction of the image size.")
    crop: Fraction = Field(default=0.0, description="The maximum fraction cropped from the width and from the height.")
    gamma: Fraction = Field(default=0.0, description="The maximum deviation of the gamma exponent from 1.")
    restyle: Probability = Field(default=0.0, description="The probability of random sharpness, noise and intensities.")
    lesions: Fraction = Field(
        default=0.0, description="The probability that a normal image gets a synthetic lesion and that lesion's class."
    )

    # The remaining keys require masks, and therefore `model.outline`.
    paste: Probability = Field(default=0.0, description="The probability of pasting a real tumor into a normal image.")
    recolour: Probability = Field(
        default=0.0, description="The probability that a tumor gets another sequence's intensity; doubled if pasted."
    )
    oedema: Probability = Field(default=0.0, description="The probability that a recolored tumor gets a bright edema.")
    halves: Probability = Field(
        default=0.0, description="The probability that one half of a tumor image is mirrored over the other half."
    )
    shrink: Probability = Field(
        default=0.0, description="The probability that a pituitary tumor is shrunk to the size of a normal gland."
    )
    invert: Probability = Field(default=0.0, description="The probability of simulated T2 contrast in a normal image.")
    enhance: Probability = Field(
        default=0.0, description="The probability of a simulated contrast agent in a normal slice of a volume."
    )
    coarsen: Probability = Field(default=0.0, description="The probability of simulated low resolution.")
    narrow: Probability = Field(default=0.0, description="The probability that a slice of a volume is zoomed out.")
    crown: Probability = Field(
        default=0.0, description="The probability that a normal slice of a volume is replaced with a vertex slice."
    )
    patch: int | None = Field(default=None, ge=32, multiple_of=16, description="Train on square patches of this size.")


class TrainerConfig(StrictConfig):
    """The `trainer` section. Its undeclared keys are passed to Lightning's Trainer unchanged."""

    model_config = ConfigDict(extra="allow")
    max_epochs: PositiveInt = Field(default=120, description="The maximum number of epochs.")
    accelerator: str = Field(default="auto", description="The device type. `auto` selects CUDA if usable, else CPU.")
    devices: int | str | list[int] = Field(default=1, description="The number of devices, their indices, or `auto`.")
    num_nodes: PositiveInt = Field(default=1, description="The number of nodes.")
    precision: str | int = Field(
        default="auto", description="A Lightning precision, `mixed`, or `auto`: bfloat16 on a CPU that supports it."
    )
    compile: str | None = Field(default=None, description="A torch.compile mode, or `auto`. None disables compilation.")
