"""Finds an equation, inequality, conjunction or equality of a few columns that determines the target."""

from collections.abc import Collection, Iterator
from copy import replace
from functools import cache, partial
from math import log

import numpy as np

from leakcheck.analysis.target.development_sample import (
    MAX_LEVELS,
    MAX_NUMERIC_CODES,
    MIN_POINT_MASS_FRACTION,
    DevelopmentSample,
)
from leakcheck.analysis.target.formulas.inequalities import (
    ColumnPredicate,
    find_conjunction,
    find_predicate_threshold,
    iter_separating_formulas,
    iter_separating_templates,
)
from leakcheck.analysis.target.formulas.subset_selection import MAX_PAIRED_COLUMNS
from leakcheck.analysis.target.formulas.terms import Formula, FormulaTemplate, take_rows
from leakcheck.analysis.target.indexed_columns import IndexedColumns
from leakcheck.analysis.target.leaks import ColumnEquality, Conjunction, Inequality, TargetLeak, ValueCondition
from leakcheck.analysis.target.univariate import MAX_EXCEPTION_FRACTION, find_separating_thresholds
from leakcheck.stats.arrays import Bools, Floats, argsort_descending, compute_dense_ranks
from leakcheck.stats.ordering import compute_exception_penalty, compute_log_multinomial, compute_rank_auc, encode_levels
from leakcheck.stats.precision import round_significant
lazy from leakcheck.analysis.target.design_columns import is_sequence_column
lazy from leakcheck.analysis.target.formulas.equations import iter_candidate_templates
lazy from leakcheck.analysis.target.formulas.verification import VerifiedFormula, verify_formula

# Minimum match fractions of an exact multi-column formula, and of any formula at or below `LOW_NULL_PROBABILITY`.
MIN_EXACT_FRACTION = 0.9
MIN_MATCH_FRACTION = 0.75
LOW_NULL_PROBABILITY = 0.05
# In a formula with exceptions, weights with more significant digits were fitted, and not chosen by a person.
MAX_ROUND_WEIGHT_DIGITS = 2
# A few fitted weights can match a short, smooth series in all but a row or two.
ROWS_PER_FITTED_WEIGHT = 20
MAX_SEPARATED_CLASSES = 3
MAX_SEPARATION_ROWS = 4_000
# A hyperplane between natural clusters can avoid a few rows per degree of freedom. So an inequality needs
# this many rows near its threshold per term, and more per fitted weight.
NEAR_THRESHOLD_ROWS_PER_TERM = 8
NEAR_THRESHOLD_ROWS_PER_WEIGHT = 16
# If one column nearly separates the classes, fitted weights on others only overfit its few errors.
MAX_SINGLE_COLUMN_AUC = 0.99
EQUALITY_SCREENING_ROWS = 64


def find_equation_leaks(sample: DevelopmentSample, names: Collection[str]) -> Iterator[TargetLeak]:
    """Yield the formulas of the columns `names` that reproduce a numeric target, the simplest first."""
    if sample.target.task != "numeric" or not (values := _select_numeric_columns(sample, names)):
        return
    (levels, counts), screening = sample.target_levels, sample.screening_sample
    # Rows at a default or a cap are no evidence for a formula.
    is_point_mass = (counts > MIN_POINT_MASS_FRACTION * len(sample)) & (len(counts) > MAX_NUMERIC_CODES)
    is_point_mass[1:-1] &= counts[1:-1] == counts.max()
    is_informative = ~is_point_mass[levels]
    screening_values, screening_y = _select_numeric_columns(screening, names), screening.target_values
    if is_point_mass.any():
        row_mask = np.isin(screening_y, sample.target_values[is_informative])
        screening_values, screening_y = screening_values.take(row_mask), screening_y[row_mask]
    is_sequence = cache(partial(is_sequence_column, sample))
    for template in iter_candidate_templates(screening_values, screening_y):
        # With a rounding tolerance of half a year, a curve in the year would match any smooth series.
        exact_columns = [
            name for name in template.columns if sample.columns[name].storage_type != "date" and is_sequence(name)
        ]
        verified = verify_formula(template, values, sample.target_values, is_informative, exact_columns)
        if verified and (leak := _build_equation_leak(sample, verified, is_informative)):
            yield leak


def _build_equation_leak(
    sample: DevelopmentSample, verified: VerifiedFormula, is_informative: Bools
) -> TargetLeak | None:
    """Return None if the formula has too many exceptions, or looks like a fitted curve."""
    formula, is_tested = verified.formula, verified.is_defined & is_informative
    template, null_probability = formula.template, verified.null_probability
    row_count, match_count = int(verified.is_defined.sum()), int(verified.is_match.sum())
    error_count = int((is_tested & ~verified.is_match).sum())
    counts = encode_levels(sample.target_values[is_tested])[1]
    # Predicting the mode already matches many rows, so only the other rows count as successes.
    match_fraction = 1 - error_count / max(int(counts.sum() - counts.max()), 1)
    strict_fraction = 1 - MAX_EXCEPTION_FRACTION
    if match_fraction < (MIN_MATCH_FRACTION if null_probability <= LOW_NULL_PROBABILITY else strict_fraction):
        return None
    min_exact_fraction = MIN_EXACT_FRACTION if len(template.columns) > 1 else strict_fraction
    is_exact = min(match_fraction, match_count / row_count) >= min_exact_fraction
    fitted_count = sum(weight != round_significant(weight, MAX_ROUND_WEIGHT_DIGITS) for weight in formula.weights)
    if fitted_count and (not is_exact or (error_count and row_count < ROWS_PER_FITTED_WEIGHT * fitted_count)):
        return None
    match_information = (is_tested.sum() - error_count) * -log(max(null_probability, 1 / row_count))
    information = min(compute_log_multinomial(counts), match_information)
    penalty = _compute_log_search_size(sample, template) + compute_exception_penalty(error_count, row_count)
    return TargetLeak(template.columns, "formula", formula, row_count, match_count, penalty - information, is_exact)


def find_inequality_leaks(sample: DevelopmentSample, names: Collection[str]) -> Iterator[TargetLeak]:
    """Yield the formulas of the columns `names` whose thresholds separate the target's levels."""
    screening = sample.screening_sample
    values = _select_numeric_columns(screening, names)
    if len(sample.target_levels[1]) > MAX_LEVELS or len(values) < 2:
        return
    for upper_values in _list_upper_value_sets(sample):
        for template in iter_separating_templates(values, np.isin(screening.target_values, upper_values)):
            if leak := _verify_inequality(sample, template, upper_values):
                yield leak


def _list_upper_value_sets(sample: DevelopmentSample) -> list[Floats]:
    """Return sets of target values that may lie above a threshold. A multiclass target is tested one-vs-rest."""
    distinct, counts = np.unique(sample.target_values), sample.target_levels[1]
    if sample.target.task == "multiclass":
        return [distinct[[level]] for level in argsort_descending(counts)[:MAX_SEPARATED_CLASSES]]
    return [distinct[np.abs(np.cumsum(counts)[:-1] - len(sample) / 2).argmin() + 1 :]]


def _verify_inequality(sample: DevelopmentSample, template: FormulaTemplate, upper_values: Floats) -> TargetLeak | None:
    """Return the leak with the simplest weights that separate the levels about as well as any."""
    values = {name: sample.values[name] for name in template.columns}
    is_defined = np.isfinite(template.build_design_matrix(values).sum(axis=1))
    values, y = take_rows(values, is_defined), sample.target_values[is_defined]
    (levels, counts), is_above = encode_levels(y), np.isin(y, upper_values)
    is_fit_row = np.where(is_above, np.cumsum(is_above), np.cumsum(~is_above)) <= MAX_SEPARATION_ROWS // 2
    best_column_auc = max(abs(compute_rank_auc(column, is_above) - 0.5) for column in values.values()) + 0.5
    is_nominal = sample.target.task != "numeric"
    candidates = [
        (formula, *separation)
        for formula in iter_separating_formulas(template, take_rows(values, is_fit_row), is_above[is_fit_row])
        if (separation := find_separating_thresholds(_round_scores(formula.evaluate_on(values)), levels, is_nominal))
        and separation[0].near_threshold_count >= _compute_min_near_threshold_rows(formula, best_column_auc)
    ]
    if not candidates:
        return None
    best_error_count = min(thresholds.error_count for _, thresholds, _ in candidates)
    max_errors = 2 * best_error_count + MAX_EXCEPTION_FRACTION * counts.min() / 2
    formula, thresholds, ordered_levels = next(
        candidate for candidate in candidates if candidate[1].error_count <= max_errors
    )
    relation = Inequality(formula, thresholds.values, y[ordered_levels.argmax()])
    penalty = _compute_log_search_size(sample, template) + compute_exception_penalty(thresholds.error_count, len(y))
    match_count, log_p_value = len(y) - thresholds.error_count, penalty - compute_log_multinomial(counts)
    return TargetLeak(template.columns, "comparison", relation, len(y), match_count, log_p_value, is_exact=True)


def _compute_min_near_threshold_rows(formula: Formula, best_column_auc: float) -> float:
    fitted_count = sum(abs(weight) != 1 for weight in formula.weights)
    if fitted_count and best_column_auc > MAX_SINGLE_COLUMN_AUC:
        return np.inf
    return NEAR_THRESHOLD_ROWS_PER_TERM * len(formula.weights) + NEAR_THRESHOLD_ROWS_PER_WEIGHT * fitted_count


def _round_scores(scores: Floats) -> Floats:
    """Remove floating-point error, which would separate equal scores."""
    scale = 10.0 ** np.ceil(np.log10(np.median(np.abs(scores)) + 1e-100))
    rounded: Floats = np.round(scores / scale, 11) * scale
    return rounded


def find_conjunction_leaks(sample: DevelopmentSample, names: Collection[str]) -> Iterator[TargetLeak]:
    """Yield the conjunctions, such as `age > 65 and visits > 2`, that define one class of a binary target."""
    if sample.target.task != "binary":
        return
    categorical = {
        name for name in names if sample.is_categorical(name) and len(sample.dictionaries[name]) <= MAX_LEVELS
    }
    candidates = [name for name in names if name in categorical or sample.columns[name].kind == "number"]

    def find_predicates(subsample: DevelopmentSample, target_value: int) -> list[ColumnPredicate]:
        values = subsample.values.select_columns(candidates)
        return find_conjunction(values, categorical, subsample.target_values == target_value)

    for target_value in (1, 0):
        predicates = find_predicates(sample.screening_sample, target_value) and find_predicates(sample, target_value)
        conditions = tuple(_iter_conditions(sample, predicates, sample.target_values == target_value))
        if not predicates or len(conditions) < len(predicates):
            continue
        log_search_size = sum(
            log(len(sample)) if predicate.direction else len(sample.dictionaries[predicate.column])
            for predicate in predicates
        ) + len(predicates) * log(2 * len(candidates))
        log_p_value = log_search_size - compute_log_multinomial(sample.target_levels[1])
        columns = tuple(dict.fromkeys(predicate.column for predicate in predicates))
        relation = Conjunction(target_value, conditions)
        leak = TargetLeak(columns, "conditions", relation, len(sample), len(sample), log_p_value, is_exact=True)
        # If every continuous column is a sequence number, the conditions may describe the study design, not a leak.
        continuous = [
            name
            for name in columns
            if name not in categorical and sample.columns[name].distinct_count > MAX_NUMERIC_CODES
        ]
        is_design = bool(continuous) and all(is_sequence_column(sample, name) for name in continuous)
        yield replace(leak, is_exact=False, is_design_column=True) if is_design else leak


def _iter_conditions(
    sample: DevelopmentSample, predicates: list[ColumnPredicate], is_in_class: Bools
) -> Iterator[ValueCondition]:
    """Yield the condition of each predicate, except for a threshold that only separates natural clusters."""
    for predicate in predicates:
        name, column = predicate.column, sample.values[predicate.column]
        if not predicate.direction:
            yield ValueCondition(name, "in", tuple(np.unique(column[is_in_class])))
            continue
        satisfies_others = np.all([other.is_satisfied for other in predicates if other is not predicate], axis=0)
        if (threshold := find_predicate_threshold(predicate, satisfies_others, column, is_in_class)) is not None:
            yield ValueCondition(name, ">" if predicate.direction > 0 else "<=", (threshold,))


def find_column_equality_leaks(sample: DevelopmentSample, names: Collection[str]) -> Iterator[TargetLeak]:
    """Yield the pair of columns whose equality defines one class of a binary target, if there is one."""
    candidates = list(names)[:MAX_PAIRED_COLUMNS]
    if sample.target.task != "binary" or len(candidates) < 2:
        return
    rows, screening, counts = sample.development.rows, sample.screening_sample, sample.target_levels[1]
    # Balance the classes, or a rare one would be absent from so few rows.
    indices = np.concatenate(
        [np.flatnonzero(screening.target_values == value)[: EQUALITY_SCREENING_ROWS // 2] for value in (0, 1)]
    )
    screening_rows = rows.select_columns(candidates).take(screening.row_indices[indices])
    is_positive = screening.target_values[indices] == 1
    hashes = np.array([screening_rows.hash_column(name) for name in candidates])
    # Of shape (columns, columns): the rows in which two columns are equal if and only if the target is 1.
    match_counts = np.zeros((len(candidates), len(candidates)), np.int8)
    for row_hashes, compare in zip(hashes.T, [np.equal if flag else np.not_equal for flag in is_positive], strict=True):
        codes = compute_dense_ranks(row_hashes).astype(np.int16)
        match_counts += compare(codes[:, None], codes).view(np.int8)
    associations = np.triu(np.abs(match_counts - (len(is_positive) - match_counts)), 1)
    first, second = (candidates[index] for index in divmod(int(associations.argmax()), len(candidates)))
    is_equal = (rows.hash_column(first) == rows.hash_column(second))[sample.row_indices]
    for target_value in (0, 1):
        error_count = int((is_equal != (sample.target_values == target_value)).sum())
        if error_count <= MAX_EXCEPTION_FRACTION * counts.min():
            penalty = 2 * log(len(candidates)) + compute_exception_penalty(error_count, len(sample))
            match_count, log_p_value = len(sample) - error_count, penalty - compute_log_multinomial(counts)
            relation = ColumnEquality(target_value, first, second)
            yield TargetLeak((first, second), "comparison", relation, len(sample), match_count, log_p_value, True)


def _select_numeric_columns(sample: DevelopmentSample, names: Collection[str]) -> IndexedColumns:
    return sample.values.select_columns(name for name in names if not sample.is_categorical(name))


def _compute_log_search_size(sample: DevelopmentSample, template: FormulaTemplate) -> float:
    """Return the log of the number of formulas of this size that the rows can distinguish."""
    return (len(template.terms) + 1) * log(len(sample.values) * len(sample))
