import numpy as np
import pandas as pd
import pytest
from helpers import CLASSES
from hypothesis import given
from hypothesis import strategies as st

from endec.data.balancing import undersample_classes
from endec.data.exclusion import ExclusionReason, select_included
from endec.data.split import split_by_file, split_by_group
from endec.errors import EndecError


def find_leaked_samples(samples, column="duplicate_id"):
    """Return whether the `column` of each test sample also occurs in the training split."""
    included = select_included(samples)
    return included[column][included.split == "test"].isin(included[column][included.split == "train"])


def make_sample_table(seed, group_count=60):
    """Make groups of one to six images, each with up to three augmented copies. A few groups contain two classes."""
    rng = np.random.default_rng(seed)
    rows = []
    for group in range(group_count):
        for image_index in range(rng.integers(1, 7)):
            has_other_class = image_index > 0 and rng.random() < 0.05
            label = CLASSES[(group + has_other_class) % 4]
            for copy_index in rng.permutation(rng.integers(1, 5)):
                rows.append((label, group, 10 * group + image_index, copy_index > 0))
    samples = pd.DataFrame(rows, columns=["label", "group", "duplicate_id", "is_augmented_copy"])
    return samples.assign(split="", exclusion_reason="")


@pytest.fixture(scope="module")
def large_table():
    return make_sample_table(0, 600)


@pytest.fixture(scope="module")
def paper_split():
    """The paper's protocol on a table with Crystal Clean's class sizes and seven files per image."""
    labels = np.repeat(CLASSES, [6307, 6391, 3066, 5908])
    duplicate_ids = np.arange(len(labels)) // 7
    samples = pd.DataFrame({"label": labels, "duplicate_id": duplicate_ids, "split": "", "exclusion_reason": ""})
    return split_by_file(undersample_classes(samples, samples.split == "", 0), val=0.0998, test=0.10176)


@given(seed=st.integers(0, 10_000), group_count=st.integers(16, 200))
def test_split_by_group_partitions_groups(seed, group_count):
    samples = make_sample_table(seed, group_count)
    included = select_included(split_by_group(samples, seed=seed))
    assert included.groupby("group").split.nunique().max() == 1
    assert set(included.duplicate_id) == set(samples.duplicate_id)
    assert (pd.crosstab(included.label, included.split) > 0).to_numpy().sum() == 12


@given(seed=st.integers(0, 10_000), group_count=st.integers(16, 200))
def test_split_by_group_holds_out_only_unique_originals(seed, group_count):
    included = select_included(split_by_group(make_sample_table(seed, group_count), seed=seed))
    held_out = included[included.split != "train"]
    assert held_out.duplicate_id.is_unique
    assert not held_out.is_augmented_copy.any()


def test_split_by_group_is_determined_by_seed(large_table):
    result = split_by_group(large_table, seed=1)
    assert result.equals(split_by_group(large_table, seed=1))
    assert not result.split.equals(split_by_group(large_table, seed=2).split)


def test_split_by_group_matches_fractions_in_each_class(large_table):
    unique_images = split_by_group(large_table, seed=1).drop_duplicates("duplicate_id")
    fractions = pd.crosstab(unique_images.label, unique_images.split, normalize="index")[["train", "val", "test"]]
    np.testing.assert_allclose(fractions, [[0.7, 0.1, 0.2]] * 4, atol=0.01)


@given(seed=st.integers(0, 10_000), fold_count=st.integers(2, 5))
def test_split_by_group_folds_test_each_image_once(seed, fold_count):
    samples = make_sample_table(seed)
    folds = [
        select_included(split_by_group(samples, seed=seed, fold=(fold_index, fold_count)))
        for fold_index in range(fold_count)
    ]
    assert all(fold.groupby("group").split.nunique().max() == 1 for fold in folds)
    assert sorted(pd.concat(folds).query("split == 'test'").duplicate_id) == sorted(set(samples.duplicate_id))


def test_split_by_group_excludes_leakage_into_predefined_test_split():
    samples = make_sample_table(0)
    samples["split"] = np.where(samples.index % 23 == 0, "test", "train")
    result = split_by_group(samples)
    assert select_included(result).query("split == 'test'").index.equals(samples.query("split == 'test'").index)
    assert (result.exclusion_reason == ExclusionReason.SPLIT_LEAKAGE).any()
    assert not find_leaked_samples(result, "group").any()


def test_split_by_group_excludes_label_conflicts():
    samples = make_sample_table(0)
    samples.loc[len(samples)] = {**samples.iloc[0], "label": "normal"}
    is_conflict = split_by_group(samples).exclusion_reason == ExclusionReason.LABEL_CONFLICT
    assert is_conflict.equals(samples.duplicate_id == samples.duplicate_id[0])


def test_split_by_file_reproduces_paper_counts(paper_split):
    included = select_included(paper_split)
    assert included.split.value_counts().to_dict() == {"train": 9792, "val": 1224, "test": 1248}
    assert set(included.label.value_counts()) == {3066}


def test_split_by_file_leaks_duplicates(paper_split):
    assert find_leaked_samples(paper_split).mean() > 0.9


def test_split_by_group_error_names_class_with_too_few_groups():
    samples = make_sample_table(0)
    samples["group"] = samples.group.mask(samples.label == "normal", 2)
    with pytest.raises(EndecError, match=r"Too few groups.*'normal' has 1 independent group,"):
        split_by_group(samples)


def test_split_by_group_error_suggests_keep_split_if_class_leaks_entirely():
    samples = make_sample_table(0)
    is_test = (samples.label == "glioma") & ~samples.duplicated(["group", "label"])
    samples["split"] = np.where(is_test, "test", "train")
    with pytest.raises(EndecError, match=r"predefined split leaks.*'glioma'.*keep_split=false"):
        split_by_group(samples)


@given(seed=st.integers(0, 10_000), fraction=st.floats(0, 0.7))
def test_split_by_group_assigns_pretraining_samples_to_training(seed, fraction):
    samples = make_sample_table(seed)
    in_pretraining_set = samples.group < 60 * fraction
    result = split_by_group(samples, seed=seed, in_pretraining_set=in_pretraining_set)
    assert set(result.split[in_pretraining_set]) <= {"train"}
    assert set(select_included(result).split) == {"train", "val", "test"}


@pytest.mark.parametrize(("seed", "old_fold_count"), list(enumerate([0, 0, 1, 1, 2, 3])))
def test_split_by_group_folds_test_each_image_once_after_regrouping(seed, old_fold_count):
    """The first `old_fold_count` folds are split with other groups, as by an earlier release."""
    samples = make_sample_table(seed)
    old_samples = samples.assign(group=samples.duplicate_id)
    already_tested = pd.Series(False, samples.index)
    for fold_index in range(4):
        is_old_fold = fold_index < old_fold_count
        options = {"seed": seed, "fold": (fold_index, 4)}
        result = split_by_group(old_samples if is_old_fold else samples, **options, already_tested=already_tested)
        if old_fold_count == 0:
            assert result.equals(split_by_group(samples, **options))
        if not is_old_fold:
            assert not find_leaked_samples(result, "group").any()
        is_tested = (result.split == "test") & (result.exclusion_reason == "")
        assert not samples.duplicate_id[is_tested].isin(samples.duplicate_id[already_tested]).any()
        already_tested |= is_tested
    assert sorted(samples.duplicate_id[already_tested]) == sorted(set(samples.duplicate_id))
