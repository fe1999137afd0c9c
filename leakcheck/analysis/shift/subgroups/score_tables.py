"""The scores by which a marginal is screened in every subgroup: its location and spread, or its levels."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct
lazy from scipy.special import ndtri

from leakcheck.analysis.shift.marginals import Marginal
from leakcheck.analysis.shift.subgroups.localization import CellMoments
from leakcheck.stats.arrays import Floats
from leakcheck.stats.blockwise import iter_block_slices, iter_uniform_blocks
from leakcheck.stats.cell_sums import CellSums
from leakcheck.stats.histograms import HistogramBlock, iter_histogram_blocks
from leakcheck.stats.subgroups import SubgroupScan

# A categorical column is screened on this many frequent levels, and on the one whose frequency changed most.
SCREENED_LEVELS = 6
# A score's index is that of its marginal times this, plus its row in that marginal's table.
MAX_SCORES = SCREENED_LEVELS + 1


class ScoreTables(Struct, frozen=True):
    """For each of `marginals`, centered scores of shape (scores, bins + 1). The first bin is for missing values."""

    marginals: Sequence[Marginal]
    tables: Sequence[Floats]

    @staticmethod
    def from_marginals(marginals: Sequence[Marginal]) -> ScoreTables:
        """Build the tables of comparable `marginals`."""
        tables = [np.empty(0)] * len(marginals)
        for block in iter_histogram_blocks([marginal.binned for marginal in marginals]):
            for index, table in zip(block.indices, _iter_tables(block), strict=True):
                tables[index] = table
        return ScoreTables(marginals, tables)

    @property
    def count(self) -> int:
        """The number of scores."""
        return sum(map(len, self.tables))

    def get_subject(self, score_index: int) -> Marginal:
        """Return the marginal that a score is a function of."""
        return self.marginals[score_index // MAX_SCORES]

    def compute_row_scores(self, score_index: int) -> Floats:
        """Return a score's value in each row."""
        index, row = divmod(score_index, MAX_SCORES)
        scores: Floats = self.tables[index][row][self.marginals[index].binned.codes + 1]
        return scores

    def iter_moments(self, scan: SubgroupScan, sample_sizes: tuple[int, int]) -> Iterator[CellMoments]:
        """Yield the moments of every score in the cells of `scan`, a block of scores at a time."""
        cell_sums = CellSums.from_scan(scan, sample_sizes)
        counts = cell_sums.sum_weights(np.ones((1, sum(sample_sizes))))
        for columns in iter_block_slices(len(self.tables), counts.size):
            indices = range(len(self.tables))[columns]
            score_indices, sums, squares = [], [], []
            shapes = (self.tables[index].shape for index in indices)
            for (score_count, width), offsets in iter_uniform_blocks(shapes, sum(sample_sizes)):
                block = [indices[offset] for offset in offsets]
                codes = np.array([self.marginals[index].binned.codes for index in block])
                bin_counts = cell_sums.count_bins(codes, width - 1).reshape(len(block), width, -1)
                tables = np.array([self.tables[index] for index in block])
                score_indices += [index * MAX_SCORES + row for index in block for row in range(score_count)]
                sums.append((tables @ bin_counts).reshape(-1, counts.size))
                squares.append(((tables * tables) @ bin_counts).reshape(-1, counts.size))
            names = [self.get_subject(index).name for index in score_indices]
            moments = (np.vstack(values).T.reshape(2, -1, len(names)) for values in (sums, squares))
            yield CellMoments(score_indices, names, counts, *moments)


def _iter_tables(block: HistogramBlock) -> Iterator[Floats]:
    fractions, bin_count = block.pooled_fractions, block.bin_count
    if bin_count == 2:
        tables, score_counts = np.array([[[0.0, 1.0]]]), np.ones(len(fractions), int)
    elif block.is_ordered:
        normal_scores = ndtri(block.midranks)
        tables, score_counts = np.stack([normal_scores, np.abs(normal_scores)], axis=1), np.full(len(fractions), 2)
    else:
        level_count = min(bin_count, SCREENED_LEVELS)
        changed_bins = np.argmax((block.fractions[:, 1] - block.fractions[:, 0]) ** 2 / fractions, axis=1)
        frequent_bins = np.tile(np.arange(level_count), (len(fractions), 1))
        tables = np.eye(bin_count)[np.column_stack([frequent_bins, changed_bins])]
        score_counts = level_count + (changed_bins >= level_count)
    centered = np.zeros((len(fractions), tables.shape[1], bin_count + 1))
    centered[..., 1:] = tables - np.matvec(tables, fractions)[..., None]
    return (table[:count] for table, count in zip(centered, score_counts.tolist(), strict=True))
