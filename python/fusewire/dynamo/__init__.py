"""The back end behind `torch.compile(f, backend="fusewire")`. See docs/torch-compile.md."""

from fusewire.dynamo.compiler import backend
from fusewire.dynamo.reports import Report, report, reset_report

__all__ = ["Report", "backend", "report", "reset_report"]
