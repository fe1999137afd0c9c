"""Source code that the analysis could not parse or could not interpret to the end."""

from msgspec import Struct

from leakcheck.findings import Location, Severity


class AnalysisGap(Struct, frozen=True):
    """A file, cell or statement that was not analyzed.

    `cause` is a lowercase clause, and `fix` a lowercase imperative. `severity` is that of the `unparsed-code`
    finding. It is None for valid code that the analysis does not support, which is reported only as skipped.
    """

    location: Location
    cause: str
    fix: str
    severity: Severity | None

    @property
    def path(self) -> str:
        return self.location.path or ""

    def format_reason(self) -> str:
        """Return the location, the cause and the fix as one line."""
        cell = f", cell {self.location.cell}" if self.location.cell else ""
        line = f", line {self.location.line}" if self.location.line else ""
        return f"{self.path}{cell}{line}: {self.cause}; {self.fix}"


class SourceReadError(Exception):
    """A file that cannot be analyzed. The arguments are those of `AnalysisGap`."""

    def __init__(self, cause: str, fix: str, severity: Severity | None = "error") -> None:
        super().__init__(cause)
        self.cause, self.fix, self.severity = cause, fix, severity
