"""The report: one page about a result, which needs no network and can go to a client as it is."""

from tilecar.pages.report.page import report

__all__ = ["report"]
