"""`data.balance=masks`: sampling weights for a mixture of datasets with and without masks."""

import numpy as np
import pandas as pd

from endec.data.balancing import compute_group_weights
from endec.data.samples import is_redundant_copy
from endec.labels import NORMAL

# Each training sample belongs to one pool, and each pool fills a fixed fraction of an epoch.
_TUMOR_WITH_MASK_POOL = 0
_TUMOR_WITHOUT_MASK_POOL = 1
_NORMAL_IMAGE_POOL = 2
_NORMAL_SLICE_POOL = 3
_POOL_FRACTIONS = np.array([0.58, 0.08, 0.17, 0.17])

_GLIOMA_WEIGHT = 1.6  # Relative to another tumor type, because gliomas vary most and are the hardest to segment.
_DRAWS_PER_TUMOR_IMAGE = 2  # The length of an epoch, per unique tumor image.
_MAX_VALIDATION_SLICE_COUNT = 12  # Per volume and class.


def compute_mask_sampling_weights(samples: pd.DataFrame) -> np.ndarray:
    """Return each sample's expected draw count per epoch: its group weight, rescaled by pool and by tumor type.

    The total weight of a tumor type with masks does not depend on its number of images. A tumor image without a mask
    is never drawn if a duplicate of it has one.
    """
    is_normal = samples.label == NORMAL
    has_mask = samples["mask"] != ""
    pools = np.select(
        [is_normal & samples["slice"].notna(), is_normal, has_mask],
        [_NORMAL_SLICE_POOL, _NORMAL_IMAGE_POOL, _TUMOR_WITH_MASK_POOL],
        default=_TUMOR_WITHOUT_MASK_POOL,
    )
    has_duplicate_with_mask = samples.duplicate_id.isin(samples.duplicate_id[has_mask])
    candidates = samples.assign(pool=pools)[(pools != _TUMOR_WITHOUT_MASK_POOL) | ~has_duplicate_with_mask]
    is_tumor_with_mask = candidates.pool == _TUMOR_WITH_MASK_POOL

    weights = compute_group_weights(candidates, ("group", "label", "pool"))
    weights /= weights.groupby(candidates.label.where(is_tumor_with_mask, "")).transform("sum")
    weights[is_tumor_with_mask & (candidates.label == "glioma")] *= _GLIOMA_WEIGHT
    weights *= _POOL_FRACTIONS[candidates.pool] / weights.groupby(candidates.pool).transform("sum")

    epoch_length = _DRAWS_PER_TUMOR_IMAGE * candidates.duplicate_id[~is_normal].nunique()
    return (epoch_length * weights / weights.sum()).reindex(samples.index, fill_value=0).to_numpy()


def subsample_volume_slices(samples: pd.DataFrame) -> np.ndarray:
    """Return a boolean array that keeps evenly spaced slices of each volume and class, and drops redundant copies."""
    volumes = samples.groupby(["path", "label"])
    stride = np.ceil(volumes.path.transform("size") / _MAX_VALIDATION_SLICE_COUNT)
    return ((volumes.cumcount() % stride == 0) & ~is_redundant_copy(samples)).to_numpy()
