"""The fingerprints of the images that a run's `init` model and its existing teacher were trained or validated on."""

from pathlib import Path

from endec.data.duplicates.training_fingerprints import TrainingFingerprints
from endec.data.model_fingerprints import load_model_fingerprints
from endec.inference.model_file import resolve_model_path
from endec.training.run_context import RunContext
from endec.training.run_directory import CHECKPOINT_DIRECTORY_NAME

_RELATIVE_PATH = Path(CHECKPOINT_DIRECTORY_NAME, "init.fingerprints")


def load_pretraining_fingerprints(
    run: RunContext, teacher_path: Path | None, *, resuming: bool
) -> TrainingFingerprints:
    """Load the fingerprints of `init` and `teacher_path`, or the run's copy of them when `resuming`."""
    saved_path = run.directory / _RELATIVE_PATH
    if saved_path.exists() or (resuming and run.config.init):
        fingerprints = TrainingFingerprints.load(saved_path)
    else:
        fingerprints = TrainingFingerprints()
    model_paths = () if resuming else (run.config.init, teacher_path)
    for model_path in model_paths:
        if model_path:
            fingerprints |= load_model_fingerprints(resolve_model_path(model_path))
    return TrainingFingerprints(fingerprints.contents, match_patient_ids=run.config.match_patient_ids)


def save_pretraining_fingerprints(run: RunContext, fingerprints: TrainingFingerprints) -> None:
    """Save non-empty `fingerprints` in the run directory, so that the run can resume without its `init` model."""
    if len(fingerprints):
        fingerprints.save(run.directory / _RELATIVE_PATH)
