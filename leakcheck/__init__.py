"""Tells you whether your model's test score can be believed."""

from leakcheck.core.errors import InputError
from leakcheck.core.version import VERSION
lazy from leakcheck.api.functions import audit, check, score, split
lazy from leakcheck.api.reports import Report, Scores, Splits
lazy from leakcheck.commands.split.splitter import Backtests

__version__ = VERSION
__all__ = ["Backtests", "InputError", "Report", "Scores", "Splits", "audit", "check", "score", "split"]
