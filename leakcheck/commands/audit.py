"""The `audit` command: runs every rule on the data, the pipeline and the code."""

from msgspec import Struct
from msgspec.structs import replace
lazy import pandas as pd

from leakcheck.commands.overview.builder import build_overview
from leakcheck.commands.python_inputs import add_input_coverage
from leakcheck.core.facts import Facts
from leakcheck.core.file_discovery import to_absolute_path
from leakcheck.core.inputs import DependencyTracker
from leakcheck.core.options import RunOptions
from leakcheck.core.progress import Progress
from leakcheck.engine.runner import apply_acceptances, run_checks, select_rules
from leakcheck.results.inflation import align_split_scores
from leakcheck.results.result import InputDigest, Result
from leakcheck.spec.model import Spec
from leakcheck.tables.dataset import Dataset
lazy from leakcheck.tables.flagged_rows import build_flagged_rows_frame


class AuditRun(Struct, frozen=True):
    """An audit's result, and the dataset that its flagged rows refer to."""

    result: Result
    dataset: Dataset | None

    def list_flagged_rows(self) -> pd.DataFrame:
        """Return a frame of the rows that the findings flag."""
        return build_flagged_rows_frame(self.result.findings, self.dataset)


def run_audit(facts: Facts) -> AuditRun:
    """Run the selected rules and build the overview. Raises `InputError` if the spec declares no input."""
    spec, dependencies = facts.get(Spec), facts.get(DependencyTracker)
    select_rules(spec, facts.get(RunOptions))  # Reject an unknown rule name before any data is read.
    if spec.origin.file:
        dependencies.track_dependency(spec.origin.file)
    dataset = facts.get_optional(Dataset)
    if not (dataset or spec.code or spec.pipeline):
        raise spec.origin.build_error((), "there is nothing to audit. Declare `data`, `code` or `pipeline`.")
    result = run_checks(facts, ["flow", "data"])
    result = add_input_coverage(facts, result) if dataset and not result.internal_errors else result
    facts.get(Progress).set_status("summarizing the data")
    # A fact that raised in a check would raise again in the overview, and the findings would be lost.
    has_overview = dataset and not result.internal_errors
    overview = build_overview(facts, result.findings, result.accepted) if has_overview else None
    digests = tuple(
        InputDigest(str(to_absolute_path(path)), sha256) for path, sha256 in dependencies.get_file_digests().items()
    )
    result = align_split_scores(replace(result, overview=overview, inputs=digests))
    # Acceptances apply last, so that they change no figure.
    return AuditRun(apply_acceptances(result, spec), dataset)
