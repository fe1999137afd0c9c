"""The calendar fields equal those of pandas."""

import pandas as pd

from leakcheck.analysis.temporal.series.calendar_cells import RECURRING_PERIODS


def test_recurring_periods_equal_those_of_pandas():
    dates = pd.date_range("1964-12-20", "1977-01-10", freq="17h", unit="s")
    seconds = dates.to_numpy().astype(float)
    expected = {
        "week of the year": dates.isocalendar().week,
        "day of the year": dates.day_of_year,
        "day of the month": dates.day,
    }
    for period, values in expected.items():
        assert RECURRING_PERIODS[period](seconds).tolist() == values.tolist()
