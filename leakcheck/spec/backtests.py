"""The spec's `backtests` key: how to divide one table into time windows."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from leakcheck.spec.durations import Duration, parse_duration

MAX_BACKTESTS = 20
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,12})?"


class WindowExtent(Struct, frozen=True):
    """A window's size or bounds. At most one representation is set, and none means no window."""

    duration: Duration | None = None
    # The length of the window if `time` is numeric, in that column's unit.
    units: float | None = None
    row_count: int | None = None
    fraction: float | None = None
    # Unparsed, since only the data determines whether they are dates or numbers.
    start: str | None = None
    end: str | None = None

    def __bool__(self) -> bool:
        return bool(self.duration or self.units or self.row_count or self.fraction or self.start or self.end)

    @staticmethod
    def parse(value: object) -> WindowExtent:
        """Parse a duration, number, row count, percentage, "none" or mapping of bounds. Raises `ValueError`."""
        if isinstance(value, WindowExtent):
            return value
        if isinstance(value, Mapping):
            if not value or set(value) - {"start", "end"}:
                raise ValueError("a window's dates are `start`, `end` or both.")
            dates = {key: str(time) for key, time in value.items() if time is not None}
            return WindowExtent(start=dates.get("start"), end=dates.get("end"))
        text = str(value).strip().lower()
        if text in ("none", "no", "false", "off"):
            return WindowExtent()
        if row_match := re.fullmatch(r"([0-9][0-9,_]{0,15}) ?rows?", text):
            return WindowExtent(row_count=int(re.sub("[,_]", "", row_match[1])))
        if text.endswith("%"):
            return WindowExtent(fraction=FractionSetting.parse(text).value)
        if re.fullmatch(_NUMBER, text):
            return WindowExtent(units=float(text))
        try:
            return WindowExtent(duration=parse_duration(value))
        except ValueError as error:
            raise ValueError(f"{error} Rows work too, as in '500 rows' or '10%'.") from None

    @staticmethod
    def parse_size(value: object) -> WindowExtent:
        """Like `parse`, for the size of a split. As in scikit-learn, 0.2 is a fraction."""
        extent = WindowExtent.parse(round(value, 12) if isinstance(value, float) else value)
        return WindowExtent(fraction=extent.units) if 0 < (extent.units or 0) < 1 else extent


class FractionSetting(Struct, frozen=True):
    """A fraction above 0 and at most 1."""

    value: float

    @staticmethod
    def parse(value: object) -> FractionSetting:
        """Parse a value such as 0.25 or "25%". Raises `ValueError`."""
        match = re.fullmatch(rf"({_NUMBER}) ?(%?)", str(value).strip())
        if not match or not 0 < (fraction := float(match[1]) / (100 if match[2] else 1)) <= 1:
            raise ValueError(f"{value!r:.60} is not a valid fraction. Write one above 0% and up to 100%, as in 25%.")
        return FractionSetting(fraction)


class WindowSettings(Struct, frozen=True):
    """The settings that one backtest can override. Without `training`, the window expands from the first row."""

    validation: WindowExtent | None = None
    gap: Duration | None = None
    training: WindowExtent | None = None
    # The fraction of the training window's rows to keep: a random sample, unless `keep` is "latest".
    thin: FractionSetting | None = None
    keep: Literal["random", "latest"] | None = None

    def __post_init__(self) -> None:
        for key in ("validation", "training"):
            if getattr(self, key) is not None and not getattr(self, key):
                raise ValueError(f"`{key}` cannot be empty. Give it a length, or leave the key out.")


# Sentinel for a holdout as long as one validation window.
DEFAULT_HOLDOUT = WindowExtent(fraction=0)


class BacktestSettings(WindowSettings, frozen=True):
    """The settings of all backtests, and the overrides of single ones."""

    count: Annotated[int, Meta(ge=1, le=MAX_BACKTESTS)] | None = None
    holdout: WindowExtent = DEFAULT_HOLDOUT
    # Keyed by "holdout", "refit" or a backtest's number. The newest backtest is 1.
    overrides: dict[str, WindowSettings] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.validation and (self.validation.start or self.validation.end):
            raise ValueError("dates fix a single validation window. Put them under `overrides`.")
        numbers = [str(index + 1) for index in range(self.count or MAX_BACKTESTS)]
        for name, override in self.overrides.items():
            if name not in (*numbers, "holdout", "refit"):
                raise ValueError(
                    f"there is no backtest {name!r} to override. Name 1 to {len(numbers)}, holdout or refit."
                )
            if override.validation and name not in numbers:
                raise ValueError(f"the {name} has no validation window. Remove `overrides.{name}.validation`.")

    def resolve_window(self, name: str) -> WindowSettings:
        """Return the effective settings of `name`, which is a key of `overrides`."""
        override = self.overrides.get(name, WindowSettings())
        return WindowSettings(
            *(getattr(self if getattr(override, key) is None else override, key) for key in override.__struct_fields__)
        )

    def get_key_path(self, name: str, key: str) -> tuple[str, ...]:
        """Return the path of the spec key that sets `key` for the backtest `name`."""
        is_overridden = getattr(self.overrides.get(name), key, None) is not None
        return ("backtests", "overrides", name, key) if is_overridden else ("backtests", key)
