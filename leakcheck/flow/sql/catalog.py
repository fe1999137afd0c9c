"""The queries of one program, linked by the tables that they write and read."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from sqlglot import exp

from leakcheck.core.file_discovery import SQL_SUFFIX, iter_directories_to_root, walk_files
from leakcheck.findings import Location, Severity
from leakcheck.flow.documents import SourceReader
from leakcheck.flow.feature_tables import FeatureTable
from leakcheck.flow.gaps import AnalysisGap
from leakcheck.flow.point_in_time.sources import get_table_name
from leakcheck.flow.sql.outputs import QueryOutput, evaluate_output
from leakcheck.flow.sql.parsing import Statement, check_size, parse_statements
from leakcheck.flow.sql.text import UNKNOWN_IDENTIFIER, LineLocator, SqlError, create_sql_text
from leakcheck.spec.model import Spec
lazy from leakcheck.flow.sql.templates import render_template

DBT_PROJECT_FILE_NAME = "dbt_project.yml"
_TEMPLATE_SYNTAX = re.compile(r"\{[{%#]")
# A field of Python's `str.format`.
_FORMAT_FIELD = re.compile(r"(?<![$\w])\{([a-zA-Z_]\w*)?\}")


class QueryCatalog:
    """Parses and evaluates queries. `gaps` lists those that could not be analyzed."""

    def __init__(self, spec: Spec, root: Path, reader: SourceReader) -> None:
        self.gaps: list[AnalysisGap] = []
        self._spec, self._root, self._reader = spec, root, reader
        self._definitions: dict[str, list[Statement]] = {}
        self._statements_by_path: dict[Path, list[Statement]] = {}
        self._hidden_tables: set[str] = set()
        self._list_models = cache(self._list_model_paths)

    def add_file(self, path: Path) -> list[Statement]:
        """Return the statements of the SQL file `path`. As in dbt, its last SELECT defines the table of its name."""
        if path not in self._statements_by_path:
            self._statements_by_path[path] = []
            for cell in self._reader.read_cells(path) or ():
                try:
                    statements = self.add_text("\n".join(cell.lines), lambda index: cell.locate_span(index + 1))  # noqa: B023
                except SqlError as error:
                    self.gaps.append(describe_error(error, Location(cell.path), "error"))
                    continue
                self._statements_by_path[path] = statements
                cause = "the SQL under a condition on an unknown value was not analyzed"
                fix = "give `var` a default, or list the compiled SQL under `code`"
                locations = [location for first in statements[:1] for location in first.sql.skipped_branches]
                self.gaps += [AnalysisGap(location, cause, fix, None) for location in locations]
                if statements and statements[-1].table is None:
                    self.define_table(path.stem, statements[-1])
        return self._statements_by_path[path]

    def add_text(self, text: str, locate_line: LineLocator) -> list[Statement]:
        """Return the statements of `text`, and define the tables that they write. Raises `SqlError`."""
        try:
            check_size(text)
            if _TEMPLATE_SYNTAX.search(text):
                sql = render_template(text, locate_line)
            else:
                sql = create_sql_text(_FORMAT_FIELD.sub(rf"{UNKNOWN_IDENTIFIER}\1", text), locate_line)
            statements = parse_statements(sql)
        except RecursionError:
            raise SqlError("the SQL is nested too deeply to be parsed", "split it into several statements") from None
        for statement in statements:
            if statement.table:
                self.define_table(statement.table, statement)
        return statements

    def define_table(self, name: str, statement: Statement) -> None:
        """Record that `statement` writes the table `name`."""
        if statement not in (definitions := self._definitions.setdefault(name.lower(), [])):
            definitions.append(statement)

    def hide_table(self, name: str) -> None:
        """Treat the table `name` as unknown, even if a source or a statement has that name."""
        self._hidden_tables.add(name.lower())

    def evaluate_statement(self, statement: Statement) -> QueryOutput:
        """Return the output of `statement`. Raises `SqlError`."""
        return evaluate_output(statement, self._spec, self._find_definitions, self._hidden_tables)

    def find_feature_tables(self, statements: Iterable[Statement]) -> list[FeatureTable]:
        """Return the last tables among `statements` that have the spec's `time`. A later query may bound the others."""
        statements = list(statements)
        inputs = {statement: self._list_inputs(statement) for statement in statements}
        consumed = {other for others in inputs.values() for other in others}
        pending = [statement for statement in statements if statement not in consumed] or statements[-1:]
        outputs: list[QueryOutput] = []
        for statement in pending:
            try:
                output = self.evaluate_statement(statement)
            except SqlError as error:
                # The remaining statements may read the same tables, and each would take as long to refuse.
                remaining = {other.sql: other for other in reversed(pending[pending.index(statement) :])}.values()
                self.gaps += [describe_error(error, other.locate_node(other.query), "error") for other in remaining]
                break
            if (output.time and output.has_row_labels) or not self._spec.time:
                outputs.append(output)
            else:
                pending += [other for other in inputs[statement] if other in inputs and other not in pending]
        if len(pending) > 1:  # Among several tables, a `*` is no sign of the time column.
            outputs = [output for output in outputs if output.is_time_certain]
        intermediate = {other for output in outputs for other in output.statements[1:]}
        return [self._create_table(output) for output in outputs if output.statements[0] not in intermediate]

    def _create_table(self, output: QueryOutput) -> FeatureTable:
        paths = {statement.sql.locate_range(0, 0).path or "" for statement in output.statements}
        return FeatureTable(output.location, paths, list(output.classify_reads(self._spec)), output.has_unknown_joins)

    def _list_inputs(self, statement: Statement) -> list[Statement]:
        """Return the statements whose tables `statement` reads directly."""
        common_tables = {cte.alias.lower() for cte in statement.query.find_all(exp.CTE)} - {
            name.lower() for name in statement.sql.model_names
        }
        names = [get_table_name(table.name) for table in statement.query.find_all(exp.Table)]
        names = [name for name in dict.fromkeys(names) if name not in common_tables]
        return [other for name in names for other in self._find_definitions(name, statement) if other is not statement]

    def _find_definitions(self, name: str, reader: Statement) -> list[Statement]:
        """Return the statements whose rows are in the table `name` when `reader` runs."""
        if name not in self._definitions and name in map(str.lower, reader.sql.model_names):
            directory = Path(reader.sql.locate_range(0, 0).path or "").absolute().parent
            if path := self._list_models(self._find_dbt_root(directory)).get(name):
                self.add_file(path)
        definitions = [
            other
            for other in self._definitions.get(name, ())
            if other.sequence_number < reader.sequence_number or (other.sql is not reader.sql and reader.table != name)
        ]
        last_index = max((index for index, other in enumerate(definitions) if not other.is_append), default=0)
        return definitions[last_index:]

    def _find_dbt_root(self, directory: Path) -> Path:
        ancestors = iter_directories_to_root(directory)
        return next((ancestor for ancestor in ancestors if (ancestor / DBT_PROJECT_FILE_NAME).is_file()), self._root)

    def _list_model_paths(self, root: Path) -> dict[str, Path]:
        """Return the SQL files under `root` by name. Those in dbt's `models` directory take precedence."""
        paths = walk_files(root, (SQL_SUFFIX,), self._reader.track_dependency)
        paths_by_precedence = sorted(paths, key=lambda path: path.is_relative_to(root / "models"))
        return {path.stem.lower(): path for path in paths_by_precedence}


def describe_error(error: SqlError, location: Location, severity: Severity | None) -> AnalysisGap:
    """Return the gap of `error`, at `location` if it has none of its own."""
    return AnalysisGap(error.location or location, error.cause, error.fix, severity)
