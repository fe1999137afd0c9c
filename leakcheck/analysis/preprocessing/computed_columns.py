"""The columns that the detectors read in place of stored ones: components of vectors, and values rounded alike."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import permutations

import numpy as np

from leakcheck.spec.model import SPLIT_NAMES
from leakcheck.stats.arrays import Floats, Ints, argsort_descending, make_finite, subsample_evenly
from leakcheck.stats.blockwise import iter_blocks, mask_run_starts
from leakcheck.stats.precision import FLOAT64_TOLERANCE, Precision, infer_precisions, round_block
from leakcheck.tables.column_values import NumberColumn
from leakcheck.tables.dataset import ColumnFunction
from leakcheck.tables.rows import Rows
from leakcheck.tables.sample import Sample

# A scaler, an imputer or an oversampler changes every component of a vector, so a few of them show it.
MAX_COMPONENTS = 16
# The spread of each component is estimated from this many vectors.
SPREAD_SAMPLE_SIZE = 200
# Every column's precision is compared on the first number of rows per split, and a difference confirmed on the second.
PRECISION_ROW_COUNTS = (16, 2_000)
# Fewer distinct values may all be short by chance, as 0.5 and 0.25 are.
MIN_ROUNDED_VALUES = 5


def select_components(name: str, sample: Sample) -> dict[str, ColumnFunction]:
    """Return the components of the vector column `name` that vary most, by labels such as "embedding[3]"."""
    vectors = sample.rows.get_vectors(name)
    indices = subsample_evenly(np.flatnonzero(~sample.rows.is_missing(name)), SPREAD_SAMPLE_SIZE)
    spreads = make_finite(vectors[indices]).std(axis=0, dtype=float) if len(indices) else np.empty(0)
    selected = np.sort(argsort_descending(spreads)[:MAX_COMPONENTS]).tolist()
    return {f"{name}[{index}]": partial(_read_component, name, index) for index in selected}


def _read_component(name: str, index: int, rows: Rows) -> NumberColumn:
    return NumberColumn(rows.get_vectors(name)[:, index].astype(np.float64))


def align_precisions(names: Sequence[str], sample: Sample) -> dict[str, ColumnFunction]:
    """Return those of the columns `names` that one split stores with fewer digits, with all rows rounded like that.

    Otherwise equal values would differ between the splits, and statistics would be off by more than their tolerance.
    """
    split_indices = [
        indices
        for split in SPLIT_NAMES[:3]
        if len(indices := np.flatnonzero(sample.rows.is_in_segments(sample.layout.parts_of(split))))
    ]
    precisions: Mapping[str, Precision] = {}
    for row_count in PRECISION_ROW_COUNTS if len(split_indices) > 1 else ():
        subsets = [subsample_evenly(indices, row_count) for indices in split_indices]
        precisions = _find_coarsest_precisions(names, sample.rows, subsets)
        names = list(precisions)
    return {name: partial(_read_rounded, name, precision) for name, precision in precisions.items()}


def _find_coarsest_precisions(names: Sequence[str], rows: Rows, subsets: Sequence[Ints]) -> dict[str, Precision]:
    """Return for each column the precision of one of `subsets`, if it changes most values of another."""
    indices, boundaries = np.concatenate(subsets), np.cumsum([len(subset) for subset in subsets[:-1]])
    coarsest: dict[str, Precision] = {}
    for block_names, block in iter_blocks(names, lambda name: rows.get_numbers(name)[indices], len(indices)):
        parts = [_keep_distinct_values(part) for part in np.split(block, boundaries, axis=1)]
        counts = [np.count_nonzero(~np.isnan(part), axis=1) for part in parts]
        max_changes = np.zeros(len(block))
        precisions = list(map(infer_precisions, parts))
        for own, other in permutations(range(len(parts)), 2):
            changes = np.fmax(np.abs(round_block(parts[other], precisions[own]) / parts[other] - 1), 0)
            is_coarser = 2 * np.count_nonzero(changes > FLOAT64_TOLERANCE, axis=1) > counts[other]
            is_coarser &= (counts[own] >= MIN_ROUNDED_VALUES) & (changes.max(axis=1) > max_changes)
            max_changes[is_coarser] = changes.max(axis=1)[is_coarser]
            coarsest |= {block_names[index]: precisions[own][index] for index in np.flatnonzero(is_coarser).tolist()}
    return coarsest


def _keep_distinct_values(block: Floats) -> Floats:
    """Return `block` sorted, with NaN for repeats, zeros and infinities, which show no precision."""
    values = np.sort(block)
    return np.where(mask_run_starts(values) & np.isfinite(values) & (values != 0), values, np.nan)


def _read_rounded(name: str, precision: Precision, rows: Rows) -> NumberColumn:
    return NumberColumn(round_block(rows.get_numbers(name)[None], [precision])[0])
