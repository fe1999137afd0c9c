"""Recognizes rows that are overlapping windows of a series, from their values alone.

If one row is the next window after another, the same values recur in different columns. Those pairs of columns form
chains, one per channel and phase of the stride.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from math import isqrt, log

import numpy as np
from msgspec import Struct

from leakcheck.core.facts import fact
from leakcheck.core.options import RunOptions
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import Floats, Hashes, Ints, Matrix, find_run_starts
from leakcheck.stats.blockwise import iter_blocks
from leakcheck.stats.hashing import combine_hashes, hash_numbers, sample_indices
from leakcheck.stats.information import bound_sign_test
from leakcheck.tables.columns import Columns
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.rows import Rows
from leakcheck.tables.sample import MAX_SAMPLE_VALUES, Sample

# A sample of sqrt(n * this) of n windows has about this many consecutive pairs.
EXPECTED_PAIR_COUNT = 150
# Bounds the comparison of every column with every other.
MAX_COMPONENTS = 4_096
# Runs of this many adjacent columns are matched. One value needs no column order, and longer runs suit coarse values.
RUN_LENGTHS = (1, 4, 16)
# Runs are sampled by hash to about this many.
MAX_RUN_COUNT = 30_000
# Among equal runs, each is paired with those that are fewer than this many after it.
MAX_PAIRED_CELLS = 6
# The pairs of rows from which the chains are inferred.
MAX_SEED_PAIRS = 32
MIN_SEED_PAIRS = 5
MIN_EQUAL_FRACTION = 0.75
# Two links may be the start and end coordinates of consecutive trips. Two suffice if one is the target's.
MIN_LINK_COUNT = 3
# Chance gives at most as many matches of a head with a tail as of two heads or two tails.
MIN_MATCH_RATIO = 3
# About log(0.01). A less significant layout is no explanation of anything.
MAX_LOG_P_VALUE = -4.6


class Component(Struct, frozen=True):
    """A numeric column, or one `index` of a vector column."""

    column: str
    index: int | None = None

    @property
    def label(self) -> str:
        return self.column if self.index is None else f"{self.column}[{self.index}]"

    def read_values(self, rows: Rows) -> Floats:
        """Return the values at float32 precision, so that a number equals its copy in a vector."""
        return _round_to_float32(self.read_column(rows))

    def read_column(self, rows: Rows) -> Floats | Matrix:
        """Return the values as they are stored, without a copy."""
        return rows.get_numbers(self.column) if self.index is None else rows.get_vectors(self.column)[:, self.index]


def _round_to_float32(values: Floats | Matrix) -> Floats:
    return np.clip(values, -3e38, 3e38).astype(np.float32).astype(np.float64)


class WindowLayout(Struct, frozen=True):
    """In each chain, a component of one row equals the component before it in the next window. Empty if none."""

    chains: tuple[tuple[Component, ...], ...] = ()
    # Corrected for the size of the search.
    log_p_value: float = 0
    # The number of numeric columns and vector components, of which `MAX_COMPONENTS` were searched.
    component_count: int = 0
    # The sampled rows, if they were fewer than `EXPECTED_PAIR_COUNT` calls for.
    limited_row_count: int | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(component.column for chain in self.chains for component in chain))

    def list_links(self, shift: int) -> list[tuple[Component, Component]]:
        """Return the pairs (component of a window, component of the window `shift` later) that are equal."""
        return [link for chain in self.chains for link in zip(chain[shift:], chain, strict=False)]

    def list_target_lags(self, target: str) -> tuple[str, ...]:
        """Return the columns of the windows if `target` is their next value, and so all are its lags."""
        ends = {component.column for chain in self.chains for component in (chain[0], chain[-1])}
        return self.columns if target in ends else ()


@fact
def infer_window_layout(
    dataset: Dataset, sample: Sample, columns: Columns, spec: Spec, options: RunOptions
) -> WindowLayout:
    """Infer the layout from a subsample of about the square root of the rows."""
    components = [
        Component(column.name, index)
        for column in columns
        if column.role in ("feature", "target") and column.storage_type in ("number", "vector")
        # Serial numbers never repeat but match any small integer, so `_test_links` would have no chance matches.
        if column.distinct_count > 1 and column.kind != "id"
        for index in (range(column.field.dimension) if column.storage_type == "vector" else [None])
    ]
    component_count, components = len(components), components[:MAX_COMPONENTS]
    if component_count < MIN_LINK_COUNT:
        return WindowLayout(component_count=component_count)

    def hash_sample(indices: Ints, component_indices: Iterable[int]) -> Hashes:
        """Return hashes of shape (components, rows). That of a missing value is 0."""
        selected = [components[index] for index in component_indices]
        blocks = iter_blocks(
            selected, lambda component: component.read_column(sample.rows)[indices].astype(float), len(indices)
        )
        return np.concatenate([hash_numbers(_round_to_float32(block)) for _, block in blocks])

    def draw_indices(max_row_count: int) -> Ints:
        count = min(max_row_count, MAX_SAMPLE_VALUES // len(components))
        return sample_indices(count, sample.rows.positions, options.seed)

    row_count = int(dataset.segment_sizes.sum())
    required_count = min(isqrt(EXPECTED_PAIR_COUNT * row_count), row_count)
    hashes = hash_sample(draw_indices(required_count), range(len(components)))
    for seeds in _find_seed_pairs(hashes, components):
        chains = _infer_chains(hashes[:, seeds[0]], hashes[:, seeds[1]])
        links = np.array([link for chain in chains for link in zip(chain[1:], chain, strict=False)], int).reshape(-1, 2)
        has_target = any(components[index].column == spec.target for index in links.ravel())
        if len(links) + has_target >= MIN_LINK_COUNT:
            linked, link_indices = np.unique(links, return_inverse=True)
            log_p_value = _test_links(hash_sample(draw_indices(len(sample.rows)), linked), link_indices)
            log_p_value += log(2 * len(RUN_LENGTHS) * len(components) ** 2)
            if log_p_value < MAX_LOG_P_VALUE:
                named_chains = tuple(tuple(components[index] for index in chain) for chain in chains)
                return WindowLayout(named_chains, log_p_value, component_count)
    sampled_count = hashes.shape[1]
    return WindowLayout((), 0, component_count, sampled_count if sampled_count < required_count else None)


def _find_seed_pairs(hashes: Hashes, components: Sequence[Component]) -> Iterator[Ints]:
    """Yield pairs of rows, with shape (2, pairs), that share runs of values at one displacement."""
    table_order = list(range(len(components)))
    name_order = sorted(table_order, key=lambda index: _split_digits(components[index].label))
    for order in [table_order] if name_order == table_order else [table_order, name_order]:
        runs, length = hashes[order], 1
        for run_length in RUN_LENGTHS:
            while length < run_length:
                runs, length = runs[:-length] * np.uint64(2 * length + 3) + runs[length:], 2 * length
            if len(runs) > 1 and (length > 1 or order is table_order):
                yield from _vote_on_runs(runs)


def _split_digits(label: str) -> tuple[list[str], list[int]]:
    """Sort key: the text of a label, and then its numbers, so that "x2" precedes "x10"."""
    return re.split(r"\d+", label), [int(digits[:18]) for digits in re.findall(r"\d+", label)]


def _vote_on_runs(runs: Hashes) -> Iterator[Ints]:
    """Yield the pairs of rows that share the most runs, oriented by the commonest pair of columns."""
    column_count, row_count = runs.shape
    stride = np.uint64(runs.size // MAX_RUN_COUNT + 1)
    # NumPy vectorizes the division of integers by a scalar, but not their remainder.
    cells = np.flatnonzero((runs // stride * stride == runs) & (runs != 0))
    cells = cells[np.argsort(runs.ravel()[cells], kind="stable")]
    sizes = np.diff(find_run_starts(runs.ravel()[cells]), append=len(cells))
    # A value of a series is in each column at most once. A more frequent one is a default or a code.
    cells = cells[np.repeat((sizes > 1) & (sizes <= column_count), sizes)]
    pairs = np.hstack([np.array([cells[:-distance], cells[distance:]]) for distance in range(1, MAX_PAIRED_CELLS)])
    pairs = pairs[:, np.equal(*runs.ravel()[pairs])]
    (left_columns, right_columns), (left_rows, right_rows) = np.divmod(pairs, row_count)
    is_shifted = (left_columns != right_columns) & (left_rows != right_rows)
    column_pairs = (left_columns * column_count + right_columns)[is_shifted]
    row_pairs = (left_rows * row_count + right_rows)[is_shifted]
    unordered = (np.minimum(left_rows, right_rows) * row_count + np.maximum(left_rows, right_rows))[is_shifted]
    if len(row_pairs) < MIN_SEED_PAIRS:
        return
    _, inverse, shared_counts = np.unique(unordered, return_inverse=True, return_counts=True)
    weights = shared_counts[inverse].astype(float) ** 2
    distinct_pairs, column_pair_ids = np.unique(column_pairs, return_inverse=True)
    best_pair = distinct_pairs[np.bincount(column_pair_ids, weights).argmax()]
    seeds = np.flatnonzero(column_pairs == best_pair)
    seeds = seeds[np.argsort(-weights[seeds], kind="stable")[:MAX_SEED_PAIRS]]
    if len(seeds) >= MIN_SEED_PAIRS:
        yield np.array(np.divmod(row_pairs[seeds], row_count))


def _infer_chains(later: Hashes, earlier: Hashes) -> list[list[int]]:
    """Link each component of `earlier` to the one of `later` that it equals. Shapes are (components, pairs)."""
    equal_counts = np.zeros((len(earlier), len(later)), np.uint8)
    for pair in range(earlier.shape[1]):
        equal_counts += (earlier[:, pair, None] == later[:, pair]) & (later[:, pair] != 0)
    best_counts = equal_counts.max(axis=1)
    # A component that equals itself in the other row is an attribute of the series.
    is_linked = (best_counts >= MIN_EQUAL_FRACTION * earlier.shape[1]) & (best_counts > equal_counts.diagonal())
    linked = np.flatnonzero(is_linked)[np.argsort(best_counts[is_linked], kind="stable")]
    successors = dict(zip(equal_counts[linked].argmax(axis=1).tolist(), linked.tolist(), strict=True))
    chains = [[index] for index in sorted(set(successors) - set(successors.values()))]
    for chain in chains:
        while chain[-1] in successors:
            chain.append(successors[chain[-1]])
    return chains


def _test_links(hashes: Hashes, links: Ints) -> float:
    """Return the log p-value of the matches between one row's tail and another's head.

    For independent rows, by the Cauchy-Schwarz inequality, a key that occurs twice is a tail and a head with
    probability at most one half.
    """
    row_count = hashes.shape[1]
    keys = np.concatenate([combine_hashes(hashes[side], row_count) for side in links.T])
    first, second = find_unique_pairs(keys)
    is_crossing = (first < row_count) & (second >= row_count)
    match_count, chance_count = int((is_crossing & (second - first != row_count)).sum()), int((~is_crossing).sum())
    return bound_sign_test(match_count, chance_count) if match_count >= MIN_MATCH_RATIO * chance_count else 0


def find_unique_pairs(keys: Hashes) -> tuple[Ints, Ints]:
    """Return the lower and the higher index of each key that occurs exactly twice."""
    order = np.argsort(keys)
    starts = find_run_starts(keys[order])
    starts = starts[np.diff(starts, append=len(keys)) == 2]
    return np.minimum(order[starts], order[starts + 1]), np.maximum(order[starts], order[starts + 1])
