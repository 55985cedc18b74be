import numpy as np
import pandas as pd

from endec.data.exclusion import (
    ExclusionReason,
    build_exclusion_table,
    count_exclusions,
    exclude_samples,
    format_stored_reasons,
    parse_stored_reasons,
)
from endec.data.samples import build_sample_table


def make_samples(*reasons):
    return build_sample_table({"path": "a.png", "exclusion_reason": str(reason)} for reason in reasons)


def test_exclusion_reasons_have_distinct_descriptions():
    assert len({reason.description for reason in ExclusionReason}) == len(ExclusionReason)


def test_exclude_samples_keeps_first_reason():
    samples = make_samples(ExclusionReason.BLANK, "", "")
    samples = exclude_samples(samples, np.array([True, True, False]), ExclusionReason.DUPLICATE)
    assert samples.exclusion_reason.tolist() == [ExclusionReason.BLANK, ExclusionReason.DUPLICATE, ""]


def test_count_exclusions_orders_by_frequency():
    samples = make_samples("", ExclusionReason.BLANK, ExclusionReason.DUPLICATE, ExclusionReason.DUPLICATE)
    assert list(count_exclusions(samples).items()) == [(ExclusionReason.DUPLICATE, 2), (ExclusionReason.BLANK, 1)]


def test_build_exclusion_table_writes_released_reasons():
    samples = make_samples("", ExclusionReason.BLANK, ExclusionReason.UNREADABLE)
    samples["error_message"] = ["", "", "the file is empty"]
    table = build_exclusion_table(samples)
    assert table.columns.tolist() == ["path", "slice", "label", "reason"]
    assert table.reason.tolist() == ["blank, with nothing to classify", "unreadable: the file is empty"]


def test_parse_stored_reasons_inverts_format_stored_reasons():
    samples = make_samples("", *ExclusionReason)
    has_message = samples.exclusion_reason.isin([ExclusionReason.UNREADABLE, ExclusionReason.UNRECOGNIZED])
    samples.loc[has_message, "error_message"] = "a cause: with a colon"
    parsed = parse_stored_reasons(format_stored_reasons(samples))
    pd.testing.assert_frame_equal(parsed, samples[["exclusion_reason", "error_message"]])
