"""The tracks of the report's timeline: the windows of each backtest, or else the time range of each split."""

from collections.abc import Iterator

from msgspec.structs import replace

from leakcheck.analysis.temporal.periods import TimeRanges
from leakcheck.core.text import format_count
from leakcheck.findings import TimelineSpan
from leakcheck.splits.backtests.plan import Backtest, BacktestPlan
from leakcheck.splits.backtests.windows import TimeWindow
from leakcheck.tables.layout import Layout


def build_tracks(
    layout: Layout, time_ranges: TimeRanges, plan: BacktestPlan | None
) -> dict[str, tuple[TimelineSpan, ...]]:
    """Return one track per backtest of `plan` and for deploy, or without a plan, one per split."""
    tracks = dict(plan.build_timeline().tracks) if plan else {}
    # The timeline lists the backtests in this order, and then the refit.
    for name, backtest in zip(list(tracks), plan.backtests_with_holdout if plan else (), strict=False):
        assert plan
        tracks[name] = tuple(_iter_annotated_spans(plan, backtest, tracks[name]))
    # Oldest first, so that the tracks descend the page as time advances.
    tracks = dict(sorted(tracks.items(), key=lambda track: max(span.end for span in track[1])))
    for split in layout.splits:
        segments = layout.parts_of(split)
        if (row_count := time_ranges.count_rows(segments)) and (split == "deploy" or not plan):
            tracks[split] = (
                TimelineSpan(split, time_ranges.get_min_time(segments), time_ranges.get_max_time(segments), row_count),
            )
    return tracks


def _iter_annotated_spans(
    plan: BacktestPlan, backtest: Backtest, spans: tuple[TimelineSpan, ...]
) -> Iterator[TimelineSpan]:
    """Yield `spans` with the rows that each window excludes, and with the gap between the two windows."""
    (train, held_out, *holes), counts = spans, plan.count_excluded_rows(backtest)

    def describe_exclusions(**phrases: str) -> tuple[str, ...]:
        return tuple(f"{format_count(counts[key], 'row')} {phrase}" for key, phrase in phrases.items() if counts[key])

    remarks = describe_exclusions(late_outcomes="purged, as the target was not yet known", thinned="subsampled away")
    yield replace(train, remarks=remarks)
    if train.end < held_out.start:
        row_count = plan.count_rows(TimeWindow(train.end, held_out.start))
        remarks = (
            plan.time_column.format_duration(held_out.start - train.end),
            f"{format_count(row_count, 'row')} purged",
        )
        yield TimelineSpan("gap", train.end, held_out.start, 0, remarks)
    yield replace(
        held_out, remarks=describe_exclusions(seen_before="excluded, as the group or record was seen earlier")
    )
    yield from holes
