"""One self-contained HTML page on what a model found, how well it fits, and how far to trust it."""

from bayestensor.report.page import Study, write_report

__all__ = ["Study", "write_report"]
