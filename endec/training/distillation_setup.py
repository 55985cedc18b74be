"""The teacher of a run with `teacher=`: an existing model, or one that is trained before the student."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer

from endec.config import Config, validate_config
from endec.data.distillation_dataset import TeacherFeatures
from endec.data.prepared_data import PreparedData
from endec.data.stored_split import SPLIT_FILE_NAME
from endec.evaluation.metrics_schema import METRICS_FILE_NAME
from endec.models.distillation.teacher import compute_teacher_features, resolve_teacher_path
from endec.training import cluster
from endec.training.run_context import RunContext
from endec.training.run_directory import format_fold_directory_name, lock_directory
from endec.training.split_reference import SplitReference

logger = logging.getLogger(__name__)

_TEACHER_DIRECTORY_NAME = "teacher"


def get_distillation_weight(config: Config) -> float:
    """Return the weight of the distillation loss, which is 0 without a teacher."""
    return config.distillation if config.teacher else 0.0


def resolve_existing_teacher(run: RunContext) -> Path | None:
    """Return the validated model file that `teacher=PATH` names, or None if `teacher` is not a path.

    Each fold of a student uses the same fold of a cross-validated teacher.
    """
    teacher = run.config.teacher
    if not isinstance(teacher, str):
        return None
    if run.fold:
        fold_index, _ = run.fold
        fold_directory = Path(teacher, format_fold_directory_name(fold_index))
        if fold_directory.exists():
            return resolve_teacher_path(fold_directory)
    return resolve_teacher_path(teacher)


def prepare_teacher_features(
    run: RunContext,
    teacher_path: Path | None,
    data: PreparedData,
    trainer: Trainer,
    *,
    train_run: Callable[[RunContext], PreparedData],
) -> TeacherFeatures | None:
    """Return the teacher's feature maps of the training images, or None if the run has no teacher.

    Args:
        run: The student's run.
        teacher_path: The result of `resolve_existing_teacher`.
        data: The student's data.
        trainer: The student's Trainer, whose device and precision are used.
        train_run: `train_single_run`, which trains the teacher first if `teacher` is a config.
    """
    if isinstance(run.config.teacher, dict):
        teacher_path = _train_teacher(run, run.config.teacher, train_run)
    if teacher_path is None:
        return None
    return compute_teacher_features(teacher_path, data, trainer)


def build_teacher_config(student_config: Config, teacher_values: Mapping[str, Any]) -> Config:
    """Build the config of the teacher's run from `teacher_values` and the student's data, split and devices."""
    student_values = student_config.to_dict()
    values = {**student_values, **teacher_values}
    for section in ("data", "trainer"):
        values[section] = student_values[section] | teacher_values.get(section, {})
    values.update(teacher=None, distillation=1.0, init=None, callbacks={}, logger={})
    return validate_config(Config, values)


def _train_teacher(
    student_run: RunContext, teacher_values: Mapping[str, Any], train_run: Callable[[RunContext], PreparedData]
) -> Path:
    """Train or resume the teacher on the student's stored split, and return the teacher's run directory."""
    teacher_config = build_teacher_config(student_run.config, teacher_values)
    teacher_run = RunContext(
        teacher_config,
        student_run.directory / _TEACHER_DIRECTORY_NAME,
        student_run.fold,
        split_reference=SplitReference(student_run.directory),
    )
    logger.info("Training the teacher first, on the same split:")
    cluster.wait_for_file(student_run.directory / SPLIT_FILE_NAME)
    with lock_directory(teacher_run.directory):
        train_run(teacher_run)
    cluster.wait_for_file(teacher_run.directory / METRICS_FILE_NAME)
    return teacher_run.directory
