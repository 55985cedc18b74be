"""The complete training config, and the rules that span its sections."""

from typing import Any, Literal, Self

import yaml
from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from endec.config.sections import (
    MASK_AUGMENTATION_KEYS,
    PAPER_OPTIMIZERS,
    AbsolutePath,
    AugmentConfig,
    DataConfig,
    InstantiableConfig,
    ModelConfig,
    ModelPathOrName,
    OptimizerConfig,
    Probability,
    ScheduleConfig,
    Seed,
    StrictConfig,
    TrainerConfig,
)
from endec.migrations.run_config import migrate_targets


class Config(StrictConfig):
    """The complete config of a training run."""

    format: Literal[2] = Field(default=2, description="The version of this schema.")
    seed: Seed = Field(default=42, description="The seed of the initial weights, the batch order and the augmentation.")
    folds: int | None = Field(default=None, ge=2, description="The number of cross-validation folds.")
    init: ModelPathOrName | None = Field(default=None, description="A model to fine-tune.")
    match_patient_ids: bool = Field(
        default=True,
        description="Whether a patient ID that the init or teacher model was trained on means the same person here.",
    )
    teacher: ModelPathOrName | dict[str, Any] | None = Field(
        default=None, description="A timm model to distill, `auto`, or the teacher's config that `auto` expands to."
    )
    distillation: NonNegativeFloat = Field(default=1.0, description="The weight of the distillation loss.")
    run_dir: AbsolutePath | None = Field(default=None, description="The run directory. None creates one under runs/.")
    patience: PositiveInt | None = Field(
        default=10, description="Stop early after this many epochs without a lower validation loss."
    )
    keep: Literal["best", "last"] = Field(default="best", description="The epoch whose weights are saved as the model.")
    label_smoothing: float = Field(default=0.0, ge=0, lt=1, description="The label smoothing of the training loss.")
    tumour_confidence: Probability = Field(
        default=0.0, description="The minimum confidence at which a class other than `normal` gets the status `ok`."
    )
    model: ModelConfig = Field(default=ModelConfig(), description="The network.")
    optimizer: OptimizerConfig = Field(default=OptimizerConfig(), description="The optimizer.")
    schedule: ScheduleConfig = Field(default=ScheduleConfig(), description="The learning rate schedule.")
    data: DataConfig = Field(default=DataConfig(), description="The dataset, its split and its batches.")
    augment: AugmentConfig = Field(default=AugmentConfig(), description="The training augmentation.")
    trainer: TrainerConfig = Field(default=TrainerConfig(), description="The arguments of Lightning's Trainer.")
    callbacks: InstantiableConfig = Field(default=InstantiableConfig(), description="Additional Lightning callbacks.")
    logger: InstantiableConfig = Field(default=InstantiableConfig(), description="Loggers in addition to TensorBoard.")

    def to_yaml(self) -> str:
        """Serialize the config as the contents of config.yaml."""
        return yaml.safe_dump(self.to_dict(), sort_keys=False, allow_unicode=True)

    @model_validator(mode="before")
    @classmethod
    def _migrate_targets(cls, values: Any) -> Any:
        """Update the paths of moved classes, which stored runs, stored sweeps and custom presets may all contain."""
        return migrate_targets(values)

    @field_validator("schedule", mode="before")
    @classmethod
    def _expand_schedule_name(cls, value: Any) -> Any:
        """Accept a name in place of the `schedule` section."""
        return {"name": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _validate_regularization(self) -> Self:
        """Reject the type of regularization that the optimizer does not apply."""
        optimizer_name = self.optimizer.name_or_target
        applies_l2 = optimizer_name in PAPER_OPTIMIZERS
        if self.model.l2 and not applies_l2:
            raise ValueError(f"model.l2 has no effect with optimizer={optimizer_name}. Use optimizer.weight_decay.")
        if self.optimizer.weight_decay and applies_l2:
            raise ValueError(
                f"optimizer.weight_decay has no effect with optimizer={optimizer_name}. Use optimizer=adamw."
            )
        return self

    @model_validator(mode="after")
    def _validate_model_target(self) -> Self:
        """Reject `model._target_` for a built-in architecture."""
        if self.model.target and self.model.architecture != "custom":
            raise ValueError(f"model._target_ has no effect with model={self.model.architecture}. Add model=custom.")
        return self

    @model_validator(mode="after")
    def _validate_distillation(self) -> Self:
        """Reject a teacher or a distillation weight that would not be used."""
        if self.teacher and not self.distillation:
            raise ValueError("teacher has no effect with distillation=0. Set teacher=null instead.")
        if not self.teacher and self.distillation not in (0, 1):
            raise ValueError("distillation has no effect without a teacher. Add teacher=auto.")
        if self.teacher and self.model.architecture != "endec":
            raise ValueError(f"teacher requires model=endec, got model={self.model.architecture}. Set teacher=null.")
        return self

    @model_validator(mode="after")
    def _validate_segmentation(self) -> Self:
        """Reject the keys that require the segmentation head without it, and those that its loss ignores with it."""
        if self.model.outline:
            classification_settings = {
                "teacher": self.teacher,
                "augment.lesions": self.augment.lesions,
                "label_smoothing": self.label_smoothing,
                "data.balance=weights": self.data.balance == "weights",
            }
            for key, value in classification_settings.items():
                if value:
                    raise ValueError(
                        f"{key} has no effect with model.outline=true, which uses the segmentation loss. "
                        "See experiment=localize."
                    )
        else:
            mask_settings = {f"augment.{key}": getattr(self.augment, key) for key in MASK_AUGMENTATION_KEYS}
            mask_settings["data.balance=masks"] = self.data.balance == "masks"
            for key, value in mask_settings.items():
                if value:
                    raise ValueError(f"{key} has no effect without masks. Add model.outline=true.")
        return self

    @model_validator(mode="after")
    def _validate_phantom_count(self) -> Self:
        """Reject `data.phantoms` for a real dataset."""
        if self.data.phantoms != DataConfig().phantoms and self.data.source != "phantom":
            raise ValueError(f"data.phantoms has no effect with data={self.data.source}. Add data=phantom.")
        return self

    @model_validator(mode="after")
    def _validate_subsections(self) -> Self:
        """Reject an undeclared key that is neither an argument of a `_target_` nor a subsection that has one."""
        sections = {"augment": self.augment, "callbacks": self.callbacks, "logger": self.logger}
        for section_name, section in sections.items():
            if section.target:
                continue
            for key, value in section.options.items():
                if not (isinstance(value, dict) and "_target_" in value):
                    raise ValueError(
                        f"Unknown config key {section_name}.{key}. To add a class, set {section_name}.{key}._target_."
                    )
        return self
