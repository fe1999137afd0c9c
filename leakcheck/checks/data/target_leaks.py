"""Checks for features that determine the target, or nearly do."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from math import log

from leakcheck.analysis.target.benign_causes import BenignCauses
from leakcheck.analysis.target.class_imputation import find_class_imputation
from leakcheck.analysis.target.derivations import TargetDerivations
from leakcheck.analysis.target.development_sample import DevelopmentSample
from leakcheck.analysis.target.feature_importance import compute_feature_importances
from leakcheck.analysis.target.formulas.subset_selection import MAX_PAIRED_COLUMNS
from leakcheck.analysis.target.leaks import TargetLeak
from leakcheck.analysis.target.multivariate import MAX_SEPARATED_CLASSES
from leakcheck.analysis.target.proxies import MIN_ROWS, ProxyThresholds, find_proxy_leak
from leakcheck.analysis.target.proxy_screening import select_proxy_candidates
from leakcheck.analysis.target.subgroup_leaks import find_subgroup_leaks
from leakcheck.analysis.target.text_leaks import is_searchable_text, search_text_column
from leakcheck.checks import check
from leakcheck.checks.data._subgroup_messages import report_omitted_subgroups
from leakcheck.checks.data._target_findings import (
    list_leak_columns,
    report_important_features,
    report_leaks,
    report_text_leaks,
)
from leakcheck.checks.data._target_values import SampleValueFormatter
from leakcheck.checks.data._text_leaks import report_text_coverage
from leakcheck.checks.data._traced_features import TracedFeatures
from leakcheck.core.facts import Lazy, UnavailableError
from leakcheck.core.options import RunOptions
from leakcheck.core.text import format_list
from leakcheck.findings import CheckReport, Examined, Skipped
from leakcheck.models.leak_impact import ImpactContext
from leakcheck.spec.model import Spec
from leakcheck.stats.ordering import compute_log_multinomial
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.grouping import Grouping
from leakcheck.tables.redaction import Redactor
from leakcheck.tables.sample import Sample

# The fraction of the alpha of `target-proxy` for leaks in part of the rows.
PARTIAL_ALPHA_FRACTION = 0.1


@check("target-derived")
def check_target_derived(
    derivations: TargetDerivations,
    traced: TracedFeatures,
    sample: DevelopmentSample,
    dataset: Dataset,
    redactor: Redactor,
    impact_context: Lazy[ImpactContext],
    alpha: float,
) -> Iterator[CheckReport]:
    """Report the exact relations between features and the target."""
    alpha = sample.correct_alpha(alpha)
    yield from _report_coverage(sample, alpha)
    if names := list(sample.components):
        yield Skipped(
            f"only the component of {format_list(names)} that correlates most with {sample.target.name} was searched; "
            "to search for formulas of several components, store them as columns",
            columns=tuple(names),
            cause="search-limit",
        )
    if unfitted_names := derivations.unfitted_names:
        reason = f"formulas of several columns were not fitted on the few values of {format_list(unfitted_names)}"
        yield Skipped(f"{reason}; audit the rows that have them", columns=unfitted_names, cause="search-limit")
    if sample.target.task == "multiclass" and len(sample.target_levels[1]) > MAX_SEPARATED_CLASSES:
        yield Skipped(
            f"thresholds on formulas of several columns were not sought beyond the {MAX_SEPARATED_CLASSES} commonest "
            f"classes of {sample.target.name}; to test another, audit it against the rest as a binary target",
            cause="search-limit",
        )
    if (feature_count := len(sample.feature_names)) > MAX_PAIRED_COLUMNS:
        yield Skipped(
            f"the search for formulas of several columns covered {MAX_PAIRED_COLUMNS:,} of {feature_count:,} features; "
            "audit the others by listing some under `not_features`"
        )
    leaks = [leak for leak in derivations.leaks if leak.is_exact and leak.log_p_value <= log(alpha)]
    leaks = yield from traced.filter_leaks(leaks)
    yield from report_leaks(leaks, SampleValueFormatter(sample, redactor), dataset, impact_context)


@check("target-proxy")
def check_target_proxy(
    sample: DevelopmentSample,
    derivations: TargetDerivations,
    traced: TracedFeatures,
    dataset: Dataset,
    table_sample: Sample,
    grouping: Grouping,
    spec: Spec,
    options: RunOptions,
    redactor: Redactor,
    impact_context: Lazy[ImpactContext],
    alpha: float,
    min_correlation: float,
    min_auc: float,
    min_agreement: float,
    max_exception_ratio: float,
    min_reliance: float,
) -> Iterator[CheckReport]:
    """Report the inexact relations, or if there is no leak, the features with a high importance."""
    # Bonferroni correction for three searches: derivations, near-duplicates of the target, and pure subsets, which
    # include those that a phrase defines.
    search_alpha = sample.correct_alpha(alpha * (1 - PARTIAL_ALPHA_FRACTION)) / 3
    yield from _report_coverage(sample, search_alpha)
    if len(sample) < MIN_ROWS:
        yield Skipped(f"near-duplicates of the target need {MIN_ROWS} development rows or groups; add more")
    thresholds = ProxyThresholds(min_correlation, min_auc, min_agreement, max_exception_ratio)
    derived = [leak for leak in derivations.leaks if leak.log_p_value <= log(search_alpha)]
    excluded_columns = {*spec.known_in_advance, *list_leak_columns(derived)}
    remaining_columns = [name for name in sample.feature_names if name not in excluded_columns]
    candidates = [leak for leak in derived if not leak.is_exact and set(leak.columns) - set(spec.known_in_advance)]
    screened_columns = select_proxy_candidates(sample, remaining_columns, thresholds)
    candidates += filter(None, (find_proxy_leak(sample, name, thresholds) for name in screened_columns))
    candidates = [leak for leak in candidates if leak.log_p_value <= log(search_alpha)]
    # A column with a leak in all rows needs no narrower explanation, even if that leak is benign.
    other_columns = _exclude_columns(remaining_columns, candidates)
    candidates += yield from _find_partial_leaks(sample, other_columns, thresholds, alpha * PARTIAL_ALPHA_FRACTION)
    benign_causes = BenignCauses(sample, table_sample, grouping, spec, set(list_leak_columns([*derived, *candidates])))
    proxies = yield from traced.filter_leaks([leak for leak in candidates if not benign_causes.has_explanation(leak)])
    formatter = SampleValueFormatter(sample, redactor)
    yield from report_leaks(proxies, formatter, dataset, impact_context)
    text_columns = [name for name in _exclude_columns(remaining_columns, proxies) if is_searchable_text(sample, name)]
    searches = [search_text_column(sample, name, max_exception_ratio) for name in text_columns]
    text_leaks = [
        (search, search.result)
        for search in searches
        if search.result and search.result.leak.log_p_value <= log(search_alpha)
    ]
    yield from report_text_coverage(searches)
    yield from report_text_leaks(text_leaks, formatter, dataset, impact_context)
    # A leak dominates the feature importances, and masks those of the other features.
    if not proxies and not text_leaks and not any(leak.is_exact for leak in derived):
        importances = compute_feature_importances(sample, options.seed)
        yield from report_important_features(importances, spec, dataset, min_reliance)


def _find_partial_leaks(
    sample: DevelopmentSample, names: Sequence[str], thresholds: ProxyThresholds, alpha: float
) -> Generator[Skipped, None, list[TargetLeak]]:
    """Return the significant leaks of part of the rows: those that were imputed, or those of a subgroup."""
    max_log_p_value = log(sample.correct_alpha(alpha) / 2)
    imputations = filter(None, (find_class_imputation(sample, name) for name in names))
    leaks = [leak for leak in imputations if leak.log_p_value <= max_log_p_value]
    subgroup_leaks, omitted_names = find_subgroup_leaks(sample, _exclude_columns(names, leaks), thresholds)
    yield from report_omitted_subgroups("leaks", omitted_names)
    return leaks + [leak for leak in subgroup_leaks if leak.log_p_value <= max_log_p_value]


def _report_coverage(sample: DevelopmentSample, alpha: float) -> Iterator[Examined | Skipped]:
    development = sample.development
    if not sample.feature_names:
        raise UnavailableError("the data has no features; check `not_features`")
    yield Examined(len(development.rows), "development row", development.population_size)
    if names := tuple(sample.digest_names):
        reason = f"the binary values or arrays in {format_list(names)} were not searched; add their embeddings"
        yield Skipped(reason, columns=names, cause="inapplicable")
    if log(len(sample.values)) - compute_log_multinomial(sample.target_levels[1]) > log(alpha):
        unit = "rows" if len(sample) == len(development.rows) else "groups"
        yield Skipped(
            f"too few development {unit} differ in {sample.target.name} for even an exact duplicate of it "
            f"to be significant; add {unit}"
        )


def _exclude_columns(names: Iterable[str], leaks: Iterable[TargetLeak]) -> list[str]:
    leaky_names = set(list_leak_columns(leaks))
    return [name for name in names if name not in leaky_names]
