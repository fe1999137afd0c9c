"""The bins in which a feature or the target is counted per period. They are those of the pooled comparison."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow.compute as pc
from msgspec import Struct
from numpy.typing import NDArray

from leakcheck.analysis.shift.marginals import MISSING_FLAG, Marginal
from leakcheck.stats.arrays import Floats, Hashes, search_sorted
from leakcheck.stats.bins import BinCodes, BinnedColumn, assign_bins
from leakcheck.tables.column_values import CategoryColumn
from leakcheck.tables.rows import Rows

type Codes = NDArray[np.integer]


class BinnedMeasure(Struct, frozen=True, eq=False):
    """A picklable function from rows, which have `columns`, to their bins. A row without a value gets -1."""

    columns: tuple[str, ...]
    assign_bins: Callable[[Rows], Codes]
    bin_count: int
    is_ordered: bool = False


def build_feature_measure(marginal: Marginal, sample: Rows) -> BinnedMeasure | None:
    """Return the measure of `marginal`, or None for an aspect of a text's characters or of a text's content."""
    name, binned = marginal.name, marginal.binned
    if marginal.aspect == MISSING_FLAG:
        return BinnedMeasure((name,), partial(_flag_missing_values, name), 2)
    if marginal.aspect in ("values", "length"):
        read_values = _read_numbers if marginal.aspect == "values" else read_lengths
        return build_measure((name,), partial(read_values, name), binned)
    if marginal.aspect == "levels" and binned.levels is not None and len(binned.levels):
        hashes = sample.get_categories(name).dictionary_hashes[binned.levels]
        return BinnedMeasure((name,), partial(_bin_categories, name, hashes), len(hashes) + 1)
    return None


def build_measure(
    columns: tuple[str, ...], read_values: Callable[[Rows], Floats], binned: BinnedColumn
) -> BinnedMeasure:
    """Return the measure that puts numbers, or class indices, in the bins of `binned`."""
    if binned.edges is not None:
        return BinnedMeasure(columns, partial(_bin_numbers, read_values, binned.edges), len(binned.edges) + 1, True)
    assert binned.levels is not None
    return BinnedMeasure(
        columns, partial(_bin_classes, read_values, binned.levels.astype(float)), len(binned.levels) + 1
    )


def assign_all_bins(measures: Sequence[BinnedMeasure], rows: Rows) -> Iterator[Codes]:
    """Return the bins of `rows` for each of `measures`."""
    return (measure.assign_bins(rows) for measure in measures)


def _flag_missing_values(name: str, rows: Rows) -> Codes:
    return rows.is_missing(name).view(np.int8)


def _read_numbers(name: str, rows: Rows) -> Floats:
    return rows.get_numbers(name)


def read_lengths(name: str, rows: Rows) -> Floats:
    """Return the character count of the text column `name` in each row, or NaN for a missing value."""
    texts = rows.get_categories(name)
    return texts.map_to_rows(pc.utf8_length(texts.dictionary).to_numpy(zero_copy_only=False))


def _bin_numbers(read_values: Callable[[Rows], Floats], edges: Floats, rows: Rows) -> Codes:
    return assign_bins(read_values(rows), edges)


def _find_levels[Scalar: np.generic](values: NDArray[Scalar], levels: NDArray[Scalar], absent_code: int) -> BinCodes:
    """Return each value's index in `levels`, or `absent_code`."""
    if not len(levels):
        return np.full(len(values), absent_code, np.int8)
    order = np.argsort(levels)
    indices, is_found = search_sorted(values, levels[order])
    codes: BinCodes = np.where(is_found, order[indices], absent_code).astype(np.int8)
    return codes


def _bin_classes(read_values: Callable[[Rows], Floats], levels: Floats, rows: Rows) -> Codes:
    values = read_values(rows)
    return np.where(np.isnan(values), -1, _find_levels(values, levels, len(levels)))


def _bin_categories(name: str, hashes: Hashes, rows: Rows) -> Codes:
    return assign_levels(rows.get_categories(name), hashes, len(hashes))


def assign_levels(categories: CategoryColumn, hashes: Hashes, absent_code: int) -> BinCodes:
    """Return the index of each row's category in `hashes`, or `absent_code`. A missing value gets -1."""
    entry_codes = _find_levels(categories.dictionary_hashes, hashes, absent_code)
    codes: BinCodes = np.append(entry_codes, np.int8(-1)).take(categories.codes)
    return codes
