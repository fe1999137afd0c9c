"""What the shift rules' scans by period omit. The tests of whole splits still include it."""

from collections.abc import Iterator

from leakcheck.analysis.shift.incidents.feature_counts import FeaturePeriodCounts, PeriodCounts
from leakcheck.analysis.shift.sample_pairs import SamplePair
from leakcheck.checks.data._shift_messages import format_reference_name
from leakcheck.core.text import format_count, format_list, pluralize
from leakcheck.findings import SkipCause, Skipped
from leakcheck.tables.dataset import Dataset
lazy from leakcheck.analysis.shift.incidents.concept_incidents import MAX_SCANNED_FEATURES

# A smaller fraction of rows without a time is ordinary, and is only counted. It is half of a week in a year.
MIN_PRINTED_UNTIMED_FRACTION = 0.01


def report_unscanned_rows(sample_pair: SamplePair, period_counts: PeriodCounts, dataset: Dataset) -> Iterator[Skipped]:
    """Report the current rows that are in no period, since a time is missing or their files are partitions."""
    split_pair, time_name = sample_pair.split_pair, sample_pair.time_name
    name, splits = split_pair.current_name, split_pair.splits[-1:]
    if (column := period_counts.partition_columns.get(sample_pair)) is not None:
        reason = f"the files of {name} partition it by {column}, so it was not scanned by period; set `time`"
        yield Skipped(reason, splits=splits, cause="inapplicable")
    if not (time_name and sample_pair in period_counts.untimed_counts):
        return
    reference_count, current_count = period_counts.untimed_counts[sample_pair]
    if not dataset.has_column(splits[0], time_name):
        reason = f"{name} was not scanned by period; export it with {time_name}"
        yield Skipped(reason, splits=splits, cause="undeclared")
    elif reference_count == dataset.size(split_pair.reference_segments):
        reference_name = format_reference_name(split_pair)
        reason = f"{name} was not scanned by period, since no row of {reference_name} has a valid {time_name}"
        yield Skipped(f"{reason}; fill it in", splits=splits)
    elif current_count:
        is_common = current_count >= MIN_PRINTED_UNTIMED_FRACTION * dataset.size(split_pair.current_segments)
        cause: SkipCause = "unexamined" if is_common else "search-limit"
        reason = (
            f"{format_count(current_count, 'row')} of {name} without a valid {time_name} "
            f"{pluralize(current_count, 'was', 'were')} not scanned by period; fill it in"
        )
        yield Skipped(reason, splits=splits, cause=cause)


def report_unscanned_content(sample_pair: SamplePair) -> Iterator[Skipped]:
    """Report the text and vector features of a sample pair with periods, whose content is only compared whole."""
    if names := [column.name for column in sample_pair.features if column.kind in ("text", "vector")]:
        yield Skipped(
            f"the content of {format_list(names)} was not scanned by period; "
            "to include it, add a numeric or categorical summary of it",
            columns=tuple(names),
            cause="search-limit",
        )


def report_unscanned_features(counts: FeaturePeriodCounts) -> Iterator[Skipped]:
    """Report that the scan for concept shift had more features than its model takes."""
    if sum(not entry.marginal.is_flag for entry in counts.marginal_counts) > MAX_SCANNED_FEATURES:
        yield Skipped(
            f"only the {MAX_SCANNED_FEATURES} most predictive features were scanned by period; "
            "to scan the others, list these under `not_features`",
            cause="search-limit",
        )
