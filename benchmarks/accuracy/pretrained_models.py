"""Evaluate a model on labeled datasets and on out-of-distribution images. docs/model-card.md shows the command.

`endec.evaluate` excludes the images on which the model was trained or validated.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from benchmarks.accuracy.dataset_metrics import compute_tumor_type_accuracy
from benchmarks.accuracy.ood_images import generate_ood_images
from benchmarks.baselines.workload import IMAGE_SIZE
from benchmarks.result_files import save_result
from endec import Classifier
from endec.data.duplicates.groups import load_samples
from endec.data.duplicates.training_fingerprints import TrainingFingerprints
from endec.data.exclusion import select_included
from endec.data.image_cache import ImageCache
from endec.data.segmentation.mask_cache import open_mask_cache
from endec.data.sources import read_labeled_dataset
from endec.evaluate import evaluate
from endec.inference.saliency import compute_grad_cam
from endec.labels import NORMAL

_MASK_THRESHOLD = 127  # Cached masks are uint8.
_BATCH_SIZE = 16


def load_dataset(dataset_path: str) -> tuple[pd.DataFrame, ImageCache]:
    """Load the samples and the image cache of a labeled dataset."""
    return load_samples(read_labeled_dataset(dataset_path).table, IMAGE_SIZE)


def write_deduplicated_manifest(dataset_path: str, reference_path: str, manifest_path: Path) -> None:
    """Write a manifest of the images without a near-duplicate in the reference, so all models share one test set."""
    samples, image_cache = load_dataset(dataset_path)
    reference_fingerprints = TrainingFingerprints.from_samples(*load_dataset(reference_path))
    match_levels = reference_fingerprints.match_samples(samples, image_cache)
    select_included(samples[match_levels == ""])[["path", "label"]].to_csv(manifest_path, index=False)


def evaluate_dataset(classifier: Classifier, dataset_path: str, output_directory: Path) -> dict[str, Any]:
    """Return the test metrics, with the tumor type accuracy and the volume counts by label and status added."""
    result = evaluate(dataset_path, classifier, out=output_directory)
    metrics = result.metrics["test"]
    tumor_type_accuracy = compute_tumor_type_accuracy(result.predictions)
    if tumor_type_accuracy is not None:
        metrics["kind"] = tumor_type_accuracy
    if not result.volumes.empty:
        outcomes = result.volumes.label + ", " + result.volumes.status
        metrics["volumes"]["answers"] = outcomes.value_counts().to_dict()
        metrics["volumes"]["detection_statuses"] = result.volumes.detection_status.value_counts().to_dict()
    return metrics


def count_ood_statuses(classifier: Classifier) -> dict[str, dict[str, int]]:
    """Count the predicted statuses in each category of out-of-distribution images."""
    return {
        category: classifier.predict(images).status.value_counts().to_dict()
        for category, images in generate_ood_images(np.random.default_rng(1)).items()
    }


def measure_saliency_overlap(classifier: Classifier, dataset_path: str) -> dict[str, float]:
    """Measure the fractions of pixels and of Grad-CAM saliency inside the target masks of a glioma dataset.

    For EnDeC with a segmentation head, the result also has the slice AUROC of the dense layers alone.
    """
    samples, image_cache = load_dataset(dataset_path)
    included_samples = select_included(samples)
    images = torch.tensor(image_cache.pixels[included_samples.index])[:, None]
    has_tumor = (included_samples.label != NORMAL).to_numpy()
    target_masks = open_mask_cache(samples, IMAGE_SIZE).pixels[included_samples.index[has_tumor]] > _MASK_THRESHOLD

    network = classifier.model.net
    glioma_index = classifier.classes.index("glioma")
    tumor_images = images[torch.tensor(has_tumor)]
    heatmaps = np.stack([compute_grad_cam(network, image[None], glioma_index) for image in tumor_images])
    result = {"area": float(target_masks.mean()), "heat": float((heatmaps * target_masks).sum() / heatmaps.sum())}
    if network.has_segmentation_head and network.architecture == "endec":
        result["bare_auroc"] = compute_dense_head_auroc(classifier, images, has_tumor)
    return result


@torch.no_grad()
def compute_dense_head_auroc(classifier: Classifier, images: torch.Tensor, has_tumor: np.ndarray) -> float:
    """Compute the AUROC of binary tumor detection without the segmentation head."""
    network = classifier.model.net
    logits = torch.cat([network.forward_head(network.forward_features(batch)) for batch in images.split(_BATCH_SIZE)])
    normal_probabilities = logits.softmax(1)[:, classifier.classes.index(NORMAL)].numpy()
    pairwise_differences = normal_probabilities[~has_tumor] - normal_probabilities[has_tumor, None]
    return float((np.sign(pairwise_differences).mean() + 1) / 2)


def parse_named_paths(arguments: list[str]) -> dict[str, str]:
    """Parse arguments of the form NAME=PATH."""
    return dict(argument.split("=", 1) for argument in arguments)


def main() -> None:
    """Run the evaluation and save `trust-<name>.json`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="the suffix of the result file, such as resnet")
    parser.add_argument("model", help="a pretrained model's name, a model file or a run directory")
    parser.add_argument(
        "--sets", nargs="+", required=True, metavar="NAME=PATH", help="datasets; the first has glioma volumes and masks"
    )
    parser.add_argument("--outside", nargs="+", required=True, metavar="NAME=PATH", help="external binary datasets")
    parser.add_argument("--crystal-clean", required=True, help="its images are excluded from the external datasets")
    parser.add_argument("--reports", type=Path, help="a new directory in which to keep the report of each dataset")
    args = parser.parse_args()

    classifier = Classifier.load(args.model)
    dataset_paths = parse_named_paths(args.sets)
    glioma_dataset_path = next(iter(dataset_paths.values()))
    with tempfile.TemporaryDirectory() as work_directory:
        for index, (name, dataset_path) in enumerate(parse_named_paths(args.outside).items()):
            manifest_path = Path(work_directory, f"{index}.csv")
            write_deduplicated_manifest(dataset_path, args.crystal_clean, manifest_path)
            dataset_paths[name] = str(manifest_path)
        reports_directory = args.reports or Path(work_directory)
        metrics = {
            name: evaluate_dataset(classifier, path, reports_directory / name) for name, path in dataset_paths.items()
        }
    result = {
        "sets": metrics,
        "not_scans": count_ood_statuses(classifier),
        "looking": measure_saliency_overlap(classifier, glioma_dataset_path),
    }
    save_result(f"trust-{args.name}", result)


if __name__ == "__main__":
    main()
