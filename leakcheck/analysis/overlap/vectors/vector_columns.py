"""Finds rows whose vectors, such as embeddings or fingerprints, are near-duplicates."""

from collections.abc import Mapping, Sequence
from copy import replace
from dataclasses import dataclass
from functools import partial

import numpy as np

from leakcheck.analysis.overlap.value_matches import MatchKind, ValueMatches, ValueSearch
from leakcheck.analysis.overlap.vectors.inverted_file import SearchCoverage, search_cells
from leakcheck.core.facts import UnavailableError, fact
from leakcheck.readers.sparse import MIN_COMPARABLE_COMPONENTS, SKETCH_COLUMN
from leakcheck.stats.arrays import argsort_descending, sum_elementwise
from leakcheck.stats.hashing import MISSING_HASH
from leakcheck.tables.columns import Columns
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.grouping import Grouping
from leakcheck.tables.hash_join import KeyedRows
from leakcheck.tables.rows import Rows
from leakcheck.tables.table import InputFrames
lazy from leakcheck.analysis.overlap.vectors.close_sets import MAX_DISTANCE_RATIO
lazy from leakcheck.analysis.overlap.vectors.entries import Cell, SearchScope, attach_vectors
lazy from leakcheck.analysis.overlap.vectors.local_density import find_versions

# A few seconds of one CPU.
MAX_EXACT_PRODUCTS = 5e10


@dataclass(frozen=True)
class VectorSearch(ValueSearch):
    """The near-duplicates in each vector column."""

    coverage_by_column: Mapping[str, SearchCoverage]
    # The vectors that were left out because a component is NaN or infinite.
    non_finite_counts: Mapping[str, int]


@fact
def search_vector_columns(dataset: Dataset, columns: Columns, grouping: Grouping, frames: InputFrames) -> VectorSearch:
    """Search each vector feature by itself. Raises `UnavailableError` if there is none."""
    if not (names := tuple(column.name for column in columns.features("vector"))):
        raise UnavailableError("no feature holds vectors")
    scope = SearchScope.from_dataset(dataset, grouping)
    target_names = [column.name for column in columns if column.role == "target"]
    partials, coverage_by_column = [], {}
    for column_id, name in enumerate(names):
        min_nonzero_count = MIN_COMPARABLE_COMPONENTS if frames.projection and name == SKETCH_COLUMN else 1
        handles = dataset.held_scan(
            partial(_emit_entries, scope, name, column_id, min_nonzero_count, target_names),
            {name, *grouping.columns, *target_names},
        )
        cell_matches, coverage = search_cells(
            dataset.workers, handles, _search_cell, MAX_EXACT_PRODUCTS, MAX_DISTANCE_RATIO
        )
        matches = ValueMatches.concatenate(cell_matches)
        matches = matches.take(argsort_descending(matches.significance_bits))
        partials.append(matches.select_discoveries(coverage.query_count))
        coverage_by_column[name] = coverage
    non_finite_counts = dataset.fold(partial(_count_non_finite, scope), sum_elementwise, names)
    return VectorSearch(names, ValueMatches.concatenate(partials), coverage_by_column, non_finite_counts)


def _emit_entries(
    scope: SearchScope, name: str, column_id: int, min_nonzero_count: int, target_names: Sequence[str], rows: Rows
) -> KeyedRows:
    vectors = rows.get_vectors(name)
    # A zero vector is a placeholder for a missing one.
    is_comparable = np.isfinite(vectors).all(axis=1) & (np.count_nonzero(vectors, axis=1) >= min_nonzero_count)
    rows = rows.take(rows.is_in_segments(scope.segments) & is_comparable)
    entries = scope.describe_rows(rows)
    targets = rows.hash_column(target_names[0]) if target_names else np.full(len(rows), MISSING_HASH)
    entries = replace(entries, payload={**entries.payload, "targets": targets})
    return attach_vectors(entries, rows.get_vectors(name), np.full(len(rows), column_id))


def _count_non_finite(scope: SearchScope, rows: Rows) -> dict[str, int]:
    is_searched = rows.is_in_segments(scope.segments)
    return {
        name: int((is_searched & ~rows.is_missing(name) & ~np.isfinite(rows.get_vectors(name)).all(axis=1)).sum())
        for name in rows.columns
    }


def _search_cell(cell: Cell) -> ValueMatches:
    return cell.build_matches(find_versions(cell), MatchKind.CLOSE_VECTOR)
