"""The period counts of every feature, which the scan and the report share."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from leakcheck.analysis.shift.alignment import LevelAlignment
from leakcheck.analysis.shift.incidents.marginal_incidents import MarginalCounts, count_marginals, find_partition_column
from leakcheck.analysis.shift.incidents.measures import build_feature_measure
from leakcheck.analysis.shift.incidents.scanner import PeriodScanner
from leakcheck.analysis.shift.marginals import Marginals
from leakcheck.analysis.shift.periods import Periods
from leakcheck.analysis.shift.sample_pairs import SamplePair
from leakcheck.core.facts import fact
from leakcheck.tables.dataset import Dataset

# The fraction of a shift rule's alpha that its period scan gets, when there are periods.
PERIOD_ALPHA_FRACTION = 0.35


class FeaturePeriodCounts(Struct, frozen=True):
    """The counts of the features of one sample pair."""

    scanner: PeriodScanner
    marginal_counts: Sequence[MarginalCounts]


class PeriodCounts(Struct, frozen=True):
    """The sample pairs that have periods. Files that partition the rows by a feature are not periods."""

    by_sample_pair: Mapping[SamplePair, FeaturePeriodCounts]
    # As in `Periods`.
    untimed_counts: Mapping[SamplePair, tuple[int, int]]
    # The feature by which the files partition the current rows.
    partition_columns: Mapping[SamplePair, str]

    def get_scanner(self, sample_pair: SamplePair) -> PeriodScanner | None:
        """Return the scanner of `sample_pair`, or None if it has no periods."""
        return self.by_sample_pair[sample_pair].scanner if sample_pair in self.by_sample_pair else None

    def get_scan_fraction(self, sample_pair: SamplePair) -> float:
        """Return the fraction of a rule's alpha for `sample_pair` that goes to the scan of its periods."""
        return PERIOD_ALPHA_FRACTION * (sample_pair in self.by_sample_pair)


@fact
def count_features(periods: Periods, marginals: Marginals, dataset: Dataset, alignment: LevelAlignment) -> PeriodCounts:
    """Count each feature's bins per period, in one pass per sample pair."""
    by_sample_pair, partition_columns = {}, {}
    for pair, axis in periods.by_sample_pair.items():
        scanner = PeriodScanner(pair, axis, dataset, alignment)
        measures = {
            marginal: build_feature_measure(marginal, pair.sample) for marginal in marginals.by_sample_pair[pair]
        }
        counts = count_marginals(scanner, {marginal: measure for marginal, measure in measures.items() if measure})
        if (name := find_partition_column(scanner, counts)) is None:
            by_sample_pair[pair] = FeaturePeriodCounts(scanner, counts)
        else:
            partition_columns[pair] = name
    return PeriodCounts(by_sample_pair, periods.untimed_counts, partition_columns)
