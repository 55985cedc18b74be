"""The result that `endec.audit.audit` returns."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from endec.evaluation.auditing.audit_schema import AuditSummary
from endec.evaluation.auditing.audit_text import build_audit_tables, format_audit_headline, format_audit_lines
from endec.evaluation.base_result import BaseResult, Table


@dataclass(repr=False)
class AuditResult(BaseResult):
    """A finished audit, which renders as HTML in Jupyter.

    Attributes:
        parsed_metrics: The contents of audit.json as a typed model.
        samples: One row for each image, with its `duplicate_id`, `group`, `patient` and `figshare_slice`.
        export_messages: The description of the export, if one was written.

    Example:
        >>> result = audit("scans/")
        >>> result.samples.groupby("label").group.nunique()
    """

    metrics_file_name = "audit.json"
    report_file_name = "audit.html"

    parsed_metrics: AuditSummary
    samples: pd.DataFrame
    export_messages: list[str] = field(default_factory=list)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The contents of audit.json."""
        return self.parsed_metrics.to_dict()

    def format_headline(self) -> str:
        """State the size of the dataset."""
        return format_audit_headline(self.parsed_metrics)

    def format_summary_lines(self) -> list[str]:
        """Describe the issues of the dataset, and the export."""
        return [*format_audit_lines(self.parsed_metrics), *self.export_messages]

    def format_tables(self) -> list[Table]:
        """Build the tables of the classes and the shortcut features."""
        return list(build_audit_tables(self.parsed_metrics).values())
