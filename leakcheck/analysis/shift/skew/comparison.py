"""Compares the paired rows value by value, on every row, and keeps a sample of the pairs."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.skew.equality import Tolerance, are_equal_values, infer_tolerance
from leakcheck.analysis.shift.skew.pairing import RowPairing
from leakcheck.execution.workers import map_reduce, zip_handles
from leakcheck.stats.arrays import Ints
from leakcheck.stats.hashing import sample_indices
from leakcheck.tables.column_values import ColumnValues
from leakcheck.tables.columns import Column
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.rows import Rows
from leakcheck.tables.sample import Sample

# This many pairs describe a column's differences, and as many test whether the ids name the same rows.
SAMPLED_PAIRS = 500


class PairSample(Struct, frozen=True):
    """A count of pairs, and a uniform sample of them that does not depend on the partitioning."""

    count: int
    # Of shape (2, sampled pairs): the development rows, then the deployment rows.
    positions: Ints

    @staticmethod
    def from_positions(positions: Ints, seed: int) -> PairSample:
        """Count and sample the pairs at `positions`, in the order of their deployment rows."""
        sampled = positions[:, sample_indices(SAMPLED_PAIRS, positions[1], seed)]
        return PairSample(positions.shape[1], sampled[:, np.argsort(sampled[1])])

    @staticmethod
    def merge(partials: Sequence[PairSample], seed: int) -> PairSample:
        """Return the sample of the union of `partials`."""
        merged = PairSample.from_positions(np.hstack([sample.positions for sample in partials]), seed)
        return PairSample(sum(sample.count for sample in partials), merged.positions)


class PairComparison(Struct, frozen=True):
    """All pairs, and by column name the pairs whose values differ."""

    tolerances: Mapping[str, Tolerance]
    pairs: PairSample
    differing_pairs: Mapping[str, PairSample]


def compare_pairs(
    pairing: RowPairing, columns: Sequence[Column], dataset: Dataset, sample: Sample, seed: int
) -> PairComparison:
    """Fetch each bucket's rows to its worker, and compare `columns` there."""
    is_deploy = sample.rows.is_in_segments(dataset.layout.parts_of("deploy"))
    tolerances = {column.name: Tolerance() for column in columns}
    for name in (column.name for column in columns if column.storage_type == "number"):
        values = sample.rows.get_numbers(name)
        tolerances[name] = infer_tolerance(values[~is_deploy], values[is_deploy])
    handles = zip_handles(pairing.buckets, dataset.held_fetch(np.ravel, pairing.buckets, tolerances))
    pairs, *differing_pairs = map_reduce(
        dataset.workers, partial(_compare_bucket, tolerances, seed), partial(_merge_samples, seed), handles
    )
    return PairComparison(tolerances, pairs, dict(zip(tolerances, differing_pairs, strict=True)))


def take_pair_values(rows: Rows, name: str, positions: Ints) -> tuple[ColumnValues, ColumnValues]:
    """Return the development values and the deployment values of the column `name` for the pairs at `positions`."""
    development, deploy = np.searchsorted(rows.positions, positions)
    return rows.columns[name].take(development), rows.columns[name].take(deploy)


def _compare_bucket(tolerances: Mapping[str, Tolerance], seed: int, bucket: tuple[Ints, Rows]) -> list[PairSample]:
    """Return the sample of all pairs, then that of each column's differing pairs."""
    positions, rows = bucket
    development, deploy = np.searchsorted(rows.positions, positions)
    samples = [PairSample.from_positions(positions, seed)]
    for name, tolerance in tolerances.items():
        is_equal = are_equal_values(rows.columns[name].take(development), rows.columns[name].take(deploy), tolerance)
        samples.append(PairSample.from_positions(positions[:, ~is_equal], seed))
    return samples


def _merge_samples(seed: int, partials: list[list[PairSample]]) -> list[PairSample]:
    return [PairSample.merge(samples, seed) for samples in zip(*partials, strict=True)]
