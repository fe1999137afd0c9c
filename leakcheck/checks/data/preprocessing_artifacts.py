"""Checks for scalers, imputers and target encoders that were fitted on held-out rows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from math import log

from msgspec.structs import replace

from leakcheck.analysis.preprocessing.column_moments import ColumnSums
from leakcheck.analysis.preprocessing.computed_columns import MAX_COMPONENTS
from leakcheck.analysis.preprocessing.fit_scopes import FitScope, NumericFeatures
from leakcheck.analysis.preprocessing.imputation import detect_imputation
from leakcheck.analysis.preprocessing.leave_one_out import (
    MIN_OTHER_ROWS,
    compute_min_category_size,
    detect_leave_one_out_encoding,
)
from leakcheck.analysis.preprocessing.range_scaling import detect_range_scaling, find_range_scaling_candidates
from leakcheck.analysis.preprocessing.robust_scaling import detect_robust_scaling, find_robust_scaling_candidates
from leakcheck.analysis.preprocessing.standardization import detect_standardization, find_centering_candidates
from leakcheck.analysis.preprocessing.target_encoding import detect_target_encoding
from leakcheck.checks import check
from leakcheck.checks.data._traced_features import TracedFeatures
from leakcheck.core.facts import Lazy
from leakcheck.core.text import format_count, format_list, format_number, pluralize
from leakcheck.findings import Examined, Finding, LeakImpact, Skipped
from leakcheck.models.leak_impact import ImpactContext
from leakcheck.stats.arrays import MAX_MAGNITUDE
from leakcheck.tables.columns import Columns
from leakcheck.tables.redaction import Redactor
from leakcheck.tables.target import Target
lazy from leakcheck.analysis.preprocessing.artifacts import (
    EncodingEvidence,
    EndpointEvidence,
    FitArtifact,
    FitStep,
    ImputationEvidence,
    SameRangeEvidence,
    ScalingEvidence,
    combine_log_p_values,
)
lazy from leakcheck.analysis.preprocessing.repairs import build_repair
lazy from leakcheck.models.feature_impact import estimate_feature_impact
lazy from leakcheck.models.preprocessing_impact import estimate_refit_impact

# A finding describes only its strongest artifacts, to stay short.
MAX_DETAILS = 3
# The family-wise rate at which a finding about one target-encoded column also names a valid one.
MAX_MISATTRIBUTION_RATE = 0.01

# The wording in a message, where it differs from the value of `evidence.step`.
_STEP_LABELS: dict[FitStep, str] = {
    "standardised": "standardized",
    "centred": "centered",
    "filled in with the mean": "imputed with the mean",
    "filled in with the median": "imputed with the median",
}


@check("preprocessing-on-held-out")
def check_preprocessing_on_held_out(
    columns: Columns,
    features: NumericFeatures,
    sums: ColumnSums,
    redactor: Redactor,
    impact_context: Lazy[ImpactContext],
    alpha: float,
) -> Iterator[Finding | Examined | Skipped]:
    """Report features that were scaled or imputed with statistics of held-out rows."""
    centering_candidates = find_centering_candidates(features)
    range_candidates = find_range_scaling_candidates(features)
    robust_candidates = find_robust_scaling_candidates(features)
    # Each detector's artifacts, and the number of columns that it tested.
    detections = [
        (detect_standardization(columns, features, sums, centering_candidates), len(centering_candidates)),
        (detect_range_scaling(features, range_candidates), len(range_candidates)),
        (detect_robust_scaling(features, robust_candidates), len(robust_candidates)),
        (detect_imputation(features, sums), len(features.bounds)),
    ]
    for artifacts, candidate_count in detections:
        for fit_artifacts in _group_significant_fits(artifacts, candidate_count, alpha / len(detections)):
            finding = _build_finding(fit_artifacts, features, redactor)
            stored = [artifact for artifact in fit_artifacts if artifact.column not in features.vector_names]
            yield replace(finding, price=_estimate_impact(stored, impact_context.get()))
    yield from _report_coverage(features)
    sample_size, row_count = len(features.sample.rows), int(features.dataset.segment_sizes.sum())
    if features.bounds and sample_size < row_count:
        yield Skipped(
            f"imputed values were searched for in a sample of {sample_size:,} of {format_count(row_count, 'row')}",
            is_sampling=True,
        )


@check("supervised-step-on-held-out")
def check_supervised_step_on_held_out(
    features: NumericFeatures,
    target: Target,
    traced: TracedFeatures,
    redactor: Redactor,
    impact_context: Lazy[ImpactContext],
    alpha: float,
) -> Iterator[Finding | Examined | Skipped]:
    """Report features that were target-encoded with the target values of held-out rows."""
    detections = [detect_target_encoding(features, target), detect_leave_one_out_encoding(features, target)]
    # Each column is reported once, with its strongest artifact.
    weakest_first = sorted(chain(*detections), key=lambda artifact: -artifact.log_p_value)
    strongest = {artifact.column: artifact for artifact in weakest_first}
    # An encoder is fitted to one key at a time, so each column must be significant by itself.
    artifacts = [
        strongest[name]
        for name in features.bounds
        if name in strongest and strongest[name].log_p_value <= log(MAX_MISATTRIBUTION_RATE / len(features.bounds))
    ]
    traced_names = yield from traced.report_traced_columns([artifact.column for artifact in artifacts])
    artifacts = [artifact for artifact in artifacts if artifact.column not in traced_names]
    candidate_count = len(detections) * len(features.bounds)
    for rank, fit_artifacts in enumerate(
        _group_significant_fits(artifacts, candidate_count, alpha / len(features.scopes))
    ):
        finding = _build_finding(fit_artifacts, features, redactor)
        yield replace(finding, price=None if rank else estimate_feature_impact(impact_context.get(), finding.columns))
    yield from _report_coverage(features)
    if features.bounds and (min_size := compute_min_category_size(features)) > MIN_OTHER_ROWS:
        yield Skipped(
            f"leave-one-out encoding of categories with up to {min_size:,.0f} rows is not detectable "
            f"in a sample of {format_count(len(features.sample.rows), 'row')}",
            is_sampling=True,
        )


def _report_coverage(features: NumericFeatures) -> Iterator[Examined | Skipped]:
    yield Examined(len(features.bounds), "numeric feature")
    fields, component_counts = features.dataset.table.fields, Counter(features.vector_names.values())
    if names := tuple(name for name, count in component_counts.items() if count < fields[name].dimension):
        yield Skipped(
            f"only the {MAX_COMPONENTS} most variable components of {format_list(names)} were examined; "
            "to examine another, store it as a column",
            columns=names,
            cause="search-limit",
        )
    if names := features.overflowing:
        yield Skipped(
            f"{format_list(names)} {pluralize(len(names), 'has', 'have')} values of magnitude {MAX_MAGNITUDE:g} "
            "or more, which overflow the sums; replace them with missing values"
        )


def _group_significant_fits(
    artifacts: Iterable[FitArtifact], candidate_count: int, alpha: float
) -> list[list[FitArtifact]]:
    """Group `artifacts` by step and scope. One fit transforms many columns, so their p-values are combined."""
    artifacts_by_fit: dict[tuple[FitStep, FitScope], list[FitArtifact]] = {}
    for artifact in artifacts:
        artifacts_by_fit.setdefault((artifact.step, artifact.scope), []).append(artifact)
    return [group for group in artifacts_by_fit.values() if combine_log_p_values(group, candidate_count) <= log(alpha)]


def _estimate_impact(artifacts: Sequence[FitArtifact], context: ImpactContext) -> LeakImpact | None:
    repairs = {
        artifact.column: repair for artifact in artifacts if (repair := build_repair(artifact, context.sample.rows))
    }
    if not repairs:
        return None
    transformer = "imputer" if isinstance(artifacts[0].evidence, ImputationEvidence) else "scaler"
    return estimate_refit_impact(context, artifacts[0].scope.fold, repairs, f"held-out rows in the {transformer}'s fit")


def _build_finding(artifacts: Sequence[FitArtifact], features: NumericFeatures, redactor: Redactor) -> Finding:
    step, scope, dataset = artifacts[0].step, artifacts[0].scope, features.dataset
    names = tuple(dict.fromkeys(features.get_column_name(artifact.column) for artifact in artifacts))
    strongest = sorted(artifacts, key=lambda artifact: artifact.log_p_value)[:MAX_DETAILS]
    shown = [artifact for artifact in strongest if redactor.can_show_columns(features.get_column_name(artifact.column))]
    return Finding(
        f"{format_list(names)} {pluralize(len(names), 'was', 'were')} {_STEP_LABELS.get(step, step)} "
        f"using the rows of {_format_scope(scope)}",
        severity="error" if any(artifact.is_certain for artifact in artifacts) else "warning",
        location=dataset.get_split_location(scope.comparison.splits[-1]),
        splits=scope.comparison.splits,
        columns=names,
        count=dataset.size(set(scope.segment_ids) & set(scope.comparison.held_out_segments)),
        details=tuple(map(_describe_artifact, shown)),
        evidence={"step": step, "fitted_on": list(scope.splits)},
    )


def _format_scope(scope: FitScope) -> str:
    if scope.is_held_out_only:
        return f"{format_list(scope.splits)} alone"
    return f"{format_list(scope.splits)} together" if len(scope.splits) > 1 else f"all of {scope.splits[0]}"


def _describe_artifact(artifact: FitArtifact) -> str:
    column, scope_name = artifact.column, _format_scope(artifact.scope)
    match artifact.evidence:
        case ScalingEvidence() as evidence:
            return _describe_scaling(artifact, evidence)
        case EndpointEvidence(fold_name, endpoint, train_bounds):
            train_range = " to ".join(map(format_number, train_bounds))
            return (
                f"{column} reaches exactly {round(endpoint)} only in {fold_name}; the training rows span {train_range}"
            )
        case SameRangeEvidence():
            return f"{column} spans exactly the same range in {scope_name} as in the training rows"
        case ImputationEvidence(statistic, fill_value, row_count):
            return (
                f"{column} is {format_number(fill_value)} in {format_count(row_count, 'row')}, "
                f"which is the {statistic} of its other values in {scope_name}, but not in the training rows"
            )
        case EncodingEvidence("leave-one-out", target_name, matched_count, checked_count):
            return (
                f"in {matched_count:,} of {format_count(checked_count, 'category', 'categories')} checked, "
                f"each row's {column} is the mean of {target_name} over the category's other rows in {scope_name}"
            )
        case EncodingEvidence(method, target_name, matched_count, checked_count):
            return (
                f"for {matched_count:,} of {format_count(checked_count, 'value')} checked, {column} is "
                f"the {method} of {target_name} over the rows with that value in {scope_name}"
            )


def _describe_scaling(artifact: FitArtifact, evidence: ScalingEvidence) -> str:
    train_statistics = f"{format_number(evidence.train_center)} and {format_number(evidence.train_scale)}"
    if artifact.step == "standardised":
        statistics = "mean 0 and standard deviation 1"
    elif artifact.step == "centred":
        statistics, train_statistics = "mean 0", format_number(evidence.train_center)
    else:
        statistics = "median 0 and interquartile range 1"
    text = f"{artifact.column} has {statistics} in {_format_scope(artifact.scope)}"
    return text if artifact.scope.is_held_out_only else f"{text}, but {train_statistics} without the held-out rows"
