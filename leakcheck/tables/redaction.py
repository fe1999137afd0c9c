"""Decides which data values an output may display. No other analysis or check reads `show_values`."""

from collections.abc import Iterable
from copy import replace
from typing import SupportsInt

from msgspec import Struct

from leakcheck.core.facts import fact
from leakcheck.core.options import RunOptions
from leakcheck.spec.model import Spec
from leakcheck.tables.column_values import CategoryColumn
from leakcheck.tables.columns import Column, Columns
from leakcheck.tables.grouping import Grouping
from leakcheck.tables.identifier_detection import are_identifier_numbers, are_identifier_strings, has_identifier_name
from leakcheck.tables.rows import Rows
from leakcheck.tables.sample import Sample
from leakcheck.tables.target import Target

# A category that fewer rows share could identify someone.
MIN_ROWS_TO_DISPLAY = 10
RARE_VALUE = "a rare value"
PRIVATE_VALUE = "a private value"


class Redactor(Struct, frozen=True):
    """Unless `show_values` is set, hides whole rows, rare categories, and all of `private_columns`."""

    show_values: bool
    private_columns: frozenset[str] = frozenset()

    def can_show_rows(self) -> bool:
        """Return whether whole rows may be displayed."""
        return self.show_values

    def can_show_columns(self, *names: str) -> bool:
        """Return whether values of these columns may be displayed, including bounds and quantiles."""
        return self.show_values or self.private_columns.isdisjoint(names)

    def can_show_category(self, name: str, row_count: SupportsInt) -> bool:
        """Return whether a value that `row_count` rows of the column `name` share may be displayed."""
        return self.can_show_columns(name) and int(row_count) >= self.min_category_rows

    @property
    def min_category_rows(self) -> int:
        return 0 if self.show_values else MIN_ROWS_TO_DISPLAY

    def format_category(self, name: str, text: str, row_count: SupportsInt) -> str:
        """Return `text`, a value that `row_count` rows of the column `name` share, or a placeholder."""
        if self.can_show_category(name, row_count):
            return text
        return RARE_VALUE if int(row_count) < self.min_category_rows else PRIVATE_VALUE

    def format_target_value(self, target: Target, value: float, row_count: SupportsInt) -> str:
        """Like `format_category`, for a `value` from `Target.read_values`."""
        return self.format_category(target.name, target.format_value(value), row_count)

    def with_private_columns(self, names: Iterable[str]) -> Redactor:
        """Return a copy that also hides `names`, for an analysis that has evidence of its own."""
        return replace(self, private_columns=self.private_columns.union(names))


@fact
def build_redactor(columns: Columns, sample: Sample, spec: Spec, grouping: Grouping, options: RunOptions) -> Redactor:
    """Return a redactor that hides the declared ids and groups, free text, and the detected identifiers."""
    private_columns = {column.name for column in columns if _is_private(column, sample.rows)}
    return Redactor(options.show_values, frozenset(private_columns.union(spec.id, grouping.columns)))


def _is_private(column: Column, rows: Rows) -> bool:
    if column.kind in ("id", "text", "vector", "digest"):
        return True
    if column.kind == "date" or column.role not in ("feature", "target"):
        return False
    values = rows.columns[column.name]
    if isinstance(values, CategoryColumn):
        return are_identifier_strings(column.name, values.dictionary)
    # A numeric target is a measurement, unless its name says otherwise.
    if column.role == "target" and not has_identifier_name(column.name):
        return False
    return are_identifier_numbers(column.name, rows.get_numbers(column.name))
