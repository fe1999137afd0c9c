"""The chart data of target leaks."""

import numpy as np

from leakcheck.analysis.target.formulas.terms import Formula
from leakcheck.analysis.target.leaks import (
    BinnedTarget,
    ClassImputation,
    Inequality,
    MonotoneTransform,
    NoisyTarget,
    PureSubset,
    Recoding,
    SubgroupLeak,
    TargetLeak,
    TextMarker,
)
from leakcheck.checks.data._target_values import SampleValueFormatter
from leakcheck.findings import BarChartData, ChartData, ScatterChartData
from leakcheck.stats.arrays import argsort_descending, select_finite

MAX_CHART_POINTS = 200
MAX_CHART_BARS = 8


def build_leak_chart(formatter: SampleValueFormatter, leak: TargetLeak) -> ChartData | None:
    """Return the chart of `leak`, or None if it has none or its values are private."""
    if not formatter.can_show_values(*leak.columns):
        return None
    name = leak.columns[0]
    match relation := leak.relation:
        case Formula():
            return _build_scatter_chart(formatter, relation, has_diagonal=True)
        case Inequality(score=Formula() as formula):
            return _build_scatter_chart(formatter, formula)
        case Inequality() | MonotoneTransform() if formatter.sample.columns[name].kind == "number":
            return _build_scatter_chart(formatter, name)
        case NoisyTarget(metric="correlation" | "rank correlation" | "AUC"):
            return _build_scatter_chart(formatter, name)
        case BinnedTarget(view="values", is_sequence_target=False) if not formatter.sample.is_categorical(name):
            return _build_scatter_chart(formatter, name)
        case Recoding() | BinnedTarget():
            return _build_target_mean_chart(formatter, name)
        case PureSubset() | TextMarker():
            return BarChartData(
                f"How often {formatter.format_condition(relation.target_condition)}",
                (formatter.format_subset(name, relation), "other rows"),
                {"development rows": (relation.inside_fraction, relation.outside_fraction)},
                is_fraction=True,
            )
        case SubgroupLeak(subgroup, _, inside, outside):
            labels = formatter.format_subgroup(subgroup), "other rows"
            title = f"Correlation of {name} with the target"
            return BarChartData(title, labels, {"development rows": (inside, outside)})
        case ClassImputation():
            return _build_scatter_chart(formatter, name)
        case _:
            return None


def _build_scatter_chart(
    formatter: SampleValueFormatter, score: str | Formula, has_diagonal: bool = False
) -> ScatterChartData:
    sample, label, target = formatter.sample, formatter.format_score(score), formatter.sample.target.name
    with np.errstate(all="ignore"):  # A formula may be undefined in some rows, which are not plotted.
        values = sample.values[score] if isinstance(score, str) else score.evaluate_on(sample.values)
    indices = np.flatnonzero(np.isfinite(values))[:MAX_CHART_POINTS]
    series = {
        "development rows": tuple(zip(values[indices].tolist(), sample.target_values[indices].tolist(), strict=True))
    }
    return ScatterChartData(f"{target} against {label}", label, target, series, has_diagonal=has_diagonal)


def _build_target_mean_chart(formatter: SampleValueFormatter, name: str) -> BarChartData | None:
    """Return the mean target value of the column's most frequent categories."""
    sample, values, target = formatter.sample, formatter.sample.values[name], formatter.sample.target
    if sample.columns[name].kind != "category" or target.task == "multiclass":
        return None
    codes, counts = np.unique(select_finite(values), return_counts=True)
    top_indices = argsort_descending(counts)[:MAX_CHART_BARS]
    shown_codes = [codes[index] for index in top_indices if formatter.redactor.can_show_category(name, counts[index])]
    if not shown_codes:
        return None
    labels = tuple(formatter.format_value(name, code) for code in shown_codes)
    means = tuple(
        round(float(np.average(sample.target_values, weights=sample.weights * (values == code))), 4)
        for code in shown_codes
    )
    is_binary = target.task == "binary"
    measure = f"Fraction with {target.name} = {formatter.format_value(target.name, 1)}" if is_binary else "Mean target"
    return BarChartData(f"{measure}, by {name}", labels, {"development rows": means}, is_binary)
