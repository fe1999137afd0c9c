"""A block of columns gives the results of each column alone, and a screen drops no significant column."""

import numpy as np
import pytest

from leakcheck.stats.bins import assign_bins, bin_categories, bin_number_block, bin_numbers
from leakcheck.stats.cell_sums import CellSums
from leakcheck.stats.dependence import SamplingDesign
from leakcheck.stats.histogram_tests import run_shift_test, screen_shifts
from leakcheck.stats.interval_scan import PeriodHistograms, ShiftSize
from leakcheck.stats.interval_tests import Contrasts
from leakcheck.stats.period_dependence import PeriodDependence
from leakcheck.stats.ridge import MAX_GRAM_COLUMNS, compute_ridge_residuals
from leakcheck.stats.run_search import RunSearch
from leakcheck.stats.subgroups import SubgroupColumn, SubgroupScan


def build_block(rng, row_count):
    block = rng.normal(size=(7, row_count))
    block[1], block[2], block[3] = block[1].round(), 4, np.nan
    for values, replacement in zip(block[4:], (np.nan, -999, np.inf), strict=True):
        values[rng.random(row_count) < 0.1] = replacement
    return block


@pytest.mark.parametrize("row_count", [1, 300, 5000])
def test_block_is_binned_like_each_of_its_columns(rng, row_count):
    block, is_current = build_block(rng, row_count), rng.random(row_count) < 0.3
    for values, binned in zip(block, bin_number_block(block, is_current), strict=True):
        np.testing.assert_array_equal(binned.edges, bin_numbers(values, is_current).edges)
        expected_codes = np.where(np.isnan(values), -1, np.searchsorted(binned.edges, values, "right"))
        np.testing.assert_array_equal(binned.codes, expected_codes)
        for mask, counts in zip((~is_current, is_current), binned.counts, strict=True):
            assert counts.tolist() == [np.sum(binned.codes[mask] == code) for code in range(binned.bin_count)]
        assert binned.counts.any(axis=0).all()


def test_assigning_bins_restores_the_buffer_size():
    size = np.getbufsize()
    assert assign_bins(np.array([0.0, 1.0, np.nan]), np.array([1.0])).tolist() == [0, 1, -1]
    assert np.getbufsize() == size


def test_screen_keeps_the_large_and_significant_columns(rng):
    is_current = np.arange(600) >= 400
    block = rng.normal(size=(30, 600)) + np.linspace(0, 0.6, 30)[:, None] * is_current
    columns = bin_number_block(block, is_current)
    columns += [bin_categories(np.digitize(values, [-1, 0, 1]), is_current) for values in block]
    sizes = [ShiftSize(column.is_ordered, 0.15, 3, 0.1) for column in columns]
    expected = [
        index
        for index, (column, size) in enumerate(zip(columns, sizes, strict=True))
        if size.is_large(column.as_interval)[0] and run_shift_test(column, SamplingDesign(is_current), 0).p_value < 0.01
    ]
    assert 10 < len(expected) < 50
    assert list(screen_shifts(columns, sizes, 0.01)) == expected


def test_period_screen_keeps_the_columns_with_a_significant_run(rng):
    counts, baselines = rng.poisson(20, (30, 12, 4)).astype(float), rng.poisson(300, (30, 1, 4)).astype(float)
    counts[:, 5, 0] += 2 * np.arange(30)
    counts[:, 2] = 0
    contrasts, expected = Contrasts(np.arange(4.0)[None], has_bin_tests=True), []
    for histograms in map(PeriodHistograms.from_baseline, counts, baselines, strict=True):
        dependence = PeriodDependence(histograms, histograms, 1, 1, False)
        expected.append(RunSearch(dependence, contrasts, 0.01, lambda sums: sums.sizes > 0).has_candidates())
    assert 5 < sum(expected) < 25
    assert contrasts.screen_columns(counts, baselines, 0.01).tolist() == expected


def test_packed_columns_give_the_sums_of_each_cell(rng):
    is_current = np.arange(4000) >= 3001
    binned = [bin_categories(rng.integers(-1, count, 4000), is_current) for count in (2, 3, 2, 30)]
    columns = [SubgroupColumn("level", column, 30) for column in binned]
    columns.append(SubgroupColumn("range", bin_numbers(rng.normal(size=4000), is_current), 4000))
    scan, codes = SubgroupScan(tuple(columns), (), range_stride=2), rng.integers(-1, 3, (2, 4000)).astype(np.int8)
    indicators = np.vstack([row == np.arange(-1, 3)[:, None] for row in codes], dtype=np.float32)
    expected = [scan.sum_by_cell(lambda rows: indicators[:, rows], *bounds) for bounds in ((0, 3001), (3001, 4000))]
    cell_sums = CellSums.from_scan(scan, (3001, 999))
    np.testing.assert_array_equal(cell_sums.sum_weights(indicators), expected)
    np.testing.assert_array_equal(cell_sums.count_bins(codes, 3).reshape(8, 2, -1).transpose(1, 2, 0), expected)


def test_iterative_ridge_matches_the_closed_form(rng):
    inputs = rng.normal(size=(200, MAX_GRAM_COLUMNS + 1)) + rng.normal(size=(200, 1))
    inputs, target = inputs - inputs.mean(axis=0), inputs[:, 0] + rng.normal(size=200)
    penalty = inputs.shape[1] + 1
    expected = penalty * np.linalg.solve(inputs @ inputs.T + penalty * np.eye(200), target - target.mean())
    residuals, zeros = compute_ridge_residuals(inputs.astype(np.float32), [target, np.ones(200)])
    np.testing.assert_allclose(residuals, expected, atol=1e-3)
    assert not zeros.any()
