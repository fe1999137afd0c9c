"""The result of one run, from which every output is rendered."""

from msgspec import Struct

from leakcheck.findings import (
    SEVERITY_RANKS,
    SKIPPED_SOURCE_RULE,
    Examined,
    Finding,
    InternalError,
    ScoreEstimate,
    Severity,
    Skipped,
)
from leakcheck.results.coverage import RuleStatus, compute_statuses
from leakcheck.results.overview import Overview


class InputDigest(Struct, frozen=True):
    """A file that the run read, and the SHA-256 of its content."""

    path: str
    sha256: str


class FixedFinding(Struct, frozen=True):
    """A baseline entry that is no longer found. `path` is relative to the repository root."""

    rule: str
    path: str | None
    message: str


class Result(Struct, frozen=True):
    """The reports of every check, with the most severe findings first.

    Paths are absolute until `output.formatting.make_paths_relative` converts them for display.
    """

    findings: tuple[Finding, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    examined: tuple[Examined, ...] = ()
    internal_errors: tuple[InternalError, ...] = ()
    # Findings that the spec's `accept` or an ignore comment lists. They never fail a run.
    accepted: tuple[Finding, ...] = ()
    estimates: tuple[ScoreEstimate, ...] = ()
    overview: Overview | None = None
    inputs: tuple[InputDigest, ...] = ()
    seed: int = 0
    # The files that `check` was given. An audit covers its whole spec.
    checked_paths: tuple[str, ...] = ()
    # With a baseline, `findings` are the new ones. The others are `baselined`, and never fail a run.
    baseline_path: str | None = None
    baselined: tuple[Finding, ...] = ()
    fixed: tuple[FixedFinding, ...] = ()

    @property
    def all_findings(self) -> tuple[Finding, ...]:
        """The new, baselined and accepted findings."""
        return (*self.findings, *self.baselined, *self.accepted)

    @property
    def statuses(self) -> dict[str, RuleStatus]:
        """The status of each rule that was selected and that this command runs."""
        statuses = compute_statuses((*self.all_findings, *self.examined, *self.skipped, *self.internal_errors))
        return {rule: status for rule, status in statuses.items() if rule != SKIPPED_SOURCE_RULE}

    def list_rules(self, *statuses: RuleStatus) -> list[str]:
        """Return the sorted names of the rules that have one of `statuses`."""
        return [rule for rule, status in self.statuses.items() if status in statuses]

    def has_failures(self, threshold: Severity = "error") -> bool:
        """Return whether any finding is at least as severe as `threshold`."""
        return any(SEVERITY_RANKS[finding.severity] >= SEVERITY_RANKS[threshold] for finding in self.findings)
