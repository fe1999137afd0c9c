"""Features that equal a statistic of the target over the row's calendar period."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import log

import numpy as np
from msgspec import Struct
lazy import pandas as pd

from leakcheck.analysis.temporal.series.calendar_cells import CALENDAR_PERIODS, RECURRING_PERIODS, CalendarCells
from leakcheck.analysis.temporal.series.definitions import Aggregate, CalendarDefinition, MatchExamples, SeriesLeak
from leakcheck.analysis.temporal.series.keys import compute_series_keys
from leakcheck.analysis.temporal.series.links import Link, fit_links
from leakcheck.stats.arrays import Floats, subsample_evenly
from leakcheck.stats.hashing import hash_uniform
from leakcheck.stats.information import bound_sign_test
from leakcheck.stats.ordering import compute_exception_penalty
from leakcheck.stats.precision import infer_precision
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.rows import Rows
from leakcheck.tables.target import Target

STATISTICS: tuple[Aggregate, ...] = ("mean", "sum", "median", "max", "min", "std")
# Whole cells are sampled to about this many rows, of which only four columns are gathered.
MAX_CELL_ROWS = 2_000_000
MAX_TESTED_CELLS = 1_000
# Cells at the ends of a series, and at a gap between splits, often lost rows after the feature was computed.
MIN_MATCHED_FRACTION = 0.5
# A monotone link fits any two trends, so it needs nearly all cells, and must fail on the previous periods' values.
MIN_MONOTONE_FRACTION = 0.8
MAX_ALTERNATIVE_FRACTION = 0.5
# The number of parameters that each link fits.
_PARAMETER_COUNTS = {"identity": 0, "logarithm": 1, "affine": 2}


class _CellMatch(Struct, frozen=True):
    statistic: Aggregate
    link: Link
    log_p_value: float
    examples: MatchExamples


def find_calendar_leak(
    dataset: Dataset, target: Target, name: str, cells: CalendarCells, feature_count: int, seed: int
) -> SeriesLeak | None:
    """Compare the column `name` with the target's statistics over `cells`, in one pass over the dataset."""
    rate = MAX_CELL_ROWS / int(dataset.segment_sizes.sum())
    read_cells = partial(_read_cells, cells, target, name, dataset.layout.parts_of("train"), rate, seed)
    frame = pd.concat(dataset.scan(read_cells, {cells.time_column.name, *cells.key, target.name, name}))
    match = next(_match_statistics(frame, cells.period in RECURRING_PERIODS), None)
    if match is None:
        return None
    values = frame.groupby(["series", "period"]).target.transform(match.statistic).to_numpy()
    is_match = match.link.match_rows(values, frame.feature.to_numpy()) & frame.target.notna().to_numpy()
    return SeriesLeak(
        name,
        target.name,
        cells.key,
        CalendarDefinition(match.statistic, cells.period),
        match.link.kind,
        "own-target",
        frame.index.to_numpy()[is_match],
        int(frame.feature.count()),
        rate < 1,
        match.log_p_value + log(feature_count * len(CALENDAR_PERIODS) * len(STATISTICS)),
        match.examples,
    )


def _read_cells(
    cells: CalendarCells, target: Target, name: str, train_segments: Sequence[int], rate: float, seed: int, rows: Rows
) -> pd.DataFrame:
    rows = rows.take(~np.isnan(cells.time_column.read_times(rows)))
    rows = rows.take(hash_uniform(cells.compute_cells(rows), seed) < rate)
    columns = {
        "series": compute_series_keys(cells.key, rows),
        "period": cells.compute_periods(rows),
        "target": target.read_values(rows),
        "feature": rows.get_numbers(name),
        "is_train": rows.is_in_segments(train_segments),
    }
    return pd.DataFrame(columns, index=rows.positions)


def _match_statistics(frame: pd.DataFrame, is_recurring: bool) -> Iterator[_CellMatch]:
    """Yield the statistics that the feature equals, those with the simplest link first."""
    grouped = frame.assign(train_target=frame.target.where(frame.is_train)).groupby(["series", "period"])
    table, feature = grouped.target.agg([*STATISTICS, "count"]), grouped.feature.median().to_numpy()
    train_table, previous_table = grouped.train_target.agg([*STATISTICS, "count"]), table.groupby("series").shift()
    # A cell with one target value would match any copy of the target, which the target rules report.
    tested = subsample_evenly(np.flatnonzero((table["min"] < table["max"]) & np.isfinite(feature)), MAX_TESTED_CELLS)
    if len(tested) < 2:
        return
    feature, is_held_out = feature[tested], (table["count"] > train_table["count"]).to_numpy()[tested]
    periods = table.index.get_level_values("period").to_numpy()[tested]
    precision, matches = infer_precision(feature), []
    for statistic in STATISTICS:
        values, train_values, previous = (
            item[statistic].to_numpy()[tested] for item in (table, train_table, previous_table)
        )
        for link in fit_links(values, feature, precision, 0):
            is_match = link.match_rows(values, feature)
            own_count = is_match[is_held_out].sum()
            train_count = link.match_rows(train_values, feature)[is_held_out].sum()
            # An encoding that was learned from the training rows is no leak.
            is_encoding = own_count <= train_count and (is_recurring or train_count > 0)
            if link.kind != "identity" and any(_is_rescaling(other, feature) for other in (periods, previous)):
                continue
            if link.kind == "monotone" and _is_trend(periods, feature):
                continue
            if not is_encoding and (log_p_value := _test_link(link, values, previous, feature)) < 0:
                matches.append(_CellMatch(statistic, link, log_p_value, MatchExamples(feature, values, previous)))
    yield from sorted(matches, key=lambda match: (_PARAMETER_COUNTS.get(match.link.kind, np.inf), match.log_p_value))


def _is_rescaling(values: Floats, feature: Floats) -> bool:
    """Return whether `feature` is about linear in `values`, as a calendar field is in any statistic of a trend."""
    is_present = np.isfinite(values)
    values, feature = values[is_present], feature[is_present]
    links = fit_links(values, feature, infer_precision(feature), 0, allow_monotone=False) if len(values) else ()
    return any(link.match_rows(values, feature).mean() >= MIN_MATCHED_FRACTION for link in links)


def _is_trend(periods: Floats, feature: Floats) -> bool:
    """Return whether `feature` moves one way with `periods`, which makes it monotone in any statistic of a trend."""
    signs = np.sign(np.diff(feature) * np.diff(periods))
    return bool(abs(signs.sum()) >= MIN_MONOTONE_FRACTION * np.count_nonzero(signs))


def _test_link(link: Link, values: Floats, previous: Floats, feature: Floats) -> float:
    """Return the log p-value of `link`, or 0 if the `previous` period's statistic fits the feature nearly as well."""
    is_match, has_previous = link.match_rows(values, feature), np.isfinite(previous)
    min_fraction = MIN_MONOTONE_FRACTION if link.kind == "monotone" else MIN_MATCHED_FRACTION
    if is_match.mean() < min_fraction or not feature.std():
        return 0
    precision = infer_precision(feature)
    is_alternative = link.match_rows(previous, feature)
    if link.kind == "monotone":
        # A link that is fitted to each series' first periods too would make the comparison unfair.
        if not has_previous.any():
            return 0
        *_, alternative = fit_links(previous[has_previous], feature[has_previous], precision, 0)
        is_match, is_alternative = is_match & has_previous, alternative.match_rows(previous, feature)
    if is_alternative.sum() > MAX_ALTERNATIVE_FRACTION * is_match.sum():
        return 0
    wins, losses = is_match & ~is_alternative & has_previous, is_alternative & ~is_match
    log_p_value = bound_sign_test(int(wins.sum()), int(losses.sum()))
    if link.kind == "monotone":
        return log_p_value
    # Few cells suffice if the feature has many digits: each matches by chance with about this probability.
    chance = min(2 * float(precision.compute_error_bound(feature).mean() / feature.std()), 1)
    free_count = max(len(np.unique(feature[is_match])) - _PARAMETER_COUNTS[link.kind], 0)
    return min(log_p_value, free_count * log(chance) + compute_exception_penalty(int((~is_match).sum()), len(feature)))
