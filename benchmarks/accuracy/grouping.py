"""Measure how accurately duplicates and patients are identified from pixels alone.

Crystal Clean's files are renamed, and five geometrically transformed copies of each original are added. The ground
truth comes from the published file names and from endec's list of patients.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd

from benchmarks.result_files import save_result
from endec.data.duplicates.figshare_matching import PATIENTS_PATH, get_figshare_patients, match_figshare_slices
from endec.data.duplicates.groups import load_samples
from endec.data.duplicates.keypoints import INPUT_SIZE, compute_fingerprint, extract_keypoint_features
from endec.data.samples import build_sample_table
from endec.data.sources import find_samples
from endec.io.discovery import discover_image_paths
from endec.io.intensity import resize_image
from endec.io.reader import read_image

_TRANSFORM_BY_SUFFIX = {
    "BR": "Brightened",
    "DA": "Darkened",
    "HF": "Mirrored",
    "VF": "Flipped",
    "SP": "Noisy",
    "RO": "Rotated",
}
_ORIGINAL = "Original"
_MAX_DISPLACEMENT = 0.15  # As a fraction of the image size.
_JPEG_QUALITY = 75
_CACHED_IMAGE_SIZE = 32  # Grouping does not depend on it.


def generate_transformed_copies(image: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Generate five randomly transformed copies of `image` (H, W), keyed by the name of the transform."""
    height, width = image.shape

    def sample_margins() -> np.ndarray:
        """Sample ((top, bottom), (left, right)) margins in pixels."""
        return (rng.uniform(0, _MAX_DISPLACEMENT, (2, 2)) * [[height], [width]]).astype(int)

    def warp_image(angle: float = 0, zoom: float = 1, shift: np.ndarray | int = 0) -> np.ndarray:
        """Rotate and zoom `image` about its center, and shift it."""
        matrix = cv2.getRotationMatrix2D((width / 2, height / 2), angle, zoom)
        matrix[:, 2] += shift
        return cv2.warpAffine(image, matrix, (width, height))

    def crop_margins(pixels: np.ndarray) -> np.ndarray:
        """Remove random margins from `pixels`."""
        (top, bottom), (left, right) = sample_margins()
        return pixels[top : height - bottom, left : width - right]

    return {
        "Padded": np.pad(image, sample_margins()),
        "Shifted": warp_image(shift=rng.uniform(-_MAX_DISPLACEMENT, _MAX_DISPLACEMENT, 2) * [width, height]),
        "Zoomed": warp_image(zoom=1 + rng.choice([-_MAX_DISPLACEMENT, _MAX_DISPLACEMENT])),
        "Cropped": crop_margins(image),
        "Rotated, mirrored and cropped": crop_margins(warp_image(angle=rng.uniform(0, 360))[:, ::-1]),
    }


def write_renamed_dataset(dataset_root: str, output_directory: Path) -> pd.DataFrame:
    """Write numbered files, and return a shuffled table of their `path`, `image_id` and `transform_name`."""
    rng = np.random.default_rng(0)
    rows = []
    for source_path in find_samples("crystal_clean", dataset_root).table.path:
        prefix, number, *suffixes = Path(source_path).stem.split("_")
        image_id = f"{prefix}_{number}"
        path = output_directory / f"{len(rows)}.jpg"
        shutil.copy(source_path, path)
        if suffixes:
            rows.append((path, image_id, _TRANSFORM_BY_SUFFIX[suffixes[0]]))
            continue
        rows.append((path, image_id, _ORIGINAL))
        for transform_name, image in generate_transformed_copies(read_image(source_path).slices[0], rng).items():
            path = output_directory / f"{len(rows)}.jpg"
            cv2.imwrite(str(path), image, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
            rows.append((path, image_id, transform_name))
    files = pd.DataFrame(rows, columns=["path", "image_id", "transform_name"])
    return files.sample(frac=1, random_state=0, ignore_index=True)


def score_grouping(files: pd.DataFrame, samples: pd.DataFrame) -> dict[str, Any]:
    """Compare the groups and Figshare matches in `samples` with the ground truth in the same rows of `files`."""
    patient_list = pd.read_csv(PATIENTS_PATH.with_name("crystal-clean-patients.csv"), index_col="scan")
    true_patients = files.image_id.map(patient_list.patient).astype("Int64")
    predicted_patients = get_figshare_patients(samples.figshare_slice)
    is_original = files.transform_name == _ORIGINAL
    group_by_image_id = samples.group[is_original].set_axis(files.image_id[is_original])
    scores = files.assign(
        is_in_original_group=samples.group == files.image_id.map(group_by_image_id),
        has_correct_patient=predicted_patients.fillna(0) == true_patients,
    )
    scores_by_transform = scores.groupby("transform_name").agg(
        files=("path", "size"),
        joined=("is_in_original_group", "mean"),
        right_patient=("has_correct_patient", "mean"),
    )
    patients_by_group = true_patients.dropna().groupby(samples.group).agg(lambda ids: sorted(set(map(int, ids))))
    is_unlisted_match = is_original & true_patients.isna() & predicted_patients.notna()
    return {
        "copies": scores_by_transform.round(4).to_dict("index"),
        "groups": int(samples.group.nunique()),
        "patients_in_one_group": [patients for patients in patients_by_group if len(patients) > 1],
        "wrong_patient": int((predicted_patients != true_patients).sum()),
        "figshare_slices_beyond_the_list": sorted(files.image_id[is_unlisted_match]),
    }


def find_figshare_matches(dataset_root: str) -> dict[str, Any]:
    """Return the number of images in `dataset_root`, and the Figshare slice number of each that matches one."""
    image_names = []
    fingerprints = []
    for path in discover_image_paths(dataset_root):
        for slice_index, image in enumerate(read_image(path).slices):
            image_names.append(f"{os.path.relpath(path, dataset_root)}, slice {slice_index}")
            fingerprints.append(compute_fingerprint(resize_image(image, INPUT_SIZE)))
    slice_numbers = match_figshare_slices(extract_keypoint_features(np.stack(fingerprints))).dropna()
    matches = {image_names[row_index]: int(number) for row_index, number in slice_numbers.items()}
    return {"images": len(image_names), "recognised": matches}


def main() -> None:
    """Run the benchmark and save `grouping.json`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", metavar="CRYSTAL_CLEAN")
    parser.add_argument("negative_roots", nargs="*", metavar="DATASET", help="a dataset without Figshare slices")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as work_directory:
        os.environ["ENDEC_CACHE"] = f"{work_directory}/cache"
        files = write_renamed_dataset(args.root, Path(work_directory))
        samples = build_sample_table({"path": str(path), "label": "any"} for path in files.path)
        samples, _ = load_samples(samples, _CACHED_IMAGE_SIZE)
    result = score_grouping(files, samples)
    result["other_sets"] = {Path(root).name: find_figshare_matches(root) for root in args.negative_roots}
    print(result)
    save_result("grouping", result)


if __name__ == "__main__":
    main()
