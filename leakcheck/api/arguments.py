"""The types of the API's arguments, and their validation."""

import inspect
import os
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, Protocol, TypedDict

from leakcheck.core.errors import InputError, find_closest_match
from leakcheck.spec.key_descriptions import KEY_DESCRIPTIONS
from leakcheck.spec.model import DATA_SOURCE_KEYS

StrPath = str | os.PathLike[str]
# Paths, or a frame, an Arrow stream, an array or an `(X, y)` tuple. These libraries share no base class.
type Data = StrPath | Sequence[StrPath] | Any
type Names = str | Iterable[str]
# As in "P30D" or "30 days", or a `timedelta` or pandas `DateOffset`.
type DurationLike = str | timedelta | Any
# As in 0.2, "20%", "500 rows", "P3M" or "none".
type Size = float | DurationLike


class Splitter(Protocol):
    """A scikit-learn cross-validator."""

    def split(self, X: Any, y: Any, groups: Any, /) -> Iterable[tuple[Any, Any]]: ...


type CrossValidation = Splitter | Iterable[tuple[Any, Any]]


class SpecKeys(TypedDict, total=False):
    """The keys of a spec, and those of its `data`, as keyword arguments. None leaves a key unset."""

    table: Data | None
    train: Data | None
    validation: Data | None
    test: Data | None
    deploy: Data | None
    split_column: str | None
    fold_column: str | None
    data: Mapping[str, Data] | None
    target: str | None
    predicts: Literal["new-groups", "later-period", "both", "independent-rows"] | None
    group: Names | Any | None
    id: Names | Any | None
    time: str | Any | None
    outcome_time: str | Any | None
    feature_times: Mapping[str, str] | None
    sources: Mapping[str, Mapping[str, Any]] | None
    horizon: DurationLike | None
    known_in_advance: Names | None
    not_features: Names | None
    gap: DurationLike | None
    predictions: Mapping[str, str] | Names | None
    backtests: Mapping[str, Any] | None
    text_model: StrPath | None
    read: Mapping[str, Any] | None
    code: StrPath | Iterable[StrPath] | None
    pipeline: Sequence[Mapping[str, Any]] | None
    calls: Sequence[Mapping[str, Any]] | None
    rules: Mapping[str, str | Mapping[str, Any]] | None
    accept: Sequence[Mapping[str, Any]] | None
    false_alarm_rate: float | None
    report: StrPath | None


_DATA_KEY_DESCRIPTIONS = {
    "table": "All rows, to be divided by `split_column`, `fold_column`, `backtests` or `cv`.",
    "train": "The rows that the model is fitted on.",
    "validation": "The rows that models are chosen on.",
    "test": "The rows that give the final score.",
    "deploy": "The rows that the model will predict in use.",
    "split_column": "The column of `table` that names each row's split.",
    "fold_column": "The column that names each training row's fold.",
}


def expand_spec_keys[F: Callable[..., Any]](function: F) -> F:
    """List `SpecKeys` in the signature and docstring of `function`, for `help` and for completion in notebooks.

    Type checkers read them from `Unpack[SpecKeys]` instead.
    """
    signature, descriptions = inspect.signature(function), KEY_DESCRIPTIONS | _DATA_KEY_DESCRIPTIONS
    named = [parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
    keys = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in SpecKeys.__annotations__.items()
    ]
    function.__dict__["__signature__"] = signature.replace(parameters=[*named, *keys])
    entries = (f"{key.name}\n{textwrap.indent(textwrap.fill(descriptions[key.name], 100), '    ')}" for key in keys)
    function.__doc__ = "\n".join([function.__doc__ or "", "Other Parameters", "----------------", *entries])
    return function


def resolve_spec_argument(function: Callable[..., Any], spec: object, keys: Mapping[str, Any]) -> Path | None:
    """Validate the `spec` and `keys` of a call to `function`, and return the spec's path, if there is one.

    With neither argument, that is the working directory.
    """
    parameters = inspect.signature(function).parameters
    for key in keys.keys() - parameters.keys():
        if key in ("X", "y"):
            raise InputError(f"unknown key {key!r}. Pass `table=(X, y)` or `train=(X, y)`.")
        match = find_closest_match(key, parameters)
        hint = f"Did you mean {match!r}?" if match else f"See `help(leakcheck.{function.__name__})`."
        raise InputError(f"unknown key {key!r}. {hint}")
    require_type("data", keys.get("data"), Mapping | None, "a mapping from split names to data")
    for key, value in {**keys, **(keys.get("data") or {})}.items():
        # With a spec, an empty list unsets the spec's own key.
        if spec is None and key in DATA_SOURCE_KEYS and isinstance(value, list | tuple) and not value:
            raise InputError(f"`{key}` is an empty list. Check the pattern that lists its files, or pass None.")
    if hasattr(spec, "fit"):
        raise InputError("`spec` is an estimator. Pass it by name, as in `leakcheck.score(models=estimator, ...)`.")
    if not isinstance(spec, str | os.PathLike | None):
        hint = "**keys" if isinstance(spec, Mapping) else "table=data, target=..."
        raise InputError(
            f"`spec`, the first argument, must be the path of a spec, not {type(spec).__name__}. "
            f"Pass everything else by name, as in `leakcheck.{function.__name__}({hint})`."
        )
    return Path(spec or "") if spec or not keys else None


def require_type(name: str, value: object, valid_types: Any, expected: str) -> None:
    """Raise `InputError` unless the argument `name` is an instance of `valid_types`, which `expected` describes."""
    if not isinstance(value, valid_types):
        raise InputError(f"`{name}` must be {expected}, not {type(value).__name__}.")


def convert_flag(name: str, value: Any) -> bool:
    """Return the boolean argument `name`. A string is refused, since "no" is true."""
    require_type(name, value.item() if getattr(value, "ndim", None) == 0 else value, int | None, "True or False")
    return bool(value)


def convert_items[T](name: str, value: Any, item_type: Any, expected: str) -> tuple[T, ...]:
    """Return the argument `name`, which is one instance of `item_type` or an iterable of them."""
    items = tuple(value) if isinstance(value, Iterable) and not isinstance(value, item_type) else (value,)
    for item in items:
        require_type(name, item, item_type, expected)
    return items


def convert_fold_count(value: Any, splitter_hint: str) -> int | None:
    """Return the argument `folds`. `splitter_hint` says what to do with a splitter instead."""
    if value is not None and (isinstance(value, bool) or not isinstance(value, Integral)):
        is_splitter = not isinstance(value, str) and (hasattr(value, "split") or isinstance(value, Iterable))
        raise InputError(f"`folds` must be an integer, not {type(value).__name__}.{f' {splitter_hint}' * is_splitter}")
    return None if value is None else int(value)


def validate_cv(value: object) -> None:
    """Raise `InputError` unless `value` is None, a splitter or an iterable."""
    is_valid = value is None or hasattr(value, "split") or isinstance(value, Iterable)
    if not is_valid or isinstance(value, str | type):
        actual = "a class" if isinstance(value, type) else type(value).__name__
        raise InputError(
            f"`cv` must be a splitter such as `KFold(5)`, or pairs of training and test indices, not {actual}."
        )


def convert_models(models: Any) -> dict[str, Any]:
    """Return the argument `models` by name."""
    model_list = models if isinstance(models, list | tuple) else [] if models is None else [models]
    models_by_name = models if isinstance(models, Mapping) else {type(model).__name__: model for model in model_list}
    if not isinstance(models, Mapping) and len(models_by_name) < len(model_list):
        raise InputError("Two models are of one class. Pass `models` as a dictionary, with a name for each.")
    for name, model in models_by_name.items():
        if isinstance(model, type) or not hasattr(model, "predict"):
            raise InputError(
                f"The model {name!r} is not a scikit-learn estimator. Give `models` an instance such as `Ridge()`."
            )
    return {str(name): model for name, model in models_by_name.items()}
