"""The SQL that one program holds or runs. This module imports the SQL parser only once there is a query."""

from collections.abc import Iterable, Set
from pathlib import Path

from leakcheck.core.inputs import format_path
from leakcheck.flow.documents import SourceReader
from leakcheck.flow.feature_tables import FeatureTable
from leakcheck.flow.gaps import AnalysisGap
from leakcheck.spec.model import Spec
lazy from leakcheck.flow.point_in_time.terms import TableScan
lazy from leakcheck.flow.sql.catalog import QueryCatalog
lazy from leakcheck.flow.sql.parsing import Statement


class QuerySession:
    """The listed SQL files of a program, and the queries that its scripts run."""

    def __init__(self, spec: Spec, root: Path, reader: SourceReader, listed_paths: Set[Path]) -> None:
        self.root, self.reader, self.listed_paths = root, reader, listed_paths
        # The statements of listed SQL files, and those that listed scripts run.
        self.file_statements: list[Statement] = []
        self.script_statements: list[Statement] = []
        # The tables that scripts build from sources in pandas or Polars, and write to files.
        self.written_tables: list[FeatureTable] = []
        # The statement behind each query result, by the result's schema ID.
        self.results: dict[int, Statement] = {}
        # The scans whose rows Python has filtered, joined or aggregated.
        self.refined_scans: set[TableScan] = set()
        self._scans_by_statement: dict[Statement, set[TableScan]] = {}
        self._spec = spec
        self._catalog: QueryCatalog | None = None

    @property
    def catalog(self) -> QueryCatalog:
        self._catalog = self._catalog or QueryCatalog(self._spec, self.root, self.reader)
        return self._catalog

    def add_files(self, paths: Iterable[Path]) -> None:
        """Parse the listed SQL files `paths`, whose tables any later query may read."""
        self.file_statements += [statement for path in paths for statement in self.catalog.add_file(path)]

    def record_result(self, schema_id: int, statement: Statement, scans: set[TableScan]) -> None:
        """Record that the table with `schema_id` is the result of `statement`, and reads `scans`."""
        self.results[schema_id], self._scans_by_statement[statement] = statement, scans

    def find_feature_tables(self, has_model: bool) -> list[FeatureTable]:
        """Return the tables that listed code builds. If it `has_model`, a script's tables count only through it."""
        statements = self.file_statements + [
            statement
            for statement in self.script_statements
            if not has_model and self.refined_scans.isdisjoint(self._scans_by_statement.get(statement, ()))
        ]
        listed_names = set(map(format_path, self.listed_paths if self.written_tables else ()))
        tables = [table for table in self.written_tables if not has_model and table.paths <= listed_names]
        return tables + (self.catalog.find_feature_tables(statements) if statements else [])

    def list_gaps(self) -> list[AnalysisGap]:
        """Return the SQL files and statements that could not be analyzed."""
        return self._catalog.gaps if self._catalog else []
