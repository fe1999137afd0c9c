"""Test the number of equal rows in a small table, where no single pair has enough neighbors to be judged by."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from leakcheck.analysis.overlap.record import RecordSchema, get_raw_values, hash_normalized_values
from leakcheck.stats.arrays import Floats, Hashes
from leakcheck.stats.hashing import combine_hashes
from leakcheck.stats.information import compute_match_probability, compute_poisson_tail_bits
from leakcheck.stats.ordering import compute_midranks
from leakcheck.tables.column_values import NumberColumn
from leakcheck.tables.rows import Rows

# In a larger table the tail of each pair's null distribution is well estimated.
MAX_ROW_COUNT = 2_000
# Fewer distinct rows do not show how the columns depend on each other.
MIN_DISTINCT_ROWS = 12
# The most informative columns are used: up to this many, with this many rows for each.
MAX_COLUMNS = 16
MIN_ROWS_PER_COLUMN = 3
# A product or ratio of earlier columns has this rank R² with them, and adds nothing. Weak correlation costs little.
DERIVED_R_SQUARED = 0.85
# The equal rows must be this many times the expected count, so that few of those listed are coincidences.
MIN_EXCESS_RATIO = 8
# The expected count is itself an estimate, so it is tested at this multiple.
EXPECTATION_MARGIN = 3


def compute_excess_bits(schema: RecordSchema, repeated_count: int) -> float:
    """Return minus log2 of the Poisson p-value of `repeated_count` repeated records, or 0 if they are no excess."""
    if not is_small_table(schema):
        return 0
    # A respondent's number fixes many attributes at once, which only the order that starts with it shows.
    expected_count = max(estimate_repeat_range(schema, is_finest_first)[1] for is_finest_first in (False, True))
    if expected_count * MIN_EXCESS_RATIO > repeated_count:
        return 0
    return compute_poisson_tail_bits(repeated_count, EXPECTATION_MARGIN * expected_count)


def estimate_repeat_range(schema: RecordSchema, is_finest_first: bool = False) -> tuple[float, float]:
    """Return the expected number of equal pairs if the columns are independent, and given their dependence."""
    rows, probabilities = schema.distinct_rows, estimate_match_probabilities(schema)
    column_count = min(MAX_COLUMNS, len(rows) // MIN_ROWS_PER_COLUMN)
    # By default the coarsest is first, since a finer column is more often computed from coarser ones than the reverse.
    names = sorted(probabilities, key=probabilities.__getitem__)[:column_count][:: 1 if is_finest_first else -1]
    conditionals = _iter_conditional_probabilities(rows, {name: probabilities[name] for name in names})
    pair_count = math.comb(schema.row_count, 2)
    return pair_count * math.prod(probabilities.values()), pair_count * math.prod(conditionals)


def is_small_table(schema: RecordSchema) -> bool:
    """Return whether the table is small, but has enough distinct rows to show how its columns depend."""
    is_small = bool(schema.required_fields) and schema.row_count <= MAX_ROW_COUNT
    return is_small and len(schema.distinct_rows) >= MIN_DISTINCT_ROWS


def estimate_match_probabilities(schema: RecordSchema) -> dict[str, float]:
    """Return, for each required field, the probability that two rows agree in it."""
    # The repeats count here, so that a single column, or several that determine each other, explain them all.
    return {
        field.name: _estimate_match_probability(hash_normalized_values(schema.reference_rows, field.name))
        for field in schema.required_fields
    }


def _iter_conditional_probabilities(rows: Rows, probabilities: Mapping[str, float]) -> Iterator[float]:
    """Yield, for each column in order, the probability that two rows agree in it if they agree in the earlier ones.

    It is the highest of the estimates from rank regression, and from the pairs that agree in one or all of those.
    """
    conditions: list[Hashes] = []
    joint_hashes, predictors = np.zeros(len(rows), np.uint64), np.ones((len(rows), 1))
    for name, marginal in probabilities.items():
        hashes, r_squared = hash_normalized_values(rows, name), 0.0
        if isinstance(rows.columns[name], NumberColumn):
            ranks = rank_values(rows, name)
            r_squared = compute_adjusted_r_squared(predictors, ranks)
            predictors = np.column_stack([predictors, ranks])
        rates = [compute_agreement_rate(given, hashes) for given in (*conditions, joint_hashes)]
        yield max(marginal ** max(1 - (r_squared / DERIVED_R_SQUARED) ** 4, 0), *rates)
        conditions.append(hashes)
        joint_hashes = combine_hashes([joint_hashes, hashes], len(rows))


def rank_values(rows: Rows, name: str) -> Floats:
    """Return the midranks of column `name`, with missing numbers last. Other types have an arbitrary order."""
    return compute_midranks(get_raw_values(rows, name))


def count_equal_pairs(hashes: Hashes) -> float:
    """Return the number of pairs of `hashes` that are equal."""
    return compute_match_probability(hashes) * math.comb(len(hashes), 2)


def _estimate_match_probability(hashes: Hashes) -> float:
    """Return the fraction of equal pairs, counting one more than were observed."""
    return (count_equal_pairs(hashes) + 1) / (math.comb(len(hashes), 2) + 1)


def compute_agreement_rate(given: Hashes, hashes: Hashes) -> float:
    """Return the fraction of the pairs that are equal in `given` that are also equal in `hashes`, shrunk toward 0."""
    return count_equal_pairs(combine_hashes([given, hashes], len(given))) / (count_equal_pairs(given) + 1)


def compute_adjusted_r_squared(predictors: Floats, values: Floats) -> float:
    """Return the adjusted R² of a least-squares fit of `values`. `predictors` includes the constant."""
    coefficients, _, rank, _ = np.linalg.lstsq(predictors, values)
    residual_variance = np.sum((values - predictors @ coefficients) ** 2) / (len(values) - rank)
    return float(np.clip(1 - residual_variance / max(values.var(ddof=1), 1e-12), 0, 1))
