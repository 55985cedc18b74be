"""Detection of a class whose label means something other than what its masks show."""

import pandas as pd

from endec.data.exclusion import ExclusionReason
from endec.errors import InvalidValueError
from endec.labels import NORMAL

_MIN_CONFLICT_COUNT = 2  # One input can be an isolated error.
_MAX_CONFLICT_FRACTION = 0.5
_EXPLANATION_BY_REASON = {
    ExclusionReason.NORMAL_WITH_MASK.value: (
        "their masks mark a tumor, and the labels `no`, `healthy` and `normal` mean that there is none. If the labels "
        "mean something else, such as a mutation, rename both classes, for example to `mutant` and `wildtype`"
    ),
    ExclusionReason.EMPTY_MASK.value: (
        "their masks are empty, and this label, like `yes`, means that there is a tumor. Check the masks, or rename "
        "the classes if the labels mean something else"
    ),
}


def check_mask_conflicts(samples: pd.DataFrame) -> None:
    """Raise `InvalidValueError` if masks contradict the label of most inputs of a class in one dataset."""
    # The normal slices of a tumor volume are not inputs of the class `normal`.
    tumor_paths = samples.path[samples.label != NORMAL]
    is_input_label = (samples.label != NORMAL) | ~samples.path.isin(tumor_paths)
    for (dataset_name, label), class_samples in samples[is_input_label].groupby(["dataset", "label"]):
        conflicts = class_samples[class_samples.exclusion_reason.isin(_EXPLANATION_BY_REASON)]
        conflict_count = conflicts.path.nunique()
        input_count = class_samples.path.nunique()
        if conflict_count >= _MIN_CONFLICT_COUNT and conflict_count > _MAX_CONFLICT_FRACTION * input_count:
            explanation = _EXPLANATION_BY_REASON[conflicts.exclusion_reason.iloc[0]]
            raise InvalidValueError(
                f"{conflict_count:,} of the {input_count:,} inputs of the class {label!r} in {dataset_name}, such as "
                f"{conflicts.path.iloc[0]}, would be excluded: {explanation}."
            )
