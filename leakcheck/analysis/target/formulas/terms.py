"""Formulas: weighted sums of simple terms, tied to the target by a link function."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import numpy as np
from msgspec import Struct

from leakcheck.stats.arrays import Bools, Floats, Ints
from leakcheck.stats.precision import round_significant

# Columns in [0, 1] that are tried as factors (1 + x) and (1 - x). Each adds two terms.
MAX_FRACTION_COLUMNS = 8
# A product's factor is recovered from its log, which makes later digits inexact.
FACTOR_DIGITS = 5

type ColumnArrays = Mapping[str, Floats]
type TermOperation = Literal["identity", "fill 0", "*", "/", "log", "log 1+", "log 1-", "abs diff", "max", "min"]
# What the sum equals: y, log(abs(y)), exp(y), or a numerator column divided by y.
type LinkFunction = Literal["identity", "log", "exp", "inverse"]

# Each operation's function and format string. That of a log formats only its argument.
_OPERATIONS: dict[TermOperation, tuple[Callable[..., Floats], str]] = {
    "identity": (lambda x: x, "{}"),
    "fill 0": (lambda x: np.where(np.isnan(x), 0, x), "{}"),
    "*": (np.multiply, "{} * {}"),
    "/": (np.divide, "{} / {}"),
    "log": (lambda x: np.log(np.abs(x)), "{}"),
    "log 1+": (np.log1p, "(1 + {})"),
    "log 1-": (lambda x: np.log1p(-x), "(1 - {})"),
    "abs diff": (lambda left, right: np.abs(left - right), "abs({} - {})"),
    "max": (np.maximum, "max({}, {})"),
    "min": (np.minimum, "min({}, {})"),
}


class FormulaTerm(Struct, frozen=True):
    """An operation on one or two columns."""

    operation: TermOperation
    columns: tuple[str, ...]

    def evaluate_on(self, values: ColumnArrays) -> Floats:
        """Return the term's value in each row."""
        return apply_operation(self.operation, *(values[name] for name in self.columns))

    @property
    def is_log(self) -> bool:
        return self.operation.startswith("log")

    @property
    def inner_expression(self) -> str:
        """The term as text, or the argument of a log term."""
        return _OPERATIONS[self.operation][1].format(*self.columns)


def apply_operation(operation: TermOperation, *arguments: Floats) -> Floats:
    """Apply `operation` elementwise, with broadcasting."""
    return _OPERATIONS[operation][0](*arguments)


class FormulaTemplate(Struct, frozen=True):
    """A formula without its coefficients. `numerator` is the column of the inverse link."""

    terms: tuple[FormulaTerm, ...]
    link: LinkFunction = "identity"
    numerator: str = ""

    @property
    def columns(self) -> tuple[str, ...]:
        names = [self.numerator] * (self.link == "inverse") + [name for term in self.terms for name in term.columns]
        return tuple(dict.fromkeys(names))

    @property
    def is_product(self) -> bool:
        return self.link == "log" and all(term.is_log for term in self.terms)

    def build_design_matrix(self, values: ColumnArrays) -> Floats:
        """Return the values of the terms, of shape (rows, terms)."""
        columns = np.empty((len(self.terms), len(values[self.terms[0].columns[0]])))
        for column, term in zip(columns, self.terms, strict=True):
            column[:] = term.evaluate_on(values)
        return columns.T

    def apply_link(self, y: Floats, values: ColumnArrays) -> Floats:
        """Return the response that the weighted sum of the terms should equal."""
        if self.link == "inverse":
            return values[self.numerator] / y
        return np.log(np.abs(y)) if self.link == "log" else np.exp(y) if self.link == "exp" else y

    def invert_link(self, response: Floats, values: ColumnArrays) -> Floats:
        """Invert `apply_link`, except that the log link loses the sign."""
        if self.link == "inverse":
            return values[self.numerator] / response
        return np.exp(response) if self.link == "log" else np.log(response) if self.link == "exp" else response


class Formula(Struct, frozen=True):
    """A template with one weight per term, and an intercept."""

    template: FormulaTemplate
    weights: tuple[float, ...]
    intercept: float

    def evaluate_on(self, values: ColumnArrays) -> Floats:
        """Return the formula's value in each row, on the scale of the target."""
        response = self.template.build_design_matrix(values) @ self.weights + self.intercept
        return self.template.invert_link(response, values)

    def format_expression(self, show_intercept: bool = True) -> str:
        """Return the formula in infix notation, with positive terms first."""
        terms = sorted(zip(self.weights, self.template.terms, strict=True), key=lambda pair: pair[0] < 0)
        if self.template.is_product:
            return _format_product(terms, float(np.exp(self.intercept)))
        total = _format_sum(terms)
        if self.intercept:
            magnitude = f"{abs(self.intercept):.6g}" if show_intercept else "a constant"
            total += f" {'-' if self.intercept < 0 else '+'} {magnitude}"
        if self.template.link == "inverse":
            return f"{self.template.numerator} / ({total})"
        return {"identity": total, "log": f"exp({total})", "exp": f"log({total})"}[self.template.link]


def _format_sum(terms: Sequence[tuple[float, FormulaTerm]]) -> str:
    text = ""
    for weight, term in terms:
        expression = f"log({term.inner_expression})" if term.is_log else term.inner_expression
        magnitude = f"{abs(weight):.6g}"
        text += f" {'-' if weight < 0 else '+'} {expression if magnitude == '1' else f'{magnitude} * {expression}'}"
    return text[3:] if text[1] == "+" else f"-{text[3:]}"


def _format_product(terms: Sequence[tuple[float, FormulaTerm]], factor: float) -> str:
    text = f"{round_significant(factor, FACTOR_DIGITS):g}"
    for power, term in terms:
        text += f" {'/' if power < 0 else '*'} {term.inner_expression}{'' if abs(power) == 1 else f'^{abs(power):g}'}"
    return text.removeprefix("1 * ")


def build_log_terms(values: ColumnArrays) -> tuple[FormulaTerm, ...]:
    """Return the terms that make a product linear: log(x), and log(1 + x) and log(1 - x) for x in [0, 1]."""
    fractions = [name for name, column in values.items() if not (np.abs(column - 0.5) > 0.5).any()]
    del fractions[MAX_FRACTION_COLUMNS:]
    return (
        *(FormulaTerm("log", (name,)) for name in values),
        *(FormulaTerm(operation, (name,)) for name in fractions for operation in ("log 1+", "log 1-")),
    )


def build_linear_terms(values: ColumnArrays, operation: TermOperation = "identity") -> tuple[FormulaTerm, ...]:
    """Return one term per column."""
    return tuple(FormulaTerm(operation, (name,)) for name in values)


def take_rows(values: ColumnArrays, rows: Ints | Bools) -> dict[str, Floats]:
    """Index every column by `rows`."""
    return {name: column[rows] for name, column in values.items()}
