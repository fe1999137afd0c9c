"""The messages and charts of train/serve skew."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.skew.comparison import PairComparison, take_pair_values
from leakcheck.analysis.shift.skew.differences import Difference
from leakcheck.checks.data._finding_limits import MAX_CATEGORY_CHARACTERS, MAX_CHART_BARS
from leakcheck.core.grids import SECONDS_PER_DAY
from leakcheck.core.text import format_number
from leakcheck.findings import BarChartData, ChartData, ScatterChartData
from leakcheck.stats.arrays import MAX_MAGNITUDE, Floats, argsort_descending, subsample_evenly
from leakcheck.tables.column_values import CategoryColumn, ColumnValues, NumberColumn, TimestampColumn
from leakcheck.tables.redaction import Redactor
from leakcheck.tables.rows import Rows

MAX_CHART_POINTS = 200


class SkewFormatter(Struct, frozen=True):
    """Describes `differences`, without the values that `redactor` hides."""

    comparison: PairComparison
    differences: Mapping[str, Difference]
    # The rows of the sampled pairs.
    rows: Rows
    # The audit's sample, which tells whether a category is rare.
    sample_rows: Rows
    redactor: Redactor

    def describe_difference(self, name: str) -> str:
        """Return the predicate that completes "<name> ..."."""
        difference, (development, deploy) = self.differences[name], self._get_differing_values(name)
        can_show = self.redactor.can_show_columns(name)
        offset = f"{'plus' if difference.offset > 0 else 'minus'} {_format_distance(abs(difference.offset), deploy)}"
        match difference.kind:
            case "missing":
                return "is missing in deploy but not in development"
            case "filled":
                return "is missing in development but has a value in deploy"
            case "constant":
                value = self._format_value(name, deploy, _find_frequent_rows(deploy)[0][0])
                return f"is replaced by {value} in deploy"
            case "rounded":
                return f"is rounded to multiples of {format_number(difference.factor)} in deploy"
            case "recoded":
                return f"is recoded in deploy, as from {next(iter(self._count_transitions(name)))}"
            case "offset" | "factor" | "linear" if can_show:
                steps = [f"times {difference.factor:.5g}"] * (difference.kind != "offset")
                return f"in deploy is its development value {' '.join(steps + [offset] * bool(difference.offset))}"
            case "noise" if can_show and (changes := np.diff(_stack_finite_pairs(development, deploy))).size:
                direction = "higher" if (changes > 0).all() else "lower" if (changes < 0).all() else "different"
                median = float(np.median(np.abs(changes)))
                return f"is {direction} in deploy, by a median of {_format_distance(median, deploy)}"
        return "has another value in deploy"

    def format_example(self, name: str) -> str:
        """Return the values of the first sampled pair as a clause, or "" unless whole rows may be displayed."""
        if not self.redactor.can_show_rows():
            return ""
        development, deploy = (self._format_value(name, column, 0) for column in self._get_differing_values(name))
        return f": {deploy} against {development}"

    def build_evidence(self, name: str) -> dict[str, object]:
        """Return the kind of the difference, and the coefficients of a linear one."""
        difference = self.differences[name]
        if difference.kind in ("offset", "factor", "linear") and self.redactor.can_show_columns(name):
            return {"kind": difference.kind, "factor": difference.factor, "offset": difference.offset}
        return {"kind": difference.kind}

    def format_offset(self, name: str) -> str:
        """Return the offset of a linear difference, with its unit if the column holds timestamps."""
        offset = self.differences[name].offset
        return f"{'-' * int(offset < 0)}{_format_distance(abs(offset), self._get_differing_values(name)[1])}"

    def build_chart(self, name: str) -> ChartData:
        """Plot deployment against development for numbers, and otherwise the most frequent changes."""
        development, deploy = self._get_differing_values(name)
        has_codes = isinstance(deploy, CategoryColumn) or self.differences[name].kind == "recoded"
        points = subsample_evenly(_stack_finite_pairs(development, deploy), MAX_CHART_POINTS)
        if len(points) and not has_codes and self.redactor.can_show_columns(name):
            is_time, title = isinstance(deploy, TimestampColumn), f"{name} in deploy against development"
            series = {"differing rows": tuple(map(tuple, points.tolist()))}
            return ScatterChartData(title, "development", "deploy", series, is_time, is_time, has_diagonal=True)
        differing = self.comparison.differing_pairs[name]
        fraction, sampled_count = differing.count / self.comparison.pairs.count, differing.positions.shape[1]
        counts = self._count_transitions(name) if has_codes else Counter()
        counts["other changes" if counts else "different"] = sampled_count - counts.total()
        bars = {"equal": 1 - fraction} | {label: fraction * count / sampled_count for label, count in (+counts).items()}
        return BarChartData(f"{name} from development to deploy", tuple(bars), {"rows": tuple(bars.values())}, True)

    def _get_differing_values(self, name: str) -> tuple[ColumnValues, ColumnValues]:
        return take_pair_values(self.rows, name, self.comparison.differing_pairs[name].positions)

    def _count_transitions(self, name: str) -> Counter[str]:
        """Count the most frequent changes among the sampled pairs, with labels such as "'a' to 'b'"."""
        columns, counts = self._get_differing_values(name), Counter[str]()
        for index, count in _find_frequent_rows(*columns):
            counts[" to ".join(self._format_value(name, column, index) for column in columns)] += count
        return counts

    def _format_value(self, name: str, column: ColumnValues, index: int) -> str:
        if column.is_missing()[index]:
            return "missing"
        text = column.format_value(index)[:MAX_CATEGORY_CHARACTERS]
        row_count = np.count_nonzero(self.sample_rows.hash_column(name) == column.compute_hashes()[index])
        return self.redactor.format_category(
            name, repr(text) if isinstance(column, CategoryColumn) else text, row_count
        )


def _find_frequent_rows(*columns: ColumnValues) -> list[tuple[int, int]]:
    """Return a row index and the row count for each of the most frequent combinations of values."""
    hashes = np.column_stack([column.compute_hashes() for column in columns])
    _, indices, counts = np.unique(hashes, axis=0, return_index=True, return_counts=True)
    return [(int(indices[top]), int(counts[top])) for top in argsort_descending(counts)[:MAX_CHART_BARS]]


def _stack_finite_pairs(development: ColumnValues, deploy: ColumnValues) -> Floats:
    """Return the pairs of finite numbers, with shape (pairs, 2). A column of another type has none."""
    if not (isinstance(development, NumberColumn) and isinstance(deploy, NumberColumn)):
        return np.empty((0, 2))
    points = np.column_stack([development.values, deploy.values])
    finite_points: Floats = points[(np.abs(points) < MAX_MAGNITUDE).all(axis=1)]
    return finite_points


def _format_distance(distance: float, column: ColumnValues) -> str:
    if not isinstance(column, TimestampColumn):
        return format_number(distance)
    unit, seconds = ("days", SECONDS_PER_DAY) if distance >= SECONDS_PER_DAY else ("seconds", 1)
    return f"{format_number(distance / seconds)} {unit.removesuffix('s') if distance == seconds else unit}"
