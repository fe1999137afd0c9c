"""The backtest planner as a scikit-learn splitter."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Integral
from typing import Any, ClassVar

import narwhals as nw
import numpy as np
import pandas as pd
from sklearn.model_selection import BaseCrossValidator

from leakcheck.commands.python_inputs import load_inputs
from leakcheck.core.errors import InputError, suggest_column
from leakcheck.core.options import RunOptions
from leakcheck.core.text import format_list
from leakcheck.engine.providers import create_facts
from leakcheck.output.split_plan import serialize_schedule
from leakcheck.readers.frame_arguments import convert_to_series
from leakcheck.spec.backtests import DEFAULT_HOLDOUT, BacktestSettings
from leakcheck.splits.backtests.plan import Backtest, BacktestPlan
from leakcheck.splits.backtests.schedule import build_schedule
from leakcheck.splits.backtests.windows import TimeWindow
from leakcheck.stats.arrays import Ints
from leakcheck.tables.table import Table


@dataclass(eq=False)
class Backtests(BaseCrossValidator):  # type: ignore[misc]
    """Out-of-time validation for `cross_val_score`, `GridSearchCV` and the like.

    `time`, `outcome_time` and `group` are each a column or index level of X, or one value for each of its
    rows. Without `time`, the index of X or y is the time.
    The other arguments are the spec's keys under `backtests`.
    With metadata routing, `time`, `outcome_time` and `groups` may be passed to `fit` or as `params` instead.
    The rows may be in any order. Backtests come newest first, and none of them overlaps the holdout.

        cv = Backtests("admitted_at", count=4, validation="P3M", outcome_time=stays["outcome_at"])
        search = GridSearchCV(model, grid, cv=cv, refit=False).fit(X, y)
        train, test = cv.holdout_split(X)
    """

    time: Any = None
    _: KW_ONLY
    count: int | None = None
    validation: Any = None
    holdout: Any = DEFAULT_HOLDOUT
    gap: Any = None
    training: Any = None
    thin: Any = None
    keep: str | None = None
    overrides: Mapping[Any, Any] | None = None
    outcome_time: Any = None
    group: Any = None
    timezone: str | None = None
    date_format: str | None = None
    seed: int = 0

    # With metadata routing, these are passed on without a call to `set_split_request`.
    __metadata_request__split: ClassVar = {"groups": True, "time": True, "outcome_time": True}

    def split(
        self, X: Any, y: Any = None, groups: Any = None, *, time: Any = None, outcome_time: Any = None
    ) -> Iterator[tuple[Ints, Ints]]:
        """Yield the training and validation positions of each backtest that has enough rows."""
        plan, cell_ids = self._build_plan(X, groups, y, time, outcome_time)
        skipped_names = format_list([backtest.name for backtest in plan.backtests if not plan.is_runnable(backtest)])
        if not any(map(plan.is_runnable, plan.backtests)):
            raise InputError("No backtest has enough rows. See `plan(X)`, and change `validation` or `group`.")
        if skipped_names:
            warnings.warn(f"Too few rows to run {skipped_names}. See `plan(X)`.", stacklevel=2)
        for backtest in filter(plan.is_runnable, plan.backtests):
            yield _find_backtest_positions(plan, cell_ids, backtest)

    def get_n_splits(
        self, X: Any = None, y: Any = None, groups: Any = None, *, time: Any = None, outcome_time: Any = None
    ) -> int:
        """Return the number of backtests that have enough rows, or `count` if X is None."""
        if X is None and self.count:
            return self.count
        plan = self._build_plan(X, groups, y, time, outcome_time)[0]
        return sum(map(plan.is_runnable, plan.backtests))

    def holdout_split(self, X: Any, groups: Any = None) -> tuple[Ints, Ints]:
        """Return the positions of the holdout's training window, and those of the holdout."""
        plan, cell_ids = self._build_plan(X, groups)
        if not plan.holdout:
            raise InputError("These backtests have no holdout. Give `holdout` a length.")
        return _find_backtest_positions(plan, cell_ids, plan.holdout)

    def refit_rows(self, X: Any) -> Ints:
        """Return the positions for the final fit, on the latest rows."""
        plan, cell_ids = self._build_plan(X, None)
        return _find_window_positions(plan, cell_ids, plan.refit)

    def plan(self, X: Any, groups: Any = None) -> dict[str, Any]:
        """Return the windows, as `leakcheck split --format json` prints them."""
        return serialize_schedule(build_schedule(self._build_plan(X, groups)[0]))

    def __repr__(self) -> str:
        arguments = {
            field.name: value for field in fields(self) if (value := getattr(self, field.name)) is not field.default
        }
        formatted = {name: "[...]" if np.ndim(value) else repr(value) for name, value in arguments.items()}
        return f"Backtests({', '.join(f'{name}={value}' for name, value in formatted.items())})"

    def _build_plan(
        self, X: Any, groups: Any, y: Any = None, time: Any = None, outcome_time: Any = None
    ) -> tuple[BacktestPlan, Ints]:
        """Return the plan, and the cell of `plan.grid` that each row of X is in."""
        column_arguments = {
            "time": self.time if time is None else time,
            "outcome_time": self.outcome_time if outcome_time is None else outcome_time,
            "group": groups if self.group is None else self.group,
        }
        if column_arguments["time"] is None:
            column_arguments["time"] = _get_time_index(X, y)
        columns = {key: _resolve_column(key, value, X) for key, value in column_arguments.items() if value is not None}
        spec, frames = load_inputs(
            None,
            {
                "table": pd.DataFrame(columns),
                **{key: key for key in columns},
                "backtests": {key: getattr(self, key) for key in BacktestSettings.__struct_fields__},
                "read": {"timezone": self.timezone, "date_format": self.date_format},
            },
        )
        facts = create_facts(spec, RunOptions(seed=self.seed), frames)
        plan = facts.get(BacktestPlan)
        return plan, np.concatenate(facts.get(Table).scan_partitions(plan.grid))


def _get_time_index(X: Any, y: Any) -> Any:
    """Return the index of dates of X, or else of y, which `SequentialFeatureSelector` passes on unconverted."""
    for data in (X, y):
        if isinstance(getattr(data, "index", None), pd.DatetimeIndex | pd.PeriodIndex):
            return data.index
    hint = _format_array_hint("time", "X.index") if isinstance(X, np.ndarray) else ""
    raise InputError(f"X has no index of dates. Give `time`, as a column's name or a value for each row.{hint}")


def _format_array_hint(key: str, expression: str) -> str:
    return f" `LassoCV` and some other estimators convert X to an array first, so write `{key}={expression}`."


def _select_column(key: str, name: Any, X: Any) -> Any:
    """Return the column or index level `name` of the frame X, or the column at that position of an array."""
    if isinstance(X, np.ndarray):
        if isinstance(name, Integral) and X.ndim == 2 and -X.shape[1] <= int(name) < X.shape[1]:
            return X[:, int(name)]
        raise InputError(f"X has no column {name!r}.{_format_array_hint(key, f'X[{name!r}]')}")
    frame = X if isinstance(X, pd.DataFrame) else nw.from_native(X, pass_through=True, eager_only=True)
    columns = list(getattr(frame, "columns", ()))
    levels = [level for level in getattr(getattr(X, "index", None), "names", ()) if level]
    if name not in (*columns, *levels):
        hint = suggest_column(str(name), map(str, (*columns, *levels)))
        raise InputError(f"X has no column {name!r}. Give `{key}` a value for each row instead. {hint}")
    return frame[name] if name in columns else X.index.get_level_values(name)


def _resolve_column(key: str, argument: Any, X: Any) -> pd.Series[Any]:
    """Return one value per row of X. `argument` is a column, an index level name or the values."""
    if not np.ndim(argument):
        argument = _select_column(key, argument, X)
    elif isinstance(argument, pd.Series) and _contains_index(argument, X):
        if len(argument) == len(X) and not argument.index.equals(X.index):
            raise InputError(f"`{key}` and X are in different orders. Put them in one order, with one index.")
        argument = argument.loc[X.index]  # X may be a subset from an outer cross-validation.
    values = convert_to_series(key, argument)
    if X is not None and len(values) != (row_count := X.shape[0] if hasattr(X, "shape") else len(X)):
        raise InputError(f"`{key}` has {len(values):,} values and X has {row_count:,} rows. Give one for each row.")
    return values.dt.start_time if isinstance(values.dtype, pd.PeriodDtype) else values


def _contains_index(values: pd.Series[Any], X: Any) -> bool:
    """Return whether the index of `values` is unique and contains every label of X's index."""
    if not isinstance(X, pd.DataFrame | pd.Series):
        return False
    return values.index.is_unique and bool(X.index.isin(values.index).all())


def _find_backtest_positions(plan: BacktestPlan, cell_ids: Ints, backtest: Backtest) -> tuple[Ints, Ints]:
    train = _find_window_positions(plan, cell_ids, backtest.train)
    return train, _find_window_positions(plan, cell_ids, backtest.held_out)


def _find_window_positions(plan: BacktestPlan, cell_ids: Ints, window: TimeWindow) -> Ints:
    return np.flatnonzero(plan.mask_window_cells(window)[cell_ids])
