"""Finds inequalities that separate two classes: a threshold on a sum or product, or a conjunction of predicates."""

from collections.abc import Collection, Iterator
from itertools import combinations, compress

import numpy as np
from msgspec import Struct

from leakcheck.analysis.target.formulas.subset_selection import (
    build_normalized_design,
    iter_complete_submatrices,
    mask_defined_values,
    select_columns_forward,
    solve_least_squares,
)
from leakcheck.analysis.target.formulas.terms import (
    ColumnArrays,
    Formula,
    FormulaTemplate,
    build_linear_terms,
    build_log_terms,
)
from leakcheck.analysis.target.indexed_columns import IndexedColumns
from leakcheck.stats.arrays import Bools, Floats, Ints
from leakcheck.stats.blockwise import count_by_column
from leakcheck.stats.ordering import MIN_NEAR_THRESHOLD_ROWS, find_class_thresholds
from leakcheck.stats.precision import round_significant

# Maximum terms of a handwritten inequality, and of the initial fit, whose cost is quadratic in its term count.
MAX_TERMS = 10
MAX_FITTED_TERMS = 40
# With fewer rows per term, any two classes are linearly separable.
MIN_ROWS_PER_TERM = 6
# Columns with missing values are fitted together if this fraction of the rows, and this count, is complete.
MIN_COMPLETE_FRACTION = 0.25
MIN_ROWS = 30
# Above this term count, each elimination step retains this fraction. Below it, a step removes one term.
BATCH_PRUNING_TERMS = 15
RETAINED_TERM_FRACTION = 2 / 3
# Significant digits to round the weights to: few for handwritten weights, more for fitted ones.
WEIGHT_DIGITS = (2, 3, 6)
# Logistic regression diverges on separable classes, so it stops when the loss is negligible or barely decreases.
MAX_NEWTON_STEPS = 25
MIN_LOSS = 1e-3
MAX_LOSS_RATIO = 0.995
# The backtracking line search tries these in order.
STEP_SIZES = (1, 0.3, 0.1)
# Bounds a row's probability of the wrong class, so that its weight neither vanishes nor overflows.
PROBABILITY_BOUNDS = (1e-12, 1 - 1e-4)
# A fit with more errors than this fraction of the smaller class does not separate the classes.
MAX_MISCLASSIFIED_FRACTION = 0.04
# Longer conjunctions are rare, and fit by chance. The greedy search selects a few more, as some prove redundant.
MAX_CONDITIONS = 4
EXTRA_CONDITIONS = 2
# A column with fewer distinct values is a flag or a code, so it need not be dense near a threshold.
MIN_CONTINUOUS_VALUES = 5


def iter_separating_templates(values: IndexedColumns, is_above: Bools) -> Iterator[FormulaTemplate]:
    """Yield a few terms whose weighted sum separates the classes of `is_above`: linear ones, then logs."""
    families = [FormulaTemplate(build_linear_terms(values))]
    blocks = values.iter_blocks(list(values))
    if nonnegative := [name for names, block in blocks for name in compress(names, ~(block < 0).any(axis=1))]:
        families.append(FormulaTemplate(build_log_terms(values.select_columns(nonnegative)), "log"))
    min_rows = max(int(MIN_COMPLETE_FRACTION * len(is_above)), MIN_ROWS)
    for family in families:
        matrix = family.build_design_matrix(values)
        for rows, columns in iter_complete_submatrices(mask_defined_values(matrix), min_rows):
            term_count, y = min(MAX_FITTED_TERMS, len(rows) // MIN_ROWS_PER_TERM), is_above[rows]
            columns = select_columns_forward(matrix, rows, columns, y.astype(float), term_count)
            columns = columns[_select_separating_columns(matrix[np.ix_(rows, columns)], y)]
            if 1 < len(columns) <= MAX_TERMS:
                yield FormulaTemplate(tuple(family.terms[column] for column in columns), family.link)


def iter_separating_formulas(template: FormulaTemplate, values: ColumnArrays, is_above: Bools) -> Iterator[Formula]:
    """Yield `template` with increasingly precise weights, scaled so that the smallest magnitude is 1."""
    matrix = template.build_design_matrix(values)
    weights = _fit_logistic_regression(build_normalized_design(matrix), is_above)[1:] / matrix.std(axis=0)
    weights /= np.abs(weights).min()
    if np.isfinite(weights).all():
        roundings = [
            np.sign(weights),
            np.rint(weights),
            *([round_significant(weight, digits) for weight in weights] for digits in WEIGHT_DIGITS),
        ]
        yield from dict.fromkeys(Formula(template, tuple(map(float, rounded)), 0.0) for rounded in roundings)


def _select_separating_columns(matrix: Floats, is_above: Bools) -> Ints:
    """Recursive feature elimination: drop the smallest weights while the rest still separate the classes."""
    max_errors = MAX_MISCLASSIFIED_FRACTION * min(is_above.sum(), (~is_above).sum())
    remaining, selected, best_error_count = np.arange(matrix.shape[1]), np.empty(0, np.int64), np.inf
    while len(remaining) and max_errors:
        design = build_normalized_design(matrix[:, remaining])
        weights = _fit_logistic_regression(design, is_above)
        error_count = ((design @ weights > 0) != is_above).sum()
        if error_count > min(max_errors, best_error_count + max_errors / 2):
            break
        selected, best_error_count = remaining, min(best_error_count, error_count)
        is_batch = len(remaining) > BATCH_PRUNING_TERMS
        retained_count = int(len(remaining) * RETAINED_TERM_FRACTION) if is_batch else len(remaining) - 1
        remaining = np.sort(remaining[np.argsort(-np.abs(weights[1:]))[:retained_count]])
    return selected


def _fit_logistic_regression(design: Floats, is_above: Bools) -> Floats:
    """Return unpenalized weights, by Newton's method. For separable classes only their direction is meaningful."""
    signs, weights, loss = np.where(is_above, 1.0, -1.0), np.zeros(design.shape[1]), np.inf
    for _ in range(MAX_NEWTON_STEPS):
        margins = signs * (design @ weights)
        previous_loss, loss = loss, np.logaddexp(0, -margins).sum()
        if loss > MAX_LOSS_RATIO * previous_loss or loss < MIN_LOSS:
            break
        error_probabilities = np.clip(1 / (1 + np.exp(margins)), *PROBABILITY_BOUNDS)
        stds = np.sqrt(error_probabilities * (1 - error_probabilities))
        step = solve_least_squares(design * stds[:, None], signs * error_probabilities / stds)
        margin_steps = signs * (design @ step)
        sizes = (size for size in STEP_SIZES if np.logaddexp(0, -margins - size * margin_steps).sum() < loss)
        weights += step * next(sizes, 0)
    return weights


class ColumnPredicate(Struct, frozen=True):
    """A lower bound (`direction` 1), an upper bound (-1) or a set of categories (0), and the rows that satisfy it."""

    column: str
    direction: int
    is_satisfied: Bools


def find_conjunction(values: IndexedColumns, categorical: Collection[str], is_in_class: Bools) -> list[ColumnPredicate]:
    """Return two or more predicates whose conjunction equals `is_in_class`, by greedy set cover, or else none."""
    if not (names := list(values)):
        return []
    # Bit-packed, with shape (columns, 2, bytes).
    masks = np.concatenate(
        [
            np.packbits(
                _mask_tightest_predicates(block, np.array([name in categorical for name in block_names]), is_in_class),
                axis=2,
            )
            for block_names, block in values.iter_blocks(names)
        ]
    )
    selected: list[ColumnPredicate] = []
    is_false_positive = ~is_in_class
    while is_false_positive.any() and len(selected) < MAX_CONDITIONS + EXTRA_CONDITIONS:
        false_positive_counts = np.bitwise_count(masks & np.packbits(is_false_positive)).sum(axis=2)
        index, side = divmod(int(false_positive_counts.argmin()), 2)
        is_satisfied = np.unpackbits(masks[index, side], count=len(is_in_class)).view(bool)
        selected.append(
            ColumnPredicate(names[index], 0 if names[index] in categorical else (1, -1)[side], is_satisfied)
        )
        is_false_positive = is_false_positive & is_satisfied
    if is_false_positive.any():
        return []
    # An early choice may only correlate with the true predicates, so return the smallest sufficient subset.
    for count in range(1, MAX_CONDITIONS + 1):
        for subset in combinations(selected, count):
            if (np.all([predicate.is_satisfied for predicate in subset], axis=0) == is_in_class).all():
                return list(subset) if count > 1 else []
    return []


def find_predicate_threshold(
    predicate: ColumnPredicate, satisfies_others: Bools, column: Floats, is_in_class: Bools
) -> float | None:
    """Return the threshold among the rows that satisfy the other predicates, or None if it only separates clusters."""
    row_mask = satisfies_others & ~np.isnan(column)
    column, is_in_class = column[row_mask], is_in_class[row_mask]
    if is_in_class.all() or not is_in_class.any():
        return None
    thresholds = find_class_thresholds(column, (is_in_class == (predicate.direction > 0)).astype(np.int64), 0)
    if thresholds and (
        thresholds.near_threshold_count >= MIN_NEAR_THRESHOLD_ROWS or len(np.unique(column)) < MIN_CONTINUOUS_VALUES
    ):
        return thresholds.values[0]
    return None


def _mask_tightest_predicates(block: Floats, is_categorical: Bools, is_in_class: Bools) -> Bools:
    """Return the rows that satisfy the narrowest predicates that every row of the class does.

    The shape is (columns, 2, rows): a lower and an upper bound, or for a categorical column its set twice.
    """
    class_values = block.compress(is_in_class, axis=1)
    lows, highs = (extreme.reduce(class_values, axis=1, keepdims=True) for extreme in (np.fmin, np.fmax))
    masks = np.stack([block >= lows, block <= highs], axis=1)
    masks |= (np.isnan(block) & np.isnan(class_values).any(axis=1, keepdims=True))[:, None]
    codes = np.fmax(block[is_categorical], -1).astype(np.int64) + 1
    is_allowed = count_by_column(codes.compress(is_in_class, axis=1), int(codes.max(initial=0)) + 1) > 0
    masks[is_categorical] = np.take_along_axis(is_allowed, codes, axis=1)[:, None]
    return masks
