"""The schema of comparison.json. An alias is the stored key of its field."""

from typing import Annotated

from pydantic import Field

from endec.evaluation.metrics_schema import MetricsModel


class ConfigurationSummary(MetricsModel):
    """The means over one configuration's runs. A value is None if a run lacks it, as a CSV file does."""

    name: Annotated[str, Field(alias="setting")]
    run_count: Annotated[int, Field(alias="runs")]
    accuracy: float
    accuracy_std: Annotated[float | None, Field(alias="accuracy_sd")]  # None for a single run
    macro_f1: float
    macro_f1_std: Annotated[float | None, Field(alias="macro_f1_sd")]
    val_accuracy: float | None
    parameter_count: Annotated[float | None, Field(alias="parameters")]
    training_seconds: Annotated[float | None, Field(alias="seconds")]
    sources: list[str]


class PairwiseDifference(MetricsModel):
    """The test of `score_a - score_b` in one metric. The test's values are None if there are too few groups."""

    name_a: Annotated[str, Field(alias="a")]
    name_b: Annotated[str, Field(alias="b")]
    metric: Annotated[str, Field(alias="measure")]
    score_a: float
    score_b: float
    difference: float
    lower_bound: Annotated[float | None, Field(alias="low")]
    upper_bound: Annotated[float | None, Field(alias="high")]
    p_value: Annotated[float | None, Field(alias="p")]
    corrected_p_value: Annotated[float | None, Field(alias="p_corrected")]
    is_significant: Annotated[bool, Field(alias="supported")]
    min_detectable_effect: Annotated[float | None, Field(alias="detectable")]


class ComparisonSummary(MetricsModel):
    """The contents of comparison.json."""

    conclusion: Annotated[str, Field(alias="verdict")]
    messages: Annotated[list[str], Field(alias="notes")]
    image_count: Annotated[int, Field(alias="images")]
    group_count: Annotated[int, Field(alias="groups")]
    configurations: Annotated[list[ConfigurationSummary], Field(alias="settings")]
    differences: list[PairwiseDifference]

    @property
    def differences_by_pair(self) -> dict[tuple[str, str], list[PairwiseDifference]]:
        """The differences, grouped by the names of the two configurations."""
        differences_by_pair: dict[tuple[str, str], list[PairwiseDifference]] = {}
        for difference in self.differences:
            differences_by_pair.setdefault((difference.name_a, difference.name_b), []).append(difference)
        return differences_by_pair
