import io

import cv2
import numpy as np
from helpers import CLASSES, make_phantom
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from endec.data.duplicates.keypoints import INPUT_SIZE, compute_fingerprint, extract_keypoint_features
from endec.data.duplicates.matching import DUPLICATE_THRESHOLD, find_best_matches, find_similar_pairs
from endec.io.intensity import resize_image


def recompress_image(image):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=40)
    return np.asarray(Image.open(buffer))


def extract_features(*images):
    fingerprints = [compute_fingerprint(resize_image(np.ascontiguousarray(image), INPUT_SIZE)) for image in images]
    return extract_keypoint_features(np.stack(fingerprints))


def warp_image(image, angle=0, scale=1.0, shift=(0, 0)):
    matrix = cv2.getRotationMatrix2D((111.5, 111.5), angle, scale)
    matrix[:, 2] += shift
    return cv2.warpAffine(image, matrix, (224, 224))


@given(seed=st.integers(0, 1000), angle=st.floats(0, 360), x=st.integers(1, 33), y=st.integers(1, 33))
def test_find_best_matches_matches_only_transformed_duplicates(seed, angle, x, y):
    image = make_phantom(seed)
    duplicates = [
        image[::-1],
        cv2.add(image, 40),
        recompress_image(image),
        resize_image(image, 128),
        warp_image(image, angle),
        np.pad(image, [(y, 0), (x, x)]),
        warp_image(image, shift=(x, -y)),
        warp_image(image, scale=0.85 + x / 110),
        image[y:, :-x],
        recompress_image(np.ascontiguousarray(warp_image(image, angle)[y:, x:][:, ::-1])),
    ]
    unrelated_image = make_phantom(seed + 1)
    matches = find_best_matches(extract_features(*duplicates, unrelated_image), extract_features(image))
    assert matches.a.tolist() == list(range(len(duplicates)))
    assert matches.score.min() >= DUPLICATE_THRESHOLD


def test_find_similar_pairs_finds_cropped_duplicates_among_many_images():
    images = [make_phantom(seed, CLASSES[seed % 4]) for seed in range(300)]
    cropped_images = [image[9:, 5:-14] for image in images]
    pairs = find_similar_pairs(extract_features(*images, *cropped_images))
    assert len(pairs) == 300
    assert (pairs.b - pairs.a == 300).all()


def test_find_similar_pairs_connects_hundreds_of_duplicates():
    image = make_phantom(0)
    rotated_images = [warp_image(image, angle) for angle in range(100)]
    pairs = find_similar_pairs(extract_features(*[image] * 200, *rotated_images, make_phantom(1)))
    assert len(pairs) == 299
    assert set(pairs.a) | set(pairs.b) == set(range(300))
