"""Gives each numeric level one value in all splits, so that a change of precision is not reported as a shift."""

from collections.abc import Mapping
from copy import replace

from msgspec import Struct

from leakcheck.analysis.shift.levels import find_level_aliases, replace_aliases
from leakcheck.core.facts import fact
from leakcheck.tables.column_values import NumberColumn
from leakcheck.tables.columns import Columns
from leakcheck.tables.rows import Rows
from leakcheck.tables.sample import Sample


class LevelAlignment(Struct, frozen=True):
    """An `{alias: level}` mapping for each column that stores a level at several precisions."""

    aliases: Mapping[str, dict[float, float]]

    def align_rows(self, rows: Rows) -> Rows:
        """Return `rows` with each alias replaced by its level."""
        aligned = {
            name: NumberColumn(replace_aliases(rows.get_numbers(name), aliases))
            for name, aliases in self.aliases.items()
            if name in rows.columns
        }
        return replace(rows, columns={**rows.columns, **aligned})


@fact
def find_level_alignment(sample: Sample, columns: Columns) -> LevelAlignment:
    """Find the level aliases of the numeric features and target."""
    names = [column.name for column in columns if column.kind == "number" and column.role in ("feature", "target")]
    aliases = {name: find_level_aliases(sample.rows.get_numbers(name), sample.rows.segment_ids) for name in names}
    return LevelAlignment({name: mapping for name, mapping in aliases.items() if mapping})
