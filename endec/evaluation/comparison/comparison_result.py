"""The result that `endec.compare.compare` returns."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from endec.evaluation.base_result import BaseResult
from endec.evaluation.comparison.comparison_schema import ComparisonSummary


@dataclass(repr=False)
class ComparisonResult(BaseResult):
    """A finished comparison, which renders as HTML in Jupyter. `ComparisonResult(directory)` reopens one.

    Example:
        >>> result = compare("runs/optimizers")
        >>> result.differences.query("supported")
    """

    metrics_file_name = "comparison.json"
    report_file_name = "comparison.html"

    @cached_property
    def parsed_metrics(self) -> ComparisonSummary:
        """The contents of comparison.json as a typed model."""
        return ComparisonSummary.model_validate(self.metrics)

    @property
    def verdict(self) -> str:
        """The conclusion: the statistically significant differences, and the minimum detectable effect."""
        return self.parsed_metrics.conclusion

    @property
    def settings(self) -> pd.DataFrame:
        """The mean metrics of each configuration, indexed by its name."""
        return pd.DataFrame(self.metrics["settings"]).set_index("setting")

    @property
    def differences(self) -> pd.DataFrame:
        """One row for each pair and metric. Scores are fractions, and `difference` is `score_a - score_b`."""
        return pd.DataFrame(self.metrics["differences"])

    def format_headline(self) -> str:
        """Return the conclusion."""
        return self.parsed_metrics.conclusion

    def format_summary_lines(self) -> list[str]:
        """Return the description of the method and the warnings."""
        return list(self.parsed_metrics.messages)
