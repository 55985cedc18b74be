"""Dataset sources: public datasets, class directories, manifests and synthetic phantoms."""

from endec.data.sources.dataset_loading import find_samples, read_labeled_dataset
from endec.data.sources.format_detection import is_manifest

__all__ = ["find_samples", "is_manifest", "read_labeled_dataset"]
