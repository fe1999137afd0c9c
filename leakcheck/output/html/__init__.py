"""Renders a result as one offline HTML page. This package computes the layout, and reports/ has the markup."""

from leakcheck.output.html.page import render_html

__all__ = ["render_html"]
