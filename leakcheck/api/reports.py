"""The results that the functions of the Python API return."""

import os
from collections.abc import Callable
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any

import msgspec
lazy import pandas as pd

from leakcheck.api.arguments import StrPath, require_type
from leakcheck.commands.output_paths import REPORT, Destination, validate_destinations
from leakcheck.core.atomic_write import save_text
from leakcheck.core.errors import InputError, format_suggestion
from leakcheck.findings import SEVERITY_RANKS, Finding, InternalError, ScoreEstimate, Severity, Skipped
from leakcheck.output.formatting import make_paths_relative
from leakcheck.output.json import serialize_result
from leakcheck.output.text import render_text
from leakcheck.results.result import Result
from leakcheck.results.scorecard import ModelScore
lazy from leakcheck.commands.score import ScoringRun
lazy from leakcheck.commands.split.frames import find_split_positions, list_fold_positions, take_input_rows
lazy from leakcheck.commands.split.planning import SplitResult
lazy from leakcheck.output.html import render_html
lazy from leakcheck.output.scorecard import render_scores, serialize_scores
lazy from leakcheck.output.split_plan import render_plan, serialize_plan
lazy from leakcheck.stats.arrays import Ints
lazy from leakcheck.tables.flagged_rows import build_flagged_rows_frame


class Report:
    """The result of `audit` or `check`. It prints as text, and renders as HTML in a notebook."""

    def __init__(self, result: Result, list_rows: Callable[[], pd.DataFrame] | None = None) -> None:
        self._result = make_paths_relative(result)
        self._list_rows = list_rows
        self._input_paths = [Path(path) for path in (*result.checked_paths, *(file.path for file in result.inputs))]

    @property
    def findings(self) -> list[Finding]:
        """The findings, most severe first."""
        return list(self._result.findings)

    @property
    def skipped(self) -> list[Skipped]:
        """The input that each rule did not check, with the cause."""
        return list(self._result.skipped)

    @property
    def estimates(self) -> list[ScoreEstimate]:
        """Each model's scores on the unlabeled rows of deploy, estimated from its predictions."""
        return list(self._result.estimates)

    @property
    def faults(self) -> list[InternalError]:
        """The internal errors of rules that failed to run."""
        return list(self._result.internal_errors)

    @cached_property
    def rows(self) -> pd.DataFrame:
        """Every flagged row, and the row it is paired with, if any. `row` is a 1-based position, not an index label."""
        return self._list_rows() if self._list_rows else build_flagged_rows_frame((), None)

    def passes(self, fail_on: Severity = "error") -> bool:
        """Return whether the command would exit with status 0, given `--fail-on fail_on`."""
        if fail_on not in (levels := list(SEVERITY_RANKS)):
            raise InputError(f"`fail_on` cannot be {fail_on!r:.60}. {format_suggestion(str(fail_on), levels)}")
        return not (self._result.internal_errors or self._result.has_failures(fail_on))

    def __bool__(self) -> bool:
        """Return `passes()`, so that `assert leakcheck.audit(...)` fails on an error."""
        return self.passes()

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `--format json` prints."""
        return serialize_result(self._result)

    def to_html(self, path: StrPath | None = None, *, force: bool = False) -> str | None:
        """Write the report to `path` as a self-contained HTML page. With no `path`, return the page.

        Raises `InputError` if `path` is an input or, without `force`, a non-empty file other than a report.
        """
        if path is None:
            return render_html(self._result)
        require_type("path", path, str | os.PathLike, "a path")
        validate_destinations([Destination(Path(path), REPORT, force, "force=True")], self._input_paths)
        save_text(Path(path), render_html(self._result))
        return None

    def to_text(self, *, verbose: bool = False) -> str:
        """Return what the command prints. `verbose` adds the routine notes, every skip and the accepted findings."""
        return render_text(self._result, is_verbose=verbose, verbose_hint="to_text(verbose=True)")

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        # The iframe isolates the report's CSS from the notebook's.
        attributes = 'title="leakcheck report" sandbox="allow-scripts" style="width:100%;height:42rem"'
        return f'<iframe {attributes} srcdoc="{escape(render_html(self._result))}"></iframe>'


class Scores(Report):
    """The result of `score`: the losses, and the findings about predictions. It prints as `leakcheck score` does."""

    def __init__(self, run: ScoringRun) -> None:
        super().__init__(run.result, lambda: build_flagged_rows_frame(run.result.findings, run.dataset))
        self._scorecard = run.scorecard

    @property
    def scores(self) -> pd.DataFrame:
        """One row for each model, split and loss, with its 95% interval from `low` to `high`."""
        return pd.DataFrame(
            msgspec.to_builtins(list(self._scorecard.scores)), columns=list(ModelScore.__struct_fields__)
        )

    @property
    def series_scores(self) -> pd.DataFrame:
        """Like `scores`, for each series of a forecast. `series` holds the group values only with `show_values`."""
        records = msgspec.to_builtins(list(self._scorecard.series_scores))
        return pd.DataFrame(records, columns=["series", *ModelScore.__struct_fields__])

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `leakcheck score --format json` prints."""
        return serialize_scores(self._scorecard, self._result)

    def to_text(self, *, verbose: bool = False) -> str:
        """Return what `leakcheck score` prints, which omits nothing, whatever `verbose` is."""
        return render_scores(self._scorecard, self._result)

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


class Splits(dict[str, Any]):
    """The result of `split`: the rows of "train", and of "validation" and "test" if any. It prints as the plan."""

    def __init__(self, split: SplitResult) -> None:
        sizes = split.plan.split_sizes
        split.assignment.require_rows("train")
        self._plan = split.plan
        self.indices: dict[str, Ints] = {name: find_split_positions(split, name) for name in sizes}
        """By split name, and for any "unused" rows, the positions among the rows that were given."""
        self.cv: list[tuple[Ints, Ints]] = list_fold_positions(split)
        """The training and validation positions of each fold or backtest, among the rows that were given."""
        super().__init__({name: take_input_rows(split, self.indices[name]) for name in sizes if name != "unused"})

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `leakcheck split --format json` prints."""
        return serialize_plan(self._plan)

    def __repr__(self) -> str:
        return render_plan(self._plan)
