"""Time gaps: periods without rows inside a split or a backtest window."""

from collections.abc import Iterator

from leakcheck.analysis.temporal.periods import TimeRanges
from leakcheck.checks import check
from leakcheck.core.facts import Lazy, UnavailableError
from leakcheck.core.text import format_count, format_list
from leakcheck.findings import Examined, Finding, Skipped, TimelineData, TimelineSpan
from leakcheck.splits.backtests.plan import BacktestPlan
from leakcheck.splits.time_gaps import TimeGap, find_time_gaps, has_integer_encoded_dates
from leakcheck.tables.dataset import Dataset
lazy from leakcheck.splits.interarrival_times import MAX_TIME_GAPS, MIN_EVENT_COUNT


@check("time-hole")
def check_time_hole(
    time_ranges: TimeRanges, dataset: Dataset, backtest_plan: Lazy[BacktestPlan], alpha: float, min_share: float
) -> Iterator[Finding | Examined | Skipped]:
    """Report each significant time gap that covers more than `min_share` of a split or a backtest window."""
    time_column = time_ranges.time_column
    if has_integer_encoded_dates(time_column):
        raise UnavailableError(f"{time_column.name} seems to hold dates as numbers; set `read.date_format`")
    segments_by_split = {split: dataset.layout.parts_of(split) for split in dataset.layout.splits if split != "deploy"}
    spans = {
        split: time_ranges.build_span(split, segment_ids)
        for split, segment_ids in segments_by_split.items()
        if time_ranges.count_rows(segment_ids)
    }
    plan = backtest_plan.get_optional()
    search = plan.gap_search if plan else find_time_gaps(dataset.table, time_column, alpha)
    if search.time_count < MIN_EVENT_COUNT:
        yield Skipped(
            f"{time_column.name} has under {MIN_EVENT_COUNT} distinct times, too few to tell a gap from chance",
            cause="inapplicable",
        )
        return

    def list_affected_splits(gap: TimeGap) -> list[str]:
        return [name for name, span in spans.items() if gap.compute_overlap_fraction(span.start, span.end) > min_share]

    yield Examined(sum(span.row_count for span in spans.values()))
    if untested := [gap for gap in search.untested if list_affected_splits(gap)]:
        yield Skipped(
            f"{format_count(len(untested), 'long gap')} in {time_column.name} may be outages or routine, as at most "
            f"{MAX_TIME_GAPS} are tested; inspect the one after {time_column.format_time(untested[0].start)} first"
        )
    for gap in search.gaps:
        splits = list_affected_splits(gap)
        backtest_names = (
            [backtest.name for backtest in plan.backtests_with_holdout if gap in plan.find_overlapping_gaps(backtest)]
            if plan
            else []
        )
        if splits or backtest_names:
            timeline = plan.build_timeline() if plan else _build_timeline(spans, gap)
            duration = f" for {time_column.format_duration(gap.end - gap.start)}" if time_column.is_datetime else ""
            yield Finding(
                f"there are no rows{duration} inside {format_list(backtest_names or splits)}, "
                f"between {time_column.format_time(gap.start)} and {time_column.format_time(gap.end)}",
                location=dataset.get_split_location([*splits, "train"][0]),
                splits=tuple(splits or ["train"]),
                columns=(time_column.name,),
                details=(f"the longest normal interval is {time_column.format_duration(gap.max_normal_interval)}",),
                evidence={"start": time_column.serialize_time(gap.start), "end": time_column.serialize_time(gap.end)},
                exhibit=timeline if time_column.is_datetime else None,
            )


def _build_timeline(spans: dict[str, TimelineSpan], gap: TimeGap) -> TimelineData:
    tracks = {**spans, "no rows": TimelineSpan("hole", gap.start, gap.end, 0)}
    return TimelineData("The period of each split", {name: (span,) for name, span in tracks.items()})
