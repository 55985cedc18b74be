"""Build the fingerprints of the Figshare dataset that the endec package includes."""

import argparse
from pathlib import Path

import numpy as np

from endec.data.duplicates.figshare_matching import FINGERPRINTS_PATH, load_slice_records
from endec.data.duplicates.fingerprint_file import FingerprintFile, encode_thumbnails, write_fingerprints
from endec.data.duplicates.keypoints import INPUT_SIZE, compute_fingerprint
from endec.io.intensity import resize_image
from endec.io.reader import read_image


def main() -> None:
    """Overwrite the package's Figshare fingerprint file."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="contains the 3,064 slices, named by number: 1.mat or 1.jpg, ...")
    args = parser.parse_args()

    paths_by_stem = {path.stem: path for path in args.directory.rglob("*.*")}
    fingerprints = []
    for slice_number in load_slice_records().index:
        image = read_image(str(paths_by_stem[str(slice_number)])).slices[0]
        fingerprints.append(compute_fingerprint(resize_image(image, INPUT_SIZE)))
    write_fingerprints(FINGERPRINTS_PATH, FingerprintFile(encode_thumbnails(np.stack(fingerprints))))
    print(f"Wrote {FINGERPRINTS_PATH}: {FINGERPRINTS_PATH.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
