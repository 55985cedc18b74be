import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from endec.data.balancing import compute_sampling_weights
from endec.data.sampler import BatchSampler


@st.composite
def generate_samples(draw):
    """Generate unique images in up to ten groups and three classes, each with one to four files."""
    images = draw(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 4)), min_size=1))
    rows = [
        (f"class {group % 3}", group, duplicate_id)
        for duplicate_id, (group, file_count) in enumerate(images)
        for _ in range(file_count)
    ]
    return pd.DataFrame(rows, columns=["label", "group", "duplicate_id"])


def collect_indices(sampler):
    return np.concatenate([indices for indices, _ in sampler])


def collect_shards(world_size, **options):
    return [collect_indices(BatchSampler(np.arange(11), 4, rank, world_size, **options)) for rank in range(world_size)]


def get_max_class_size(samples):
    return samples.groupby("label").duplicate_id.nunique().max()


@pytest.mark.parametrize("world_size", [1, 2, 3])
def test_batch_sampler_yields_each_index_once_for_evaluation(world_size):
    assert sorted(np.concatenate(collect_shards(world_size))) == list(range(11))


@pytest.mark.parametrize("world_size", [1, 2, 3])
def test_batch_sampler_covers_indices_with_equal_shards_for_training(world_size):
    shards = collect_shards(world_size, next_epoch=lambda: 3)
    assert set(np.concatenate(shards)) == set(range(11))
    assert len({len(shard) for shard in shards}) == 1


@given(samples=generate_samples(), epoch=st.integers(0, 99))
def test_batch_sampler_draw_counts_follow_weights(samples, epoch):
    weights = compute_sampling_weights(samples)
    indices = collect_indices(BatchSampler(np.arange(len(samples)), 5, next_epoch=lambda: epoch, weights=weights))
    assert len(indices) == get_max_class_size(samples) * samples.label.nunique()
    assert abs(np.bincount(indices, minlength=len(samples)) - weights).max() < 1 + 1e-9


@given(samples=generate_samples())
def test_compute_sampling_weights_equalizes_classes(samples):
    weights = pd.Series(compute_sampling_weights(samples))
    assert np.allclose(weights.groupby(samples.label).sum(), get_max_class_size(samples))


@given(samples=generate_samples())
def test_compute_sampling_weights_scales_with_square_root_of_group_size(samples):
    samples = samples.assign(weight=compute_sampling_weights(samples))
    for _, class_samples in samples.groupby("label"):
        groups = class_samples.groupby("group")
        ratios = groups.weight.sum() / groups.duplicate_id.nunique() ** 0.5
        assert np.allclose(ratios, ratios.iloc[0])
