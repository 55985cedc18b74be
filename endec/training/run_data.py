"""The data of a run: its own stored split, that of a related run, or a new one."""

from endec.data.duplicates.training_fingerprints import TrainingFingerprints
from endec.data.pipeline import prepare_data
from endec.data.prepared_data import PreparedData
from endec.data.stored_split import StoredSplit
from endec.nets import get_input_size, get_network_class
from endec.training.model_factory import build_network_options
from endec.training.run_context import RunContext
from endec.training.split_reference import validate_same_samples


def prepare_run_data(run: RunContext, pretraining_fingerprints: TrainingFingerprints) -> PreparedData:
    """Load the dataset at the network's input size, and restore its split or else create one."""
    reference = run.split_reference
    stored_split = StoredSplit.read(run.directory)
    if not stored_split and reference:
        stored_split = reference.read_reusable_split(run.fold)

    architecture = run.config.model.architecture
    earlier_splits = [StoredSplit.read(directory) for directory in run.earlier_fold_directories]
    data = prepare_data(
        run.config.data,
        get_input_size(architecture, build_network_options(run.config)),
        binary=get_network_class(architecture).is_binary,
        fold=run.fold,
        pretraining_fingerprints=pretraining_fingerprints,
        fine_tuning=bool(run.config.init),
        stored_split=stored_split,
        earlier_splits=[split for split in earlier_splits if split],
    )
    if not stored_split and reference and not reference.is_reusable:
        validate_same_samples(data, reference.directory)
    return data
