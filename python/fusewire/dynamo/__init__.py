"""The back end behind `torch.compile(f, backend="fusewire")`. docs/python.md is its manual."""

from fusewire.dynamo.compiler import backend
from fusewire.dynamo.reports import Report, report, reset_report

__all__ = ["Report", "backend", "report", "reset_report"]
