"""The time columns: their valid range and placeholder dates, and time arithmetic and formatting."""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from leakcheck.core.facts import UnavailableError, UndeclaredError, fact
from leakcheck.core.grids import SECONDS_PER_DAY
from leakcheck.core.text import format_count, format_list
from leakcheck.readers.dates import convert_local_to_utc, to_epoch_seconds
from leakcheck.spec.durations import Duration
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import Bools, Floats, select_finite
from leakcheck.tables.rows import Rows
from leakcheck.tables.schema import Field
from leakcheck.tables.table import Table

SECONDS_PER_YEAR = 365.25 * SECONDS_PER_DAY
# Sentinel dates that databases, spreadsheets and people use for "never" or "unknown".
_SENTINEL_DATES = (
    *("0001-01-01", "1677-09-21", "1753-01-01", "1800-01-01", "1899-12-30", "1900-01-01", "1970-01-01"),
    *("2049-12-31", "2079-06-06", "2099-01-01", "2099-12-31", "2199-12-31", "2262-04-11"),
)
_SENTINEL_SECONDS = np.array(_SENTINEL_DATES, "datetime64[s]").astype(np.float64)
# Any later date is a placeholder candidate too, such as 2999-12-31, 4712-12-31 or 9999-09-09.
_FAR_FUTURE = (2900 - 1970) * SECONDS_PER_YEAR
# A placeholder candidate is a valid date if it is within this distance of the column's other dates.
PLACEHOLDER_DISTANCE_SECONDS = 5 * SECONDS_PER_YEAR


class TimeColumn(Struct, frozen=True):
    """A column of dates, or of plain numbers such as years. Its bounds are NaN if it has no valid value."""

    field: Field
    min_time: float
    max_time: float
    placeholders: tuple[float, ...]
    # The time zone of day and month boundaries. None means UTC.
    timezone: str | None

    @property
    def name(self) -> str:
        return self.field.name

    @property
    def is_datetime(self) -> bool:
        return self.field.storage_type == "date"

    @property
    def is_empty(self) -> bool:
        return bool(np.isnan(self.min_time))

    def read_times(self, rows: Rows) -> Floats:
        """Return each row's time, with NaN for a missing value or a placeholder."""
        times = rows.get_numbers(self.name)
        is_invalid = (times < self.min_time) | (times > self.max_time)
        return np.where(is_invalid | self.is_empty, np.nan, times) if self.is_empty or is_invalid.any() else times

    def compute_upper_bounds(self, times: Floats) -> Floats:
        """Return the latest time that each value may denote. A date without a time of day covers the whole day."""
        if not self.field.is_date_only:
            return times
        return np.nextafter(self._to_utc(self.to_local_time(times) + SECONDS_PER_DAY), -np.inf)

    def find_next_midnight(self, time: float) -> float:
        """Return the first local midnight after `time`."""
        return float(self._to_utc((self.to_local_time(np.array([time])) // SECONDS_PER_DAY + 1) * SECONDS_PER_DAY)[0])

    def shift_time(self, time: float, duration: Duration, direction: int) -> float:
        """Like `shift_times`, for one time."""
        return float(self.shift_times(np.array([time]), duration, direction)[0])

    def shift_times(self, times: Floats, duration: Duration, direction: int) -> Floats:
        """Return the finite `times` plus `duration` if `direction` is 1, or minus `duration` if it is -1.

        Months and days follow the calendar, so one month before March 31 is the last day of February.
        """
        if duration.months or duration.days:
            days, times_of_day = np.divmod(self.to_local_time(times), SECONDS_PER_DAY)
            dates = days.astype(np.int64).astype("datetime64[D]")
            months = dates.astype("datetime64[M]")
            shifted_months = months + np.timedelta64(direction * duration.months, "M")
            last_days = shifted_months + np.timedelta64(1, "M") - np.timedelta64(1, "D")
            shifted_days = np.minimum(shifted_months + (dates - months), last_days).astype(np.int64)
            times = self._to_utc((shifted_days + direction * duration.days) * SECONDS_PER_DAY + times_of_day)
        return times + direction * duration.seconds

    def to_local_time(self, times: Floats) -> Floats:
        """Convert UTC `times` to local times in `timezone`."""
        if not self.timezone:
            return times
        whole_seconds = np.floor(times)
        timestamps = pa.array(whole_seconds, from_pandas=True).cast(pa.int64()).cast(pa.timestamp("s", self.timezone))
        return to_epoch_seconds(pc.local_timestamp(timestamps)) + (times - whole_seconds)

    def _to_utc(self, local_times: Floats) -> Floats:
        return convert_local_to_utc(local_times, self.timezone) if self.timezone else local_times

    def parse_time(self, text: str) -> float:
        """Parse a time from the spec: ISO 8601, or a number for a number column. Raises `ValueError`."""
        if not self.is_datetime:
            return float(text)
        parsed = datetime.fromisoformat(text)
        if parsed.tzinfo:
            return parsed.timestamp()
        return float(self._to_utc(np.array([parsed.replace(tzinfo=UTC).timestamp()]))[0])

    def format_time(self, time: float) -> str:
        """Return `time` for display, in local time and without trailing zero fields."""
        if not self.is_datetime:
            return f"{time:.15g}"
        text = str(np.datetime64(int(self.to_local_time(np.array([time]))[0] // 1), "s")).replace("T", " ")
        trimmed = text.removesuffix(" 00:00:00") if text.endswith(" 00:00:00") else text.removesuffix(":00")
        return f"{trimmed} UTC" if self.field.has_timezone and not self.timezone else trimmed

    def serialize_time(self, time: float) -> str | float:
        """Return `time` for machine-readable output: ISO 8601 in UTC, or the plain number."""
        if not self.is_datetime:
            return time
        return f"{np.datetime64(round(time * 1e6), 'us')}".removesuffix(".000000") + "+00:00"

    def format_duration(self, duration: float) -> str:
        """Return `duration` for display, in the largest unit of which it has at least two."""
        if not self.is_datetime:
            return f"{duration:.6g} {'unit' if duration == 1 else 'units'} of {self.name}"
        units = {"year": SECONDS_PER_YEAR, "day": SECONDS_PER_DAY, "hour": 3600, "minute": 60}
        unit = next((unit for unit, size in units.items() if duration >= 2 * size), "second")
        size = units.get(unit, 1)
        return "1 day" if duration == SECONDS_PER_DAY else format_count(round(duration / size), unit)

    def describe_missing(self) -> str:
        """Return a phrase for rows without a valid time, to follow "12 rows have"."""
        placeholders = format_list([self.format_time(time).split()[0] for time in self.placeholders], 3)
        return f"no {self.name}" + (f" (or the placeholder {placeholders})" if placeholders else "")


class TimeColumns(Struct, frozen=True):
    """The declared time columns, and every other column of dates."""

    by_name: Mapping[str, TimeColumn]
    time: TimeColumn | None
    outcome_time: TimeColumn | None

    def require_time(self) -> TimeColumn:
        """Return the `time` column. Raises `UnavailableError` if it is undeclared or empty."""
        return _require_column(self.time, "the time of each prediction is not declared; set `time`")

    def require_outcome_time(self) -> TimeColumn:
        """Return the `outcome_time` column. Raises `UnavailableError` if it is undeclared or empty."""
        return _require_column(self.outcome_time, "when each outcome becomes known is not declared; set `outcome_time`")


def _require_column(time_column: TimeColumn | None, reason: str) -> TimeColumn:
    if time_column is None:
        raise UndeclaredError(reason)
    if time_column.is_empty:
        raise UnavailableError(f"every row has {time_column.describe_missing()}")
    return time_column


@fact
def build_time_columns(spec: Spec, table: Table) -> TimeColumns:
    """Find the bounds and placeholders of each time column. Raises `InputError` if the declared ones are unusable."""
    for name in spec.time_columns:
        if table.fields[name].storage_type not in ("number", "date"):
            message = (
                f"{name!r} cannot be parsed as dates or as numbers. "
                'Set `read.date_format` to the format of its dates, as in "%d/%m/%Y %H:%M".'
            )
            raise spec.origin.build_error(_find_key_path(spec, name), message)
    fields = [
        field for field in table.fields.values() if field.storage_type == "date" or field.name in spec.time_columns
    ]
    partials = table.scan_partitions(partial(_find_extreme_times, fields)) if fields else []
    time_columns = {
        field.name: _build_time_column(
            field, np.concatenate([extremes[index] for extremes in partials]), spec.read.timezone
        )
        for index, field in enumerate(fields)
    }
    _require_comparable(
        spec, [time_columns[name].field for name in spec.time_columns if not time_columns[name].is_empty]
    )
    return TimeColumns(time_columns, time_columns.get(spec.time or ""), time_columns.get(spec.outcome_time or ""))


def _find_extreme_times(fields: list[Field], rows: Rows) -> list[Floats]:
    """Return for each field the distinct placeholder candidates, and the bounds of its other values."""
    extreme_times = []
    for field in fields:
        times = select_finite(rows.get_numbers(field.name))
        is_candidate = _is_placeholder_candidate(field, times)
        ordinary_times = times[~is_candidate]
        bounds = [ordinary_times.min(), ordinary_times.max()] if len(ordinary_times) else []
        extreme_times.append(np.append(np.unique(times[is_candidate]), bounds))
    return extreme_times


def _is_placeholder_candidate(field: Field, times: Floats) -> Bools:
    if field.storage_type != "date" or not len(times):
        return np.zeros(len(times), bool)
    is_candidate = times >= _FAR_FUTURE
    # A margin of two days allows for time zones, and for December 31 instead of January 1.
    margin = 2 * SECONDS_PER_DAY
    is_in_range = (times.min() - margin <= _SENTINEL_SECONDS) & (times.max() + margin >= _SENTINEL_SECONDS)
    for sentinel in _SENTINEL_SECONDS[is_in_range]:
        is_candidate |= np.abs(times - sentinel) <= margin
    return is_candidate


def _build_time_column(field: Field, extreme_times: Floats, timezone: str | None) -> TimeColumn:
    timezone = timezone if field.storage_type == "date" else None
    ordinary_times = extreme_times[~_is_placeholder_candidate(field, extreme_times)]
    if not len(ordinary_times):
        # If all dates are near sentinel dates they are valid, as for a timer that starts at 1970.
        ordinary_times = extreme_times[extreme_times < _FAR_FUTURE]
    low, high = (ordinary_times.min(), ordinary_times.max()) if len(ordinary_times) else (np.nan, np.nan)
    margin = PLACEHOLDER_DISTANCE_SECONDS
    is_valid = (extreme_times >= low - margin) & (extreme_times <= high + margin)
    valid_times, placeholders = extreme_times[is_valid], np.unique(extreme_times[~is_valid])
    min_time, max_time = (valid_times.min(), valid_times.max()) if len(valid_times) else (np.nan, np.nan)
    return TimeColumn(field, float(min_time), float(max_time), tuple(placeholders.tolist()), timezone)


def _require_comparable(spec: Spec, fields: list[Field]) -> None:
    date_fields = [field for field in fields if field.storage_type == "date"]
    if date_fields and (number_field := next((field for field in fields if field.storage_type != "date"), None)):
        message = (
            f"{number_field.name!r} holds plain numbers and {date_fields[0].name!r} holds dates, so the two cannot be "
            'compared. If the numbers are dates, set `read.date_format`, as in "%Y%m%d", or "excel" for date serials.'
        )
        raise spec.origin.build_error(_find_key_path(spec, number_field.name), message)
    aware_field = next((field for field in date_fields if field.has_timezone), None)
    if aware_field and (naive_field := next((field for field in date_fields if not field.has_timezone), None)):
        message = (
            f"{aware_field.name!r} has a time zone and {naive_field.name!r} has none, so the two cannot be compared. "
            f"Set `read.timezone` to the time zone of {naive_field.name!r}."
        )
        raise spec.origin.build_error(_find_key_path(spec, naive_field.name), message)


def _find_key_path(spec: Spec, column: str) -> tuple[str | int, ...]:
    """Return the key path at which the spec declares `column` as a time column."""
    return next(
        key_path for name, key_path, role in spec.iter_declared_columns() if name == column and role.endswith("time")
    )
