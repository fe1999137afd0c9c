"""The messages of target leaks."""

from leakcheck.analysis.target.formulas.terms import Formula
from leakcheck.analysis.target.leaks import (
    BinnedTarget,
    ClassAttribute,
    ClassImputation,
    ColumnEquality,
    ColumnView,
    Conjunction,
    Inequality,
    MonotoneTransform,
    NoisyTarget,
    ProxyRelation,
    PureSubset,
    Recoding,
    SubgroupLeak,
    TargetInText,
    TargetLeak,
    TextMarker,
)
from leakcheck.checks.data._target_values import SampleValueFormatter
from leakcheck.core.text import format_count, format_list, format_percent


def describe_leak(formatter: SampleValueFormatter, leak: TargetLeak) -> str:
    """Return the relation of `leak` as a clause."""
    name, target = leak.columns[0], formatter.sample.target.name
    match relation := leak.relation:
        case Formula():
            return _format_equation(formatter, relation) + _describe_formula_caveat(formatter, relation)
        case Inequality():
            return _describe_inequality(formatter, relation, leak.is_design_column)
        case Conjunction(target_value, conditions):
            clause = " and ".join(map(formatter.format_condition, conditions))
            return f"{target} is {formatter.format_value(target, target_value)} exactly when {clause}"
        case ColumnEquality(target_value, first, second):
            return f"{target} is {formatter.format_value(target, target_value)} exactly when {first} equals {second}"
        case Recoding():
            return _describe_recoding(formatter, name, relation, leak.is_design_column)
        case BinnedTarget():
            return _describe_binned_target(formatter, name, relation)
        case MonotoneTransform(is_increasing):
            return f"{target} {'increases' if is_increasing else 'decreases'} monotonically with {name}"
        case _:
            return _describe_proxy(formatter, leak, relation)


def _describe_proxy(formatter: SampleValueFormatter, leak: TargetLeak, relation: ProxyRelation) -> str:
    name, target = leak.columns[0], formatter.sample.target.name
    match relation:
        case NoisyTarget():
            return _describe_noisy_target(formatter, name, relation)
        case PureSubset() | TextMarker():
            return _describe_subset(formatter, leak, relation)
        case ClassAttribute(view):
            return f"{_format_view(name, view)} is determined by {target}: it has one value for each class"
        case SubgroupLeak(subgroup, inner_leak):
            rows = format_count(int(subgroup.row_mask.sum()), "row")
            condition = formatter.format_subgroup(subgroup)
            return f"only in the {rows} where {condition}: {describe_leak(formatter, inner_leak)}"
        case ClassImputation():
            return _describe_imputation(formatter, leak, relation)
        case TargetInText(chance_fraction):
            return (
                f"{name} contains the value of {target} in {format_percent(leak.match_count / leak.row_count)} of "
                f"{format_count(leak.row_count, 'row')}, against {format_percent(chance_fraction)} by chance"
            )


def format_formula(formatter: SampleValueFormatter, leak: TargetLeak) -> str | None:
    """Return `evidence.formula`, which only the results of the multivariate searches have."""
    if isinstance(leak.relation, Formula):
        return _format_equation(formatter, leak.relation)
    return describe_leak(formatter, leak) if leak.kind in ("comparison", "conditions") else None


def _describe_subset(formatter: SampleValueFormatter, leak: TargetLeak, subset: PureSubset | TextMarker) -> str:
    clause = (
        f"where {formatter.format_subset(leak.columns[0], subset)}, "
        f"{formatter.format_condition(subset.target_condition)} "
        f"in {format_percent(subset.inside_fraction)} of {format_count(leak.row_count, 'row')}, "
        f"against {format_percent(subset.outside_fraction)} of the others"
    )
    if isinstance(subset, TextMarker) and subset.marked_class_count > 1:
        return f"{clause}; at least {subset.marked_class_count:,} of its values have such a marker"
    return clause


def _describe_imputation(formatter: SampleValueFormatter, leak: TargetLeak, imputation: ClassImputation) -> str:
    name, target, fill = leak.columns[0], formatter.sample.target.name, imputation.fills[0]
    groups = f"{'value' if all(fill.low == fill.high for fill in imputation.fills) else 'range'} of {target}"
    groups += f" and {imputation.stratum_column}" if imputation.stratum_column else ""
    clause = (
        f"{name} looks imputed with its {imputation.statistic} for each {groups}, "
        f"which reveals {target} in {format_count(leak.match_count, 'row')}"
    )
    if not (formatter.can_show_values(name) and formatter.redactor.can_show_category(name, fill.row_count)):
        return clause
    low, high = (
        (formatter.format_value(target, fill.low), "")
        if fill.low == fill.high
        else (f"{fill.low:g}", f" to {fill.high:g}")
    )
    return f"{clause}: {fill.value:g} stands for {low}{high}"


def _is_sign_ignored(formatter: SampleValueFormatter, formula: Formula) -> bool:
    return formula.template.link == "log" and bool((formatter.sample.target_values < 0).any())


def _format_equation(formatter: SampleValueFormatter, formula: Formula) -> str:
    target = formatter.sample.target.name
    return f"{f'abs({target})' if _is_sign_ignored(formatter, formula) else target} = {formatter.format_score(formula)}"


def _describe_formula_caveat(formatter: SampleValueFormatter, formula: Formula) -> str:
    template, sample = formula.template, formatter.sample
    caveats = {
        ", with missing values as 0,": any(term.operation == "fill 0" for term in template.terms),
        ", with dates in days,": any(sample.columns[name].storage_type == "date" for name in template.columns),
        ", ignoring signs,": _is_sign_ignored(formatter, formula),
        ", where it is not 0,": template.link in ("log", "inverse") and (sample.target_values == 0).any(),
    }
    return next((caveat for caveat, applies in caveats.items() if applies), "")


def _describe_inequality(formatter: SampleValueFormatter, relation: Inequality, is_design_column: bool) -> str:
    score, target = relation.score, formatter.sample.target.name
    expression = formatter.format_score(score)
    is_date = isinstance(score, str) and formatter.sample.columns[score].storage_type == "date"
    if is_date or not formatter.can_show_values(*([score] if isinstance(score, str) else score.template.columns)):
        clause = f"each value of {target} has its own range of {expression}"
    elif len(relation.thresholds) > 1:
        clause = f"{target} is {expression} binned at {_format_thresholds(relation.thresholds)}"
    else:
        upper_value = formatter.format_value(target, relation.upper_value)
        clause = f"{target} is {upper_value} exactly when {expression} > {relation.thresholds[0]:g}"
    if is_design_column:
        return f"{expression} looks like a {'time index' if is_date else 'sequence number'}, and {clause}"
    return clause


def _describe_recoding(formatter: SampleValueFormatter, name: str, relation: Recoding, is_design_column: bool) -> str:
    target = formatter.sample.target.name
    if relation.view != "values":
        return f"{target} is determined by {_format_view(name, relation.view)}"
    clause = f"each of the {format_count(relation.value_count, 'value')} of {name} maps to one value of {target}"
    return f"{name} looks like a group column, and {clause}" if is_design_column else clause


def _describe_binned_target(formatter: SampleValueFormatter, name: str, relation: BinnedTarget) -> str:
    subject, target = _format_view(name, relation.view), formatter.sample.target.name
    if relation.is_sequence_target:
        return f"{target} looks like a sequence number, and {subject} is determined by ranges of it"
    thresholds = _format_thresholds(relation.thresholds) if formatter.can_show_values() else "fixed thresholds"
    return f"{subject} is determined by binning {target} at {thresholds}"


def _describe_noisy_target(formatter: SampleValueFormatter, name: str, relation: NoisyTarget) -> str:
    target, score = formatter.sample.target.name, relation.score
    if relation.metric == "AUC":
        return f"{name} alone separates the classes of {target}, with an AUC of {score:.3f}"
    if relation.metric == "accuracy":
        return f"{name} is a near-duplicate of {target}, matching it in {format_percent(score)} of the rows"
    return f"{name} is a near-duplicate of {target}, with a {relation.metric} of {score:.3f}"


def _format_view(name: str, view: ColumnView) -> str:
    return name if view == "values" else f"whether {name} {view}"


def _format_thresholds(thresholds: tuple[float, ...]) -> str:
    return format_list([f"{threshold:g}" for threshold in thresholds])
