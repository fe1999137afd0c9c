"""The details of an `extrapolation` finding, and the findings for features that grow with time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from copy import replace

import numpy as np

from leakcheck.analysis.shift.alignment import LevelAlignment
from leakcheck.analysis.shift.joint_regions import EmptyRegion
from leakcheck.analysis.shift.marginal_regions import InteriorGap, OutOfRange, Region, UnseenCategory
from leakcheck.analysis.shift.out_of_support import (
    MIN_TYPICAL_FRACTION,
    OutOfSupportRows,
    RegionCount,
    RegionTest,
    find_out_of_support_rows,
)
from leakcheck.analysis.shift.sample_pairs import SamplePair
from leakcheck.analysis.shift.time_trends import find_counter_regions
from leakcheck.analysis.shift.vectors import IsolatedVectors
from leakcheck.checks.data._shift_coverage import report_skipped_columns
from leakcheck.checks.data._shift_messages import describe_row_dependence, format_reference_name
from leakcheck.core.text import format_count, format_list, format_number, format_percent
from leakcheck.findings import Finding, Skipped
from leakcheck.stats.arrays import argsort_descending
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.profile import Profile
from leakcheck.tables.redaction import Redactor
from leakcheck.tables.row_references import locate_rows

MAX_DETAILS = 5
MAX_CITED_ROWS = 3
CHANCE_FIX = "nothing, unless these rows matter; `--rows` lists them"
TREND_FIX = (
    "cap {name}, or replace it with a rate or a difference that does not follow time; retraining only delays this"
)


def explain_note(counts: Sequence[RegionCount], fraction: float, test: RegionTest) -> tuple[str, str]:
    """Return the clause that ends the message of a note on `fraction` of the rows, and the note's fix."""
    if any(map(test.is_far, counts)):
        return "and some of them far outside", "check the farthest values for errors; `--rows` gives each distance"
    coverage_fix = "collect data that covers these rows before you rely on their predictions; `--rows` lists them"
    if any(map(test.is_significant_if_independent, counts)):
        return f"but {describe_row_dependence(test.sample_pair.design)}", coverage_fix
    if fraction >= MIN_TYPICAL_FRACTION:
        return "but there are too few rows to tell whether the distribution changed", coverage_fix
    return "as can happen by chance", CHANCE_FIX


def describe_region(region: Region, redactor: Redactor) -> str:
    """Return a statement that is true of every row in `region`."""
    names, can_show_values = format_list(region.columns), redactor.can_show_columns(*region.columns)
    match region:
        case OutOfRange():
            direction, extreme = ("above", "highest") if region.direction > 0 else ("below", "lowest")
            bound = f"{format_number(region.bound)}, the {extreme}" if can_show_values else f"the {extreme} value"
            return f"{names} is {direction} {bound} seen"
        case InteriorGap(low=low, high=high) if can_show_values:
            return f"{names} is between {format_number(low)} and {format_number(high)}, where no value was seen"
        case InteriorGap():
            return f"{names} is in a gap between the values seen"
        case UnseenCategory():
            return f"{names} has an unseen category"
        case IsolatedVectors():
            return f"{names} is far from the vectors seen"
        case EmptyRegion():
            return f"{names} have a combination of values that was rarely or never seen"
        case _:  # ConstraintViolation
            return f"{names} violate a constraint that otherwise holds"


def describe_counts(counts: Sequence[RegionCount], outside: OutOfSupportRows, redactor: Redactor) -> list[str]:
    """Return lines for the first of `counts`, and one for the other rows. Each row is counted in one line."""
    assigned_counts = np.bincount(outside.region_indices, minlength=len(outside.region_counts)).tolist()

    def get_line_key(count: RegionCount) -> object:
        """Multivariate regions of the same columns share a line."""
        columns = count.region.columns
        return frozenset(columns) if len(columns) > 1 else describe_region(count.region, redactor)

    row_counts = Counter[object]()
    for count, assigned_count in zip(outside.region_counts, assigned_counts, strict=True):
        if assigned_count:
            row_counts[get_line_key(count)] += assigned_count
    lines: dict[object, str] = {}
    for count in counts:
        if len(lines) < MAX_DETAILS and (key := get_line_key(count)) not in lines:
            lines[key] = _describe_count(count, row_counts.pop(key, 0), redactor)
    if not (other_count := row_counts.total()):
        return list(lines.values())
    others = [count for count in outside.region_counts if count.row_count and row_counts[get_line_key(count)]]
    names = format_list(list(dict.fromkeys(name for count in others for name in count.region.columns)))
    reason = describe_region(others[0].region, redactor) if len(others) == 1 else f"there are other reasons, in {names}"
    return [*lines.values(), f"in {format_count(other_count, 'row')}, {reason}"]


def _describe_count(count: RegionCount, assigned_count: int, redactor: Redactor) -> str:
    """Describe a region, which is the farthest one for `assigned_count` rows."""
    region, reason = count.region, describe_region(count.region, redactor)
    if isinstance(region, OutOfRange) and redactor.can_show_columns(*region.columns):
        value = region.compute_value_at(count.max_distance)
        reason += f"; it reaches {format_number(value) if np.isfinite(value) else 'infinity'}"
    if not assigned_count:
        return f"{reason} (only in rows that are counted under another reason)"
    shared_count = count.row_count - assigned_count
    suffix = f" (and in {shared_count:,} more, counted under another reason)" if shared_count > 0 else ""
    return f"in {format_count(assigned_count, 'row')}, {reason}{suffix}"


def cite_farthest_rows(outside: OutOfSupportRows, dataset: Dataset) -> str:
    """Return the detail that gives the positions of the farthest rows."""
    positions = outside.positions[argsort_descending(outside.distances)[:MAX_CITED_ROWS]]
    return f"for example, {format_list(locate_rows(dataset, positions).format_references())}"


def describe_time_trend(count: RegionCount) -> str:
    """Return the detail for a range that a feature leaves because of its trend."""
    assert isinstance(count.region, OutOfRange)
    verb = "grows" if count.region.direction > 0 else "falls"
    return f"{count.region.columns[0]} {verb} with time, so later rows will lie ever farther outside"


def report_counters(
    sample_pair: SamplePair, dataset: Dataset, profile: Profile, alignment: LevelAlignment, redactor: Redactor
) -> Iterator[Finding | Skipped]:
    """Report each undeclared time or counter that deploy takes past its range, and skip the other identifiers."""
    split_pair = sample_pair.split_pair
    regions = find_counter_regions(sample_pair, profile) if split_pair.is_deploy else []
    skipped = tuple(
        column for column in sample_pair.identifiers if not any(column.name in region.columns for region in regions)
    )
    yield from report_skipped_columns(replace(sample_pair, identifiers=skipped))
    if not regions:
        return
    outside = find_out_of_support_rows(regions, split_pair.current_segments, dataset, alignment)
    for region, count in zip(regions, outside.region_counts, strict=True):
        if not count.row_count:
            continue
        name, fraction = region.columns[0], count.row_count / dataset.size(split_pair.current_segments)
        bound = f"{format_number(region.bound)}, the highest" if redactor.can_show_columns(name) else "the highest"
        yield Finding(
            f"{name} is above {bound} value in {format_reference_name(split_pair)}, "
            f"in {format_count(count.row_count, 'row')} of deploy ({format_percent(fraction)})",
            location=dataset.get_split_location("deploy"),
            splits=split_pair.splits,
            columns=(name,),
            count=count.row_count,
            details=(f"{name} grows with time, as a date or a counter does, and is a feature",),
            fix=f"remove {name} from the model; if the model does not read it, list it under `not_features`",
            evidence={"share": fraction, "grows_with_time": [name]},
        )
