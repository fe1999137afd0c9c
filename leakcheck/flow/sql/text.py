"""The text of a query, with the source line of each of its characters."""

import re
from bisect import bisect_right
from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from leakcheck.findings import Location

# The prefix of an identifier that replaces text which is not known statically. Equal suffixes mean equal values.
UNKNOWN_IDENTIFIER = "__unknown__"
# Returns the source location of the line of a query that has the given 0-based index.
type LineLocator = Callable[[int], Location]


class SqlError(Exception):
    """SQL that cannot be analyzed. `cause` and `fix` are those of `AnalysisGap`."""

    def __init__(self, cause: str, fix: str, location: Location | None = None) -> None:
        super().__init__(cause)
        self.cause, self.fix, self.location = cause, fix, location


class SqlText(Struct, frozen=True, eq=False):
    """SQL that is ready to parse. `locate_segment(i)` is the source line of the text from `segment_starts[i]` on."""

    text: str
    segment_starts: Sequence[int]
    locate_segment: Callable[[int], Location]
    # The names that dbt's `ref` was called with.
    model_names: frozenset[str] = frozenset()
    # The conditions on unknown values under which a template has further SQL.
    skipped_branches: tuple[Location, ...] = ()

    def locate_range(self, start: int, end: int) -> Location:
        """Return the source location of `text[start:end]`, or its whole line if a template changed that text."""
        index = max(bisect_right(self.segment_starts, start) - 1, 0)
        location = self.locate_segment(index)
        source, excerpt = location.source or "", self.text[start:end].partition("\n")[0].rstrip()
        offset = start - self.segment_starts[index]
        column = offset if source.startswith(excerpt, offset) else source.find(excerpt)
        if column < 0 or not excerpt:
            return replace(location, column=len(source) - len(source.lstrip()) + 1)
        return replace(location, column=column + 1, end_column=column + 1 + len(excerpt))


def create_sql_text(text: str, locate_line: LineLocator) -> SqlText:
    """Return `text` with one segment per line."""
    return SqlText(text, [0, *(match.end() for match in re.finditer("\n", text))], locate_line)
