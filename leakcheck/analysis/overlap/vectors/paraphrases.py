"""Finds rows whose text is a paraphrase of another row's, by the embeddings of the spec's `text_model`."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from copy import replace
from dataclasses import dataclass
from functools import partial
from typing import override

import numpy as np
from msgspec import Struct
lazy from scipy.special import bdtrc

from leakcheck.analysis.overlap.value_matches import MatchKind, ValueMatches, ValueSearch
from leakcheck.analysis.overlap.vectors.embedder import Embedder
from leakcheck.analysis.overlap.vectors.inverted_file import SearchCoverage, search_cells
from leakcheck.analysis.overlap.vectors.passages import (
    ProseColumns,
    Template,
    extract_outer_lines,
    extract_passages,
    find_template,
)
from leakcheck.core.facts import Lazy, UnavailableError, fact
from leakcheck.core.progress import Progress
from leakcheck.execution.workers import Handle, identity
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import Floats, Ints, Matrix
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.grouping import Grouping
from leakcheck.tables.hash_join import KeyedRows
from leakcheck.tables.rows import Rows
from leakcheck.tables.sample import Sample
lazy from leakcheck.analysis.overlap.vectors.entries import Cell, SearchScope, VectorPairs, attach_vectors
lazy from leakcheck.analysis.overlap.vectors.paraphrase_excess import find_excess_pairs
lazy from leakcheck.analysis.overlap.vectors.paraphrase_scores import (
    MAX_PARAPHRASES,
    compute_margin_bits,
    compute_margins,
)

# A row is flagged below this tail probability. In real text that is about 1% of the unrelated rows.
MIN_BITS = -math.log2(0.005)
# More flagged rows than this fraction are not due to chance.
MAX_CHANCE_RATE = 0.03
# Some corpora hold many distinct texts of one pattern. Flagged rows are certain only if they also exceed this multiple
# of the rate within a sample of the training text, or else a rate that only rephrasing explains.
REDUNDANCY_FACTOR = 1.5
REDUNDANCY_SAMPLE_SIZE = 500
MAX_REDUNDANCY_RATE = 0.15
# Embedding a sentence takes about 1e9 multiplications, so this is the cost of embedding 10,000.
MAX_EXACT_PRODUCTS = 1e13
# About the distance of a flagged pair, relative to that of the next neighbors.
FLAGGED_DISTANCE_RATIO = 0.7
# The margin of a typical paraphrase, which is at 0.6 times that distance.
TYPICAL_MARGIN = 0.5
# A search is insensitive if a larger fraction of the held-out passages have a close pair that it cannot judge.
MAX_AMBIGUOUS_FRACTION = 0.1


@dataclass(frozen=True)
class ParaphraseSearch(ValueSearch):
    """The paraphrases within and across the prose columns."""

    coverage: SearchCoverage
    # The values that have no passage, because they are short or consist of a template.
    short_value_counts: Mapping[str, int]
    # Whether the texts resemble each other so much that a typical paraphrase is not significant.
    is_insensitive: bool = False
    # The fraction of the training passages that would be flagged against the other training passages.
    redundancy_rate: float = MAX_REDUNDANCY_RATE

    @override
    def test_significance(self, pairs: ValueMatches, test_count: int, alpha: float) -> tuple[bool, bool]:
        """Also test the number of pairs. Only that is certain, since one close pair may be two problems of one kind."""
        corpus_rate = np.clip(REDUNDANCY_FACTOR * self.redundancy_rate, MAX_CHANCE_RATE, MAX_REDUNDANCY_RATE)
        is_excess, is_certain = (bdtrc(len(pairs) - 1, test_count, [MAX_CHANCE_RATE, corpus_rate]) < alpha / 2).tolist()
        return is_excess or super().test_significance(pairs, test_count, alpha / 2)[0], is_certain


class _Passages(Struct, frozen=True):
    """One entry, column id and text per passage of a partition."""

    entries: KeyedRows
    column_ids: Ints
    texts: list[str]
    row_count: int
    short_value_counts: Counter[str]


class _CellScores(Struct, frozen=True):
    # Their `significance_bits` hold margins until the dimension is estimated.
    matches: ValueMatches
    # The pairs that are flagged by their number, whatever their margins in `matches`.
    excess_matches: ValueMatches
    ambiguous_count: int
    inverse_dimensions: Floats
    # The best margin of each sampled training vector, among its training neighbors.
    training_margins: Floats
    # The position of each query entry.
    query_positions: Ints


@fact
def search_paraphrases(
    spec: Spec,
    dataset: Dataset,
    grouping: Grouping,
    prose_columns: Lazy[ProseColumns],
    sample: Lazy[Sample],
    embedder: Lazy[Embedder],
    progress: Progress,
) -> ParaphraseSearch:
    """Search all prose columns together. Raises `UnavailableError` without `text_model` or without such a column."""
    if not spec.text_model or not (names := prose_columns.get().names):
        raise UnavailableError("paraphrases need `text_model` and a column of prose")
    scope, status = SearchScope.from_dataset(dataset, grouping), progress.status
    extract = partial(_extract_partition_passages, scope, names, find_template(sample.get(), names))
    # The model runs in this process, so the workers of a cluster need neither it nor its libraries.
    handles: list[Handle] = []
    short_value_counts: Counter[str] = Counter()
    finished_rows, total_rows = 0, dataset.size(scope.segments)
    for handle in dataset.held_scan(extract, {*names, *grouping.columns}):
        [passages] = dataset.workers.gather_results(identity, [handle])
        short_value_counts += passages.short_value_counts
        if passages.texts:
            report_progress = partial(_report_progress, progress, finished_rows, passages.row_count, total_rows)
            entries = _attach_embeddings(passages, embedder.get().embed_passages(passages.texts, report_progress))
            handles += dataset.workers.persist_results(identity, [entries])
        finished_rows += passages.row_count
    progress.set_status(status)
    cells, coverage = (
        search_cells(dataset.workers, handles, partial(_score_cell, scope), MAX_EXACT_PRODUCTS, FLAGGED_DISTANCE_RATIO)
        if handles
        else ([], SearchCoverage(0, 0, 1.0))
    )
    search = ParaphraseSearch(names, ValueMatches.create_empty(), coverage, short_value_counts)
    return _add_paraphrases(search, cells) if cells else search


def _report_progress(progress: Progress, finished_rows: int, row_count: int, total_rows: int, fraction: float) -> None:
    progress.set_status(f"embedding text: {finished_rows + fraction * row_count:,.0f} of {total_rows:,} rows")


def _extract_partition_passages(scope: SearchScope, names: Sequence[str], template: Template, rows: Rows) -> _Passages:
    rows = rows.take(rows.is_in_segments(scope.segments))
    is_evaluation = rows.is_in_segments(scope.evaluation_segments)
    row_indices, column_ids, texts = [], [], []
    short_value_counts: Counter[str] = Counter()
    for column_id, name in enumerate(names):
        column = rows.get_categories(name)
        values = column.dictionary.to_pylist()
        passages_by_code = [extract_passages(text, template) for text in values]
        for row_index in np.flatnonzero(~column.is_missing()).tolist():
            passages = passages_by_code[column.codes[row_index]]
            if is_evaluation[row_index]:
                passages = [*passages, *extract_outer_lines(values[column.codes[row_index]], template)]
            short_value_counts[name] += not passages
            row_indices += [row_index] * len(passages)
            column_ids += [column_id] * len(passages)
            texts += passages
    entries = scope.describe_rows(rows).take(np.array(row_indices, np.int64))
    return _Passages(entries, np.array(column_ids, np.int64), texts, len(rows), short_value_counts)


def _attach_embeddings(passages: _Passages, embeddings: Sequence[Matrix]) -> KeyedRows:
    """Return one entry per chunk, without those that the model maps to a zero or undefined vector."""
    vectors = np.concatenate(embeddings)
    is_valid = np.isfinite(vectors).all(axis=1) & vectors.any(axis=1)
    indices = np.repeat(np.arange(len(embeddings)), list(map(len, embeddings)))[is_valid]
    return attach_vectors(passages.entries.take(indices), vectors[is_valid], passages.column_ids[indices])


def _score_cell(scope: SearchScope, cell: Cell) -> _CellScores:
    margins = compute_margins(cell, cell.queries)
    queries = np.repeat(cell.queries, MAX_PARAPHRASES)
    pairs = VectorPairs(queries, margins.neighbors.ravel(), margins.values.ravel(), np.ones(len(queries), bool))
    # Vector ids are in hash order, so the first are a random sample.
    training = compute_margins(cell, np.setdiff1d(np.arange(cell.vector_count), cell.queries)[:REDUNDANCY_SAMPLE_SIZE])
    excess = find_excess_pairs(cell, scope.query_segments)
    pair_count = len(excess.held_out)
    excess_pairs = VectorPairs(
        excess.held_out, excess.partners, np.full(pair_count, MIN_BITS), np.ones(pair_count, bool)
    )
    return _CellScores(
        cell.build_matches(pairs, MatchKind.PARAPHRASE),
        cell.build_matches(excess_pairs, MatchKind.PARAPHRASE),
        excess.ambiguous_count,
        margins.inverse_dimensions,
        np.where(np.isin(training.neighbors, cell.queries), 0, training.values).max(axis=1),
        cell.entries.positions[cell.entries.payload["is_query"]],
    )


def _add_paraphrases(search: ParaphraseSearch, cells: Sequence[_CellScores]) -> ParaphraseSearch:
    inverse_dimensions = np.concatenate([cell.inverse_dimensions for cell in cells])
    compute_bits = partial(compute_margin_bits, inverse_dimensions=inverse_dimensions)
    matches = ValueMatches.concatenate([cell.matches for cell in cells])
    # A row has one chance of a false match per chunk, which a Bonferroni correction offsets.
    positions, chunk_counts = np.unique(np.concatenate([cell.query_positions for cell in cells]), return_counts=True)
    bits = compute_bits(matches.significance_bits) - np.log2(chunk_counts[np.searchsorted(positions, matches.left)])
    is_redundant = compute_bits(np.concatenate([cell.training_margins for cell in cells])) >= MIN_BITS
    matches = replace(matches, significance_bits=bits).take(bits >= MIN_BITS)
    excess_matches = ValueMatches.concatenate([cell.excess_matches for cell in cells])
    is_ambiguous = sum(cell.ambiguous_count for cell in cells) > MAX_AMBIGUOUS_FRACTION * len(inverse_dimensions)
    return replace(
        search,
        matches=ValueMatches.concatenate([matches, excess_matches.take(~np.isin(excess_matches.left, matches.left))]),
        is_insensitive=is_ambiguous or bool(compute_bits(np.array(TYPICAL_MARGIN)) < MIN_BITS),
        redundancy_rate=float(is_redundant.mean()) if len(is_redundant) else MAX_REDUNDANCY_RATE,
    )
