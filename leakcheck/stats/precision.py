"""The rounding error of saved numbers, inferred from the digits that their column uses."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from leakcheck.stats.arrays import Bools, Floats, Ints
from leakcheck.stats.blockwise import mask_run_starts, subsample_block

# The approximate relative error of float32 and of float64 arithmetic.
FLOAT32_TOLERANCE = 2.4e-7
FLOAT64_TOLERANCE = 1e-13
MAX_DIGITS = 13
# Round numbers such as 10 and 2,000 do not show how many significant digits were saved.
MIN_DIGITS = 4
# The numbers of significant digits with which a float32 is written as text.
FLOAT32_DIGITS = range(7, 10)
PRECISION_SAMPLE_SIZE = 200
# Every number of decimals is tried on this many values of a column, and only those that fit on the others.
SCREENED_VALUES = 6


class Precision(Struct, frozen=True):
    """The rounding and floating-point tolerances of one column."""

    # Half a unit in the last decimal, or 0 if the number of decimals is not fixed.
    half_step: float
    # Half a unit in the last significant digit of a value between 1 and 10.
    half_digit: float
    relative_tolerance: float

    def compute_float_error(self, values: Floats) -> Floats:
        """Return the floating-point error bound of each value, without rounding error."""
        return self.relative_tolerance * np.abs(values)

    def compute_error_bound(self, values: Floats) -> Floats:
        """Return the maximum absolute difference between each saved value and the computed one."""
        return np.maximum(self.half_step, self.half_digit * _compute_decades(values)) + self.compute_float_error(values)


FULL_PRECISION = Precision(0, 0, FLOAT64_TOLERANCE)


def infer_precision(values: Floats) -> Precision:
    """Infer the decimals, significant digits and float width of `values` from a subsample."""
    return infer_precisions(values[None])[0]


def infer_precisions(block: Floats) -> list[Precision]:
    """Apply `infer_precision` to each column of `block`, which has shape (columns, rows)."""
    magnitudes = np.abs(block)
    sample = np.sort(subsample_block(block, (magnitudes < 1e30) & (magnitudes > 1e-30), 10 * PRECISION_SAMPLE_SIZE))
    sample = subsample_block(sample, mask_run_starts(sample) & ~np.isnan(sample), PRECISION_SAMPLE_SIZE)
    decimals, mantissa_decimals = _count_decimals(
        np.vstack([sample, sample / _compute_decades(sample)]), FLOAT64_TOLERANCE / 50
    ).reshape(2, -1)
    fits_float32 = ~(np.abs(sample.astype(np.float32) - sample) > FLOAT64_TOLERANCE * np.abs(sample)).any(axis=1)
    is_float32 = fits_float32 & (mantissa_decimals + 1 >= FLOAT32_DIGITS.start) & (decimals > 0)
    if is_float32.any():
        # A column that was rounded and then cast to float32 has its decimals only to float32 tolerance.
        decimals[is_float32] = _count_decimals(sample[is_float32], FLOAT32_TOLERANCE / 4)
    return list(
        map(_build_precision, decimals.tolist(), (mantissa_decimals + 1).tolist(), is_float32.tolist(), strict=True)
    )


def _build_precision(decimals: int, digit_count: int, is_float32: bool) -> Precision:
    if is_float32:
        return Precision(0.5 * 10.0**-decimals if decimals <= MAX_DIGITS else 0, 0, FLOAT32_TOLERANCE)
    return Precision(
        0.5 * 10.0**-decimals if decimals <= MAX_DIGITS else 0,
        5 * 10.0 ** -max(digit_count, MIN_DIGITS) if digit_count <= MAX_DIGITS else 0,
        FLOAT32_TOLERANCE if digit_count in FLOAT32_DIGITS and decimals > 2 else FLOAT64_TOLERANCE,
    )


@np.errstate(all="ignore")
def round_block(block: Floats, precisions: Sequence[Precision]) -> Floats:
    """Return each column of `block`, which has shape (columns, rows), as it would be saved at its precision."""
    half_steps, half_digits, tolerances = np.array(list(map(astuple, precisions))).T[:, :, None]
    # A power of ten is exact, and its inverse is not.
    factors = 10.0 ** np.rint(-np.log10(2 * np.maximum(half_steps, half_digits * _compute_decades(block))))
    rounded = np.rint(block * factors) / factors
    rounded = np.where(np.isfinite(rounded), rounded, block)
    return np.where((tolerances == FLOAT32_TOLERANCE) & (np.abs(block) < 1e30), rounded.astype(np.float32), rounded)


def find_shortest_decimal(low: float, high: float) -> float:
    """Return a number in [`low`, `high`] with the fewest significant digits."""
    if low <= 0 <= high:
        return 0.0
    middle = low / 2 + high / 2
    candidates = (round_significant(value, digit_count) for digit_count in range(1, 16) for value in (middle, low))
    return next((candidate for candidate in candidates if low <= candidate <= high), low)


def round_significant(value: float, digit_count: int) -> float:
    """Round `value` to `digit_count` significant digits."""
    return float(f"{value:.{digit_count}g}")


def _count_decimals(block: Floats, tolerance: float) -> Ints:
    """Return for each column the fewest decimals that represent every value, or `MAX_DIGITS + 1`."""

    def are_integers(scaled: Floats) -> Bools:
        return np.asarray(~(np.abs(scaled - np.rint(scaled)) > tolerance * np.abs(scaled)).any(axis=-1))

    factors = 10.0 ** np.arange(MAX_DIGITS + 1)
    is_possible = np.ones((len(block), len(factors) + 1), bool)
    is_possible[:, :-1] = are_integers(block[:, None, :SCREENED_VALUES] * factors[:, None])
    pending = np.arange(len(block))
    while len(pending := pending[is_possible[pending, :-1].any(axis=1)]):
        decimals = is_possible[pending].argmax(axis=1)
        is_possible[pending, decimals] = is_exact = are_integers(block[pending] * factors[decimals, None])
        pending = pending[~is_exact]
    return np.asarray(is_possible.argmax(axis=1))


def _compute_decades(values: Floats) -> Floats:
    """Return the largest power of 10 that does not exceed the magnitude of each value."""
    magnitudes = np.abs(values).clip(1e-300, 1e300)
    decades: Floats = 10.0 ** np.floor(np.log10(magnitudes))
    return decades
