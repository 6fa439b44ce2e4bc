"""The checking page: a local server that shows a sample plot by plot, and writes the corrections to its file."""

from tilecar.pages.check.page import CheckingPage, check

__all__ = ["CheckingPage", "check"]
