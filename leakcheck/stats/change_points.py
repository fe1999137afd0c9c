"""Least-squares estimates of where a shift starts and ends, from each period's sum of residuals."""

import numpy as np

from leakcheck.stats.arrays import Floats

# The gain in a chi-squared statistic that justifies one more fitted boundary, or a ramp instead of a step.
MIN_BOUNDARY_GAIN = 8.0
MIN_RAMP_GAIN = 3.0
# Fewer periods cannot tell a ramp from two steps.
MIN_RAMP_PERIODS = 4


def fit_interval(sums: Floats, variances: Floats, overlapped: range) -> range:
    """Return the run of periods with the most significant positive mean, among those that overlap `overlapped`.

    It extends to the first or last period unless the data show a boundary. `variances` are those of `sums`.
    """
    cumulative_sums, cumulative_variances = (np.append(0, np.cumsum(values)) for values in (sums, variances))
    starts, stops = np.arange(overlapped.stop)[:, None], np.arange(overlapped.start + 1, len(sums) + 1)
    totals = np.maximum(cumulative_sums[stops] - cumulative_sums[starts], 0) * (stops > starts)
    gains = totals * totals / np.maximum(cumulative_variances[stops] - cumulative_variances[starts], 1e-9)
    gains[0] += MIN_BOUNDARY_GAIN
    gains[:, -1] += MIN_BOUNDARY_GAIN
    start, stop_index = np.unravel_index(np.argmax(gains), gains.shape)
    has_rows = np.flatnonzero(variances[start : stops[stop_index]]) + start
    return range(has_rows[0], has_rows[-1] + 1) if len(has_rows) else overlapped


def fit_ramp(sums: Floats, variances: Floats, step_start: int) -> int | None:
    """Return the start of a linear rise up to the last period, if it fits better than a step at `step_start`."""
    if len(sums) < MIN_RAMP_PERIODS:
        return None
    ramps = np.maximum(np.arange(len(sums)) + 0.5 - np.arange(len(sums) - MIN_RAMP_PERIODS + 1)[:, None], 0)
    gains = np.maximum(ramps @ sums, 0) ** 2 / np.maximum((ramps * ramps) @ variances, 1e-9)
    step_gain = sums[step_start:].sum() ** 2 / max(variances[step_start:].sum(), 1e-9)
    return int(np.argmax(gains)) if gains.max() > step_gain + MIN_RAMP_GAIN else None
