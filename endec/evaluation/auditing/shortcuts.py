"""Detection of shortcut features: how well image size, file format or brightness alone predict the class."""

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.tree import DecisionTreeClassifier

from endec.data.split import split_groups_stratified
from endec.evaluation.auditing.audit_schema import ShortcutScore

SHORTCUT_AUC_THRESHOLD = 0.8

_FOLD_COUNT = 5
_MIN_CLASS_COUNT = 2
_MAX_TREE_DEPTH = 4
_MIN_LEAF_SIZE = 3
_PROBABILITY_DECIMALS = 6  # Rounding keeps floating-point noise from breaking ties in the AUC.


def score_shortcut_features(samples: pd.DataFrame, metadata: pd.DataFrame) -> dict[str, ShortcutScore]:
    """Cross-validate a decision tree on each feature. The result is empty unless two classes have five groups each."""
    images = _select_unique_images(samples, metadata)
    images = images[images.groupby("label").group.transform("nunique") >= _FOLD_COUNT]
    if images.label.nunique() < _MIN_CLASS_COUNT:
        return {}
    targets, classes = pd.factorize(images.label, sort=True)
    fold_fractions = [1 / _FOLD_COUNT for _ in range(_FOLD_COUNT)]
    fold_indices = split_groups_stratified(images, fold_fractions, seed=0).to_numpy()
    features_by_name = {
        "image size": images[["width", "height"]].assign(aspect_ratio=images.width / images.height),
        "file format": pd.get_dummies(images.format),
        "mean brightness": images[["brightness"]],
    }
    scores = {}
    for name, features in features_by_name.items():
        probabilities = _predict_out_of_fold(features, targets, fold_indices, len(classes))
        scores[name] = _score_predictions(probabilities, targets, list(classes))
    return scores


def _select_unique_images(samples: pd.DataFrame, metadata: pd.DataFrame) -> pd.DataFrame:
    """Keep the largest original of each set of duplicates, as resized copies would hide a shortcut in the originals."""
    images = samples.join(metadata[["width", "height", "format", "brightness"]])
    images = images.assign(area=images.width * images.height)
    images = images.sort_values(["is_augmented_copy", "area"], ascending=[True, False], kind="stable")
    return images.drop_duplicates("duplicate_id")


def _predict_out_of_fold(
    features: pd.DataFrame, targets: np.ndarray, fold_indices: np.ndarray, class_count: int
) -> np.ndarray:
    """Predict each fold with a tree that is fitted on the other folds, as probabilities of shape (images, classes)."""
    probabilities = np.empty((len(features), class_count))
    for fold_index in range(_FOLD_COUNT):
        is_held_out = fold_indices == fold_index
        tree = DecisionTreeClassifier(
            max_depth=_MAX_TREE_DEPTH, min_samples_leaf=_MIN_LEAF_SIZE, class_weight="balanced", random_state=0
        )
        tree.fit(features[~is_held_out], targets[~is_held_out])
        probabilities[is_held_out] = tree.predict_proba(features[is_held_out]).round(_PROBABILITY_DECIMALS)
    return probabilities


def _score_predictions(probabilities: np.ndarray, targets: np.ndarray, classes: list[str]) -> ShortcutScore:
    """Compute the mean recall and the highest one-vs-rest AUC."""
    aucs = [float(roc_auc_score(targets == index, probabilities[:, index])) for index in range(len(classes))]
    max_auc = max(aucs)
    return ShortcutScore(
        mean_recall=float(balanced_accuracy_score(targets, probabilities.argmax(axis=1))),
        chance_level=1 / len(classes),
        most_separable_class=classes[aucs.index(max_auc)],
        auc=max_auc,
        is_shortcut=max_auc >= SHORTCUT_AUC_THRESHOLD,
    )
