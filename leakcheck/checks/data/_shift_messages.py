"""The messages and charts that the shift checks share. They describe a shift in the column's own units."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.marginals import Aspect, Marginal, compute_text_lengths
from leakcheck.analysis.shift.sample_pairs import SamplePair, SplitPair
from leakcheck.analysis.shift.units import UnitConversion, find_unit_conversion
from leakcheck.analysis.shift.vectors import compute_vector_norms
from leakcheck.analysis.shift.vocabulary import WordChange
from leakcheck.checks.data._finding_limits import MAX_CATEGORY_CHARACTERS, MAX_CHART_BARS
from leakcheck.core.text import format_list, format_number, format_percent
from leakcheck.findings import BarChartData, ScatterChartData
from leakcheck.stats.arrays import Bools, Floats
from leakcheck.stats.bins import BinnedColumn
from leakcheck.stats.dependence import SamplingDesign
from leakcheck.tables.redaction import Redactor
from leakcheck.tables.target import Target

# A shift is described by one value, or by the median, if that explains this fraction of the distance.
MIN_EXPLAINED_FRACTION = 0.6
# A category has vanished if it has no row where this many were expected.
MIN_VANISHED_ROWS = 10
QUINTILE_LABELS = ("lowest quintile", "second", "middle", "fourth", "highest quintile")
MAX_POINTS_PER_SERIES = 150
# Lower bounds on permutation importance: the fraction of the predictions' variance that shuffling a column changes.
IMPORTANCE_LEVELS = ((0.2, "high"), (0.02, "moderate"), (0, "low"))
INCONCLUSIVE_SHIFT_FIX = "expect the score to vary from one set of groups, or one period, to the next"
# Each completes the sentence "<column> ... in 20% of rows".
FLAG_PHRASES: dict[Aspect, str] = {
    "is blank": "is missing",
    "holds digits": "contains digits",
    "holds capitals": "contains uppercase letters",
    "goes beyond ASCII": "contains non-ASCII characters",
}
# Each completes the sentence "<column> ... in test than in train".
CONTENT_PHRASES: dict[Aspect, str] = {
    "vocabulary": "has different words",
    "direction": "has vectors in a different region",
    "isolation": "has vectors at a different distance from their nearest known neighbors",
}


class ShiftDescription(Struct, frozen=True):
    """The text and chart for one column's finding."""

    message: str
    details: tuple[str, ...] = ()
    chart_data: BarChartData | None = None


def format_reference_name(split_pair: SplitPair) -> str:
    """Return the phrase that completes "age is higher in <current_name> than in ..."."""
    return "its training rows" if split_pair.is_fold else format_list(split_pair.reference_names)


def format_split_pair(split_pair: SplitPair) -> str:
    """Return a phrase such as "train and test" or "fold 3 and its training rows"."""
    reference_name, current_name = format_reference_name(split_pair), split_pair.current_name
    return f"{current_name} and {reference_name}" if split_pair.is_fold else f"{reference_name} and {current_name}"


def format_comparison(split_pair: SplitPair) -> str:
    """Return a phrase such as "in test than in train"."""
    return f"in {split_pair.current_name} than in {format_reference_name(split_pair)}"


def get_loss_name(target: Target) -> str:
    """Return the usual name of the squared error for the task of `target`."""
    return "mean squared error" if target.task == "numeric" else "Brier score"


def describe_marginal_shift(marginal: Marginal, sample_pair: SamplePair, redactor: Redactor) -> ShiftDescription:
    """Describe the shift in any aspect of a feature."""
    name, binned, split_pair = marginal.name, marginal.binned, sample_pair.split_pair
    if marginal.is_flag:
        statement = f"{name} {FLAG_PHRASES[marginal.aspect]}"
        return ShiftDescription(_format_rate_change(statement, binned.fractions[:, 1], split_pair))
    if marginal.aspect == "levels":
        assert binned.levels is not None
        categories = sample_pair.sample.get_categories(name).dictionary.take(binned.levels).to_pylist()
        return describe_category_shift(name, categories, binned, split_pair, redactor)
    if marginal.aspect == "length":
        reference, current = sample_pair.split_and_sort(compute_text_lengths(name, sample_pair))
        return ShiftDescription(_format_numeric_shift(f"the length of {name}", reference, current, binned, split_pair))
    if marginal.aspect == "norm":
        reference, current = sample_pair.split_and_sort(
            compute_vector_norms(name, sample_pair.sample)[sample_pair.row_indices]
        )
        return ShiftDescription(_format_numeric_shift(f"the norm of {name}", reference, current, binned, split_pair))
    if marginal.aspect in CONTENT_PHRASES:
        return ShiftDescription(
            f"{name} {CONTENT_PHRASES[marginal.aspect]} {format_comparison(split_pair)}: "
            f"about {format_percent(binned.distance)} of the rows or more have shifted",
            chart_data=_build_score_chart(marginal, split_pair),
        )
    return describe_numeric_shift(name, sample_pair.get_numbers(name), binned, sample_pair, redactor)


def _build_score_chart(marginal: Marginal, split_pair: SplitPair) -> BarChartData:
    """Plot each sample's rows by quintile of the score that was tested, which reveals no word or vector."""
    quintiles = (marginal.binned.midranks * len(QUINTILE_LABELS)).astype(int)
    reference, current = (marginal.binned.fractions @ np.eye(len(QUINTILE_LABELS))[quintiles]).tolist()
    series = {format_reference_name(split_pair): tuple(reference), split_pair.current_name: tuple(current)}
    title = f"Rows by quintile of {'an' if marginal.aspect == 'isolation' else 'a'} {marginal.aspect} score"
    return BarChartData(f"{title} of {marginal.name}", QUINTILE_LABELS, series, is_fraction=True)


def describe_importance(name: str, importances: Mapping[str, float]) -> tuple[str, ...]:
    """Return a detail on the column's importance in the reference model, if `importances` has it."""
    if name not in importances:
        return ()
    level = next(level for min_importance, level in IMPORTANCE_LEVELS if importances[name] >= min_importance)
    return (f"{name} has {level} feature importance in the reference model",)


def describe_word_changes(
    name: str, changes: Sequence[WordChange], split_pair: SplitPair, redactor: Redactor
) -> tuple[str, ...]:
    """Return one detail for each of `changes`, if the words may be displayed."""
    if changes and not redactor.can_show_columns(name):
        return ("`--show-values` lists the words whose frequency changed most",)
    return tuple(
        _format_rate_change(f"{change.word[:MAX_CATEGORY_CHARACTERS]!r} is", np.array(change.fractions), split_pair)
        for change in changes
    )


def describe_numeric_shift(
    name: str, values: Floats, binned: BinnedColumn, sample_pair: SamplePair, redactor: Redactor
) -> ShiftDescription:
    """Describe the shift in `values`, which has one entry per row of `sample_pair`, and any change of unit."""
    split_pair = sample_pair.split_pair
    reference, current = sample_pair.split_and_sort(values)
    if not (len(reference) and len(current)):
        empty_name = split_pair.current_name if len(reference) else format_reference_name(split_pair)
        return ShiftDescription(f"{name} has no finite value in {empty_name}")
    if not redactor.can_show_columns(name):
        return ShiftDescription(f"{name} is distributed differently {format_comparison(split_pair)}")
    conversion = find_unit_conversion(reference, current)
    details = (format_conversion(conversion),) if conversion else ()
    return ShiftDescription(_format_numeric_shift(name, reference, current, binned, split_pair), details)


def describe_category_shift(
    name: str, categories: Sequence[str], binned: BinnedColumn, split_pair: SplitPair, redactor: Redactor
) -> ShiftDescription:
    """Describe the category whose frequency changed most. `categories` names the first bins of `binned`."""
    row_counts = binned.counts.sum(axis=0)
    labels = {
        index: category[:MAX_CATEGORY_CHARACTERS]
        for index, category in enumerate(categories)
        if redactor.can_show_category(name, row_counts[index])
    }
    changes = _compute_bin_changes(binned)
    # A category that vanished is the cause, even if the others gained more rows from it.
    is_vanished = (binned.counts[1] == 0) & (binned.fractions[0] * binned.counts[1].sum() >= MIN_VANISHED_ROWS)
    top_bin = int(np.argmax(changes * (1 + is_vanished * (binned.fractions[1].max() < 1))))
    placeholder = "a rare category" if redactor.can_show_columns(name) else "a private category"
    top_label = repr(labels[top_bin]) if top_bin in labels else placeholder
    chart_bins = sorted(sorted(labels, key=lambda index: -changes[index])[:MAX_CHART_BARS])
    reference, current = map(tuple, binned.fractions[:, chart_bins].tolist())
    series = {format_reference_name(split_pair): reference, split_pair.current_name: current}
    chart_labels = tuple(labels[index] for index in chart_bins)
    chart_data = BarChartData(f"Distribution of {name}", chart_labels, series, is_fraction=True)
    message = _format_rate_change(f"{name} is {top_label}", binned.fractions[:, top_bin], split_pair)
    return ShiftDescription(message, chart_data=chart_data if chart_bins else None)


def build_scatter_chart(
    names: Sequence[str], series_masks: Mapping[str, Bools], sample_pair: SamplePair, redactor: Redactor
) -> ScatterChartData | None:
    """Plot a subsample of each series on the first two displayable numeric columns of `names`, if there are two."""
    # `names` may include a date for its missing values, but Unix seconds make no useful axis.
    numeric_names = {column.name for column in sample_pair.features if column.kind == "number"}
    axis_names = [name for name in names if name in numeric_names and redactor.can_show_columns(name)][:2]
    if len(axis_names) < 2:
        return None
    points = np.column_stack([sample_pair.get_numbers(name) for name in axis_names])
    series = {}
    for label, mask in series_masks.items():
        shuffled = np.random.default_rng(0).permutation(points[mask & np.isfinite(points).all(axis=1)])
        series[label] = tuple(map(tuple, shuffled[:MAX_POINTS_PER_SERIES].tolist()))
    x_name, y_name = axis_names
    return ScatterChartData(f"{y_name} against {x_name}", x_name, y_name, series)


def describe_row_dependence(design: SamplingDesign) -> str:
    """Explain why a difference that would be significant for independent rows is not."""
    if design.is_time_ordered or design.groupings:
        units = " or ".join(["groups"] * bool(design.groupings) + ["periods"] * design.is_time_ordered)
        return f"there are too few {units} for the difference to be significant"
    return "adjacent rows are too correlated for the difference to be significant"


def describe_missing_target(split_pair: SplitPair, target: Target) -> str:
    """Return the skip reason for a current sample without target values."""
    return f"{split_pair.current_name} has no target values to compare; add {target.name} to it once they are known"


def _compute_bin_changes(binned: BinnedColumn) -> Floats:
    """Return the absolute change in each bin's fraction, with ties broken in favor of the rarer bin."""
    changes: Floats = np.abs(binned.fractions[1] - binned.fractions[0]) * (1 - 1e-6 * binned.pooled_fractions)
    return changes


def _format_rate_change(statement: str, fractions: Floats, split_pair: SplitPair) -> str:
    reference_rate, current_rate = map(format_percent, fractions)
    return (
        f"{statement} in {current_rate} of rows in {split_pair.current_name}, "
        f"against {reference_rate} in {format_reference_name(split_pair)}"
    )


def _format_numeric_shift(
    name: str, reference: Floats, current: Floats, binned: BinnedColumn, split_pair: SplitPair
) -> str:
    """Describe a shift by the first of these that explains it: one value, the median, the spread, or a threshold."""
    assert binned.edges is not None
    cdf_differences = np.abs(np.cumsum(binned.fractions[1] - binned.fractions[0]))
    values = np.union1d(reference, current)
    bin_ids = np.searchsorted(binned.edges, values, side="right")
    single_value_changes = _compute_bin_changes(binned) * (np.bincount(bin_ids, minlength=len(cdf_differences)) == 1)
    if single_value_changes.max() >= MIN_EXPLAINED_FRACTION * binned.distance:
        top_bin = int(np.argmax(single_value_changes))
        statement = f"{name} is {format_number(values[bin_ids == top_bin][0])}"
        return _format_rate_change(statement, binned.fractions[:, top_bin], split_pair)
    (old_low, old_median, old_high), (new_low, new_median, new_high) = (
        sample[(np.array([0.1, 0.5, 0.9]) * len(sample)).astype(int)] for sample in (reference, current)
    )
    median_bin = np.argmin(np.abs(np.cumsum(binned.pooled_fractions) - 0.5))
    if old_median != new_median and cdf_differences[median_bin] >= MIN_EXPLAINED_FRACTION * cdf_differences.max():
        return (
            f"{name} is {'higher' if new_median > old_median else 'lower'} {format_comparison(split_pair)}: "
            f"its median is {format_number(new_median)}, against {format_number(old_median)}"
        )
    is_wider = new_low < old_low and new_high > old_high
    if is_wider or (new_low > old_low and new_high < old_high):
        return (
            f"{name} varies {'more' if is_wider else 'less'} {format_comparison(split_pair)}: "
            f"its 10th to 90th percentile range is {format_number(new_low)} to {format_number(new_high)}, "
            f"against {format_number(old_low)} to {format_number(old_high)}"
        )
    edge_index = int(np.argmax(cdf_differences[:-1]))
    threshold = values[max(np.searchsorted(values, binned.edges[edge_index]) - 1, 0)]
    fractions_above = binned.fractions[:, edge_index + 1 :].sum(axis=1)
    return _format_rate_change(f"{name} is above {format_number(threshold)}", fractions_above, split_pair)


def format_conversion(conversion: UnitConversion) -> str:
    """Return the detail that names a change of unit."""
    steps = [f"times {format_number(conversion.factor)}"] if conversion.factor != 1 else []
    if conversion.offset:
        steps.append(f"{'plus' if conversion.offset > 0 else 'minus'} {format_number(abs(conversion.offset))}")
    return (
        f"this looks like a change of unit: the old values {' '.join(steps)}, "
        f"as from {conversion.source_unit} to {conversion.result_unit}"
    )
