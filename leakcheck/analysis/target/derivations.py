"""Runs the searches for relations that derive the target from features. A feature is in at most one result."""

from copy import replace
from itertools import chain

import numpy as np
from msgspec import Struct

from leakcheck.analysis.target.development_sample import DevelopmentSample
from leakcheck.analysis.target.leaks import TargetLeak
from leakcheck.analysis.target.multivariate import (
    find_column_equality_leaks,
    find_conjunction_leaks,
    find_equation_leaks,
    find_inequality_leaks,
)
from leakcheck.analysis.target.univariate import find_univariate_leak
from leakcheck.analysis.target.univariate_screening import select_univariate_candidates
from leakcheck.core.facts import fact
lazy from leakcheck.analysis.target.design_columns import is_target_monotonic_in_time
lazy from leakcheck.analysis.target.formulas.equations import compute_min_complete_rows

# The multivariate search restarts without the columns of each result, up to this many times.
MAX_FORMULAS = 5
# About log(0.01). A less significant result must not end the search for a better one.
MAX_LOG_P_VALUE = -4.6


class TargetDerivations(Struct, frozen=True):
    """The candidate leaks. Each check applies its own significance level to them."""

    leaks: tuple[TargetLeak, ...]
    # The numeric features with too few values in the screening sample for a formula of several columns to be fitted.
    unfitted_names: tuple[str, ...] = ()


@fact
def find_derivations(sample: DevelopmentSample) -> TargetDerivations:
    """Search each feature alone, then combinations of the features without an exact relation."""
    # Logs and ratios are undefined in some rows, which the searches exclude.
    with np.errstate(all="ignore"):
        univariate_leaks = [
            _refine_to_equation(sample, leak)
            for name in _screen_features(sample)
            if (leak := find_univariate_leak(sample, name)) and leak.log_p_value < MAX_LOG_P_VALUE
        ]
        if any(leak.kind == "monotone" for leak in univariate_leaks) and is_target_monotonic_in_time(sample):
            # Such a target is monotone in every other trending series, so only a formula is evidence.
            univariate_leaks = [leak for leak in univariate_leaks if leak.kind != "monotone"]
        leaks = [leak for leak in univariate_leaks if leak.is_exact]
        design_columns = {leak.columns[0] for leak in univariate_leaks if leak.is_design_column}
        used_columns = {name for leak in leaks for name in leak.columns}
        for _ in range(MAX_FORMULAS):
            if not (multivariate_leak := _find_multivariate_leak(sample, used_columns, design_columns)):
                break
            leaks.append(multivariate_leak)
            used_columns.update(multivariate_leak.columns)
    leaks += [leak for leak in univariate_leaks if leak.columns[0] not in used_columns]
    return TargetDerivations(tuple(leaks), _list_unfitted_features(sample))


def _list_unfitted_features(sample: DevelopmentSample) -> tuple[str, ...]:
    """Return the numeric features with too few values to be terms of a formula."""
    if sample.target.task != "numeric":
        return ()
    min_count = min(compute_min_complete_rows(len(sample.screening_sample)), len(sample))
    return tuple(
        name
        for name, count in sample.screened_value_counts.items()
        if count < min_count and sample.columns[name].distinct_count > 1 and not sample.is_categorical(name)
    )


def _screen_features(sample: DevelopmentSample) -> list[str]:
    """Return the features that have a relation to the target in the screening sample, or in their own few rows."""
    screening = sample.screening_sample
    names = {name for name in select_univariate_candidates(screening) if find_univariate_leak(screening, name)}
    sparse_names = [name for name in filter(sample.is_sparse, sample.feature_names) if name not in names]
    names.update(name for name in sparse_names if find_univariate_leak(sample.take_present(name), name))
    return [name for name in sample.feature_names if name in names]


def _refine_to_equation(sample: DevelopmentSample, leak: TargetLeak) -> TargetLeak:
    """Restate `leak` as an equation if it is one, such as a duplicate, a change of units or a log."""
    equations = find_equation_leaks(sample, leak.columns) if leak.kind in ("monotone", "recoding") else ()
    return next((other for other in equations if other.is_exact and other.row_count >= leak.row_count / 2), leak)


def _find_multivariate_leak(
    sample: DevelopmentSample, used_columns: set[str], design_columns: set[str]
) -> TargetLeak | None:
    """Return the first exact leak among the unused columns, or else the first inexact one."""
    names = [name for name in sample.values if name not in used_columns]
    # A design column separates the classes alone, so an inequality on it would restate its warning as an error.
    inequality_names = [name for name in names if name not in design_columns]
    inexact_leak = None
    for leak in chain(
        find_column_equality_leaks(sample, names),
        find_equation_leaks(sample, names),
        find_inequality_leaks(sample, inequality_names),
        find_conjunction_leaks(sample, inequality_names),
    ):
        features = tuple(name for name in sample.feature_names if name in leak.columns)
        if features and leak.log_p_value < MAX_LOG_P_VALUE:
            if leak.is_exact:
                return replace(leak, columns=features)
            inexact_leak = inexact_leak or replace(leak, columns=features)
    return inexact_leak
