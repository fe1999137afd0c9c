"""Proposes formula templates for a numeric target, from a few hundred rows.

Sums, products, ratios and their mixtures are each linear in some dictionary of terms, so one least-squares
fit tries every formula of a family at once. A close fit is then pruned to the terms that it needs.
"""

from collections.abc import Iterator
from copy import replace
from functools import lru_cache
from itertools import islice

import numpy as np
from msgspec import Struct

from leakcheck.analysis.target.formulas.subset_selection import (
    MAX_PAIRED_COLUMNS,
    build_normalized_design,
    iter_complete_submatrices,
    mask_defined_values,
    select_columns_backward,
    select_columns_forward,
    solve_least_squares,
)
from leakcheck.analysis.target.formulas.terms import (
    ColumnArrays,
    FormulaTemplate,
    FormulaTerm,
    apply_operation,
    build_linear_terms,
    build_log_terms,
    take_rows,
)
from leakcheck.stats.arrays import Floats, Ints
from leakcheck.stats.blockwise import iter_block_slices

# Enough for the total of twelve months, or of a short questionnaire.
MAX_TERMS = 12
# With fewer residual degrees of freedom, a fit could be close by overfitting.
MIN_DEGREES_OF_FREEDOM = 12
# Four rows per term reveal a formula, and keep each of the many fits fast.
MAX_FIT_ROWS = 240
MAX_FITTED_TERMS = 60
# Columns with missing values are fitted together if this fraction of the rows, or enough for a fit, is complete.
MIN_COMPLETE_FRACTION = 0.25
MIN_ROWS = MIN_DEGREES_OF_FREEDOM + 3
# Mixtures such as (a - b) / c cost one fit per column, so forward selection first narrows a wide table.
MAX_MIXED_COLUMNS = 30
MAX_MIXED_SUBMATRICES = 2
MAX_PRUNED_MIXED_FITS = 4
# A fit is pruned only if its median residual is below this fraction of the target's spread.
MAX_RELATIVE_ERROR = 0.3
# The spread is this quantile of pairwise differences. Their median is 0 when half of the pairs are equal.
SPREAD_QUANTILE = 0.6
# Each iteration trims this fraction of the rows, those with the largest residuals.
TRIMMED_FRACTION = 0.1
TRIMMING_ITERATIONS = 3
# Every pair of columns is screened on this many rows, at this relative tolerance. `verify_formula` tests a match.
PAIR_ROWS = 24
PAIR_TOLERANCE = 0.01


class _TemplateFit(Struct, frozen=True):
    template: FormulaTemplate
    design: Floats
    response: Floats
    relative_error: float


def iter_candidate_templates(values: ColumnArrays, y: Floats) -> Iterator[FormulaTemplate]:
    """Yield templates that may reproduce `y`, the simplest first.

    Call it with NumPy's warnings off, since a term may be undefined in some rows.
    """
    linear_terms, log_terms = build_linear_terms(values), build_log_terms(values)
    families = [
        FormulaTemplate(linear_terms),
        FormulaTemplate(log_terms, "log"),
        FormulaTemplate(log_terms),
        FormulaTemplate(linear_terms, "log"),
        FormulaTemplate(linear_terms, "exp"),
    ]
    if any(np.isnan(column).any() for column in values.values()):
        families.insert(1, FormulaTemplate(build_linear_terms(values, "fill 0")))

    # Only one design is held at a time, since each is as large as the sample.
    @lru_cache(maxsize=1)
    def build_design(terms: tuple[FormulaTerm, ...]) -> Floats:
        return FormulaTemplate(terms).build_design_matrix(values)

    for family in families:
        for template, rows, design in _iter_submatrices(
            family, build_design(family.terms), family.apply_link(y, values)
        ):
            if fit := _fit_template(template, design, y[rows], {}):
                yield from _iter_pruned_templates(fit)
    yield from _iter_pair_templates(values, y)
    submatrices = _iter_submatrices(FormulaTemplate(linear_terms), build_design(linear_terms), y, MAX_MIXED_COLUMNS)
    for template, rows, _ in islice(submatrices, MAX_MIXED_SUBMATRICES):
        fits = _iter_mixed_fits(take_rows({name: values[name] for name in template.columns}, rows), y[rows])
        for fit in sorted(filter(None, fits), key=lambda fit: fit.relative_error)[:MAX_PRUNED_MIXED_FITS]:
            yield from _iter_pruned_templates(fit)


def compute_min_complete_rows(row_count: int, max_terms: int = MAX_FITTED_TERMS) -> int:
    """Return in how many of `row_count` rows columns must all have values to be fitted together."""
    return max(min(int(MIN_COMPLETE_FRACTION * row_count), 2 * max_terms), MIN_ROWS)


def _iter_submatrices(
    family: FormulaTemplate, design: Floats, response: Floats, max_terms: int = MAX_FITTED_TERMS
) -> Iterator[tuple[FormulaTemplate, Ints, Floats]]:
    """Yield the template, row indices and values of each complete submatrix, after forward selection."""
    valid_rows = np.flatnonzero(mask_defined_values(response))
    min_rows = compute_min_complete_rows(len(valid_rows), max_terms)
    for complete_rows, columns in iter_complete_submatrices(
        mask_defined_values(design).T.take(valid_rows, axis=1).T, min_rows
    ):
        rows = valid_rows[complete_rows[:MAX_FIT_ROWS]]
        term_count = min(max_terms, len(rows) - MIN_DEGREES_OF_FREEDOM, len(rows) // 2)
        columns = select_columns_forward(design, rows, columns, response[rows], term_count)
        if len(columns):
            terms = tuple(family.terms[column] for column in columns)
            yield replace(family, terms=terms), rows, design[np.ix_(rows, columns)]


def _iter_mixed_fits(values: ColumnArrays, y: Floats) -> Iterator[_TemplateFit | None]:
    """For each column x, fit x / sum, sum + sum * x, and sum + sum / x."""
    linear_terms = build_linear_terms(values)
    matrix = FormulaTemplate(linear_terms).build_design_matrix(values)
    for name, column in values.items():
        yield _fit_template(FormulaTemplate(linear_terms, "inverse", name), matrix, y, values)
        for operation in ("*", "/"):
            terms = (*linear_terms, *(FormulaTerm(operation, (other, name)) for other in values))
            design = np.hstack([matrix, apply_operation(operation, matrix, column[:, None])])
            yield _fit_template(FormulaTemplate(terms), design, y, values)


def _fit_template(template: FormulaTemplate, design: Floats, y: Floats, values: ColumnArrays) -> _TemplateFit | None:
    """Return the fit if it is close. The error is measured on the scale of `y`, so that links are comparable."""
    response = template.apply_link(y, values)
    is_defined = np.isfinite(design.sum(axis=1) + response)
    if (degrees_of_freedom := is_defined.sum() - design.shape[1]) < MIN_DEGREES_OF_FREEDOM:
        return None
    if not is_defined.all():
        design, response, y = design[is_defined], response[is_defined], y[is_defined]
        values = {template.numerator: values[template.numerator][is_defined]} if template.numerator else {}
    design, center = build_normalized_design(design), response.mean()
    scaled_response = (response - center) * design[:, 0]
    fitted_response = design @ solve_least_squares(design, scaled_response) / design[:, 0] + center
    y = np.abs(y) if template.link == "log" else y
    median_residual = _select_quantile(np.abs(y - template.invert_link(fitted_response, values)), 0.5)
    error = median_residual / _select_quantile(np.abs(y - y[::-1]), SPREAD_QUANTILE)
    error *= (len(y) / degrees_of_freedom) ** 0.5
    return _TemplateFit(template, design, scaled_response, error) if error < MAX_RELATIVE_ERROR else None


def _select_quantile(values: Floats, quantile: float) -> np.float64:
    """Return an order statistic, with NaN sorted last."""
    value: np.float64 = np.sort(values)[int(len(values) * quantile)]
    return value


def _iter_pruned_templates(fit: _TemplateFit) -> Iterator[FormulaTemplate]:
    """Yield the terms that all rows need, then those that the rows need after outliers are trimmed."""
    design, response, previous_columns = fit.design, fit.response, list[int]()
    for iteration in range(TRIMMING_ITERATIONS + 1):
        if len(response) < design.shape[1] + MIN_DEGREES_OF_FREEDOM // 2:
            return
        if iteration in (0, TRIMMING_ITERATIONS):
            columns = sorted(select_columns_backward(design, response, MAX_TERMS))
            if 0 < len(columns) <= MAX_TERMS and columns != previous_columns:
                previous_columns = columns
                yield replace(fit.template, terms=tuple(fit.template.terms[column] for column in columns))
        residuals = np.abs(response - design @ solve_least_squares(design, response))
        is_inlier = residuals <= _select_quantile(residuals, 1 - TRIMMED_FRACTION)
        design, response = design[is_inlier], response[is_inlier]


def _iter_pair_templates(values: ColumnArrays, y: Floats) -> Iterator[FormulaTemplate]:
    """Yield the absolute difference, maximum or minimum of two columns, which no linear fit can find."""
    names = list(values)[:MAX_PAIRED_COLUMNS]
    columns = np.array([values[name][:PAIR_ROWS] for name in names])
    expected = y[:PAIR_ROWS]
    tolerances = PAIR_TOLERANCE * np.abs(expected)
    # The maximum or minimum is one of the two columns, which must then match half of its rows.
    is_frequent_match = (np.abs(columns - expected) <= tolerances).sum(axis=1) > len(expected) / 4
    for operation in ("abs diff", "max", "min"):
        if operation != "abs diff" and not is_frequent_match.any():
            return
        match_counts = np.zeros((len(names), len(names)), np.int8)
        for block in iter_block_slices(len(names), len(names)):  # Each operation is symmetric.
            counts = match_counts[block, block.start :]
            for values_in_row, y_value, tolerance in zip(columns.T.copy(), expected, tolerances, strict=True):
                results = apply_operation(operation, values_in_row[block, None], values_in_row[block.start :])
                counts += ((results >= y_value - tolerance) & (results <= y_value + tolerance)).view(np.int8)
        # max(x, x) is x, and a pair must match more rows than either of its columns does.
        match_counts[match_counts <= np.maximum.outer(match_counts.diagonal(), match_counts.diagonal())] = 0
        if match_counts.max() > len(expected) / 2:
            first, second = divmod(int(match_counts.argmax()), len(names))
            yield FormulaTemplate((FormulaTerm(operation, (names[first], names[second])),))
