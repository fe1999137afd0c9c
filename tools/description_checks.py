"""Finds the public calls and parameters that rules/calls/ omits or describes wrongly."""

import inspect
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from library_api import MODULES_BY_LIBRARY, format_parameters, iter_table_methods, list_callables
from signature_files import find_descriptions

from leakcheck.flow.signatures import PARAMETER_ALIASES, Signature, parse_signature
from leakcheck.spec import catalog
from leakcheck.spec.calls import CallDescription

EXCLUSIONS_PATH = Path(__file__).with_name("excluded_calls.yaml")
# Every public callable of these libraries needs a description or an exclusion.
ESTIMATOR_LIBRARIES = ("sklearn", "imblearn", "lightgbm", "xgboost", "statsmodels")
# For these, every function does, and every window method.
TABLE_LIBRARIES = ("pandas", "polars")
# A window method reads neighboring rows. It is recognized by its name, its class or its docstring's first sentence.
WINDOW_NAME = re.compile(r"rolling|expanding|ewm|^cum|shift|diff$|pct_change|fill|interpolate|[ep]sample|asfreq|asof")
WINDOW_SUMMARY = re.compile(r"(?i)\b(rolling|moving|window|cumulative|previous|consecutive)")
SPLITTER_EFFECTS = ("folds", "shuffled-folds", "group-folds", "time-folds")
TRANSFORMER_EFFECTS = ("preprocessing", "supervised-step", "vocabulary", "row-wise", "clusters", "column-pipeline")
# The parameters of a training call that the interpreter reads.
TRAINING_PARAMETERS = (
    "X",
    "y",
    "eval_set",
    "cv",
    "params",
    "num_boost_round",
    "callbacks",
    "init_model",
    "shuffle",
    "early_stopping_rounds",
)


def iter_description_problems() -> Iterator[str]:
    """Yield a message for each problem that has no exclusion, and for each exclusion that matches no problem."""
    patterns = [name for entry in catalog.read_yaml(EXCLUSIONS_PATH) if entry["reason"] for name in entry["names"]]
    used_patterns = set()
    for name, problem in dict.fromkeys([*_iter_callable_problems(), *_iter_method_problems()]):
        matches = [pattern for pattern in patterns if fnmatchcase(name, pattern)]
        used_patterns.update(matches)
        if not matches:
            yield f"{name}: {problem}"
    for pattern in patterns:
        if pattern not in used_patterns:
            yield f"{pattern}: is in {EXCLUSIONS_PATH.name}, but is described or no longer exists"


def _iter_callable_problems() -> Iterator[tuple[str, str]]:
    for library in MODULES_BY_LIBRARY:
        for name, member in list_callables(library).items():
            if descriptions := find_descriptions(name):
                yield from _iter_parameter_problems(name, [member], descriptions)
            if library not in (*ESTIMATOR_LIBRARIES, *TABLE_LIBRARIES) or not _can_process_data(name, member):
                continue
            if not descriptions:
                yield name, "is neither described nor excluded"
            elif library in ESTIMATOR_LIBRARIES:
                effect = next((entry.does for entry in descriptions if not entry.when), descriptions[-1].does)
                yield from _iter_effect_problems(name, member, effect)
                yield from _iter_training_problems(name, member, effect)


def _can_process_data(name: str, member: Callable) -> bool:
    """Return False for exceptions, and for the classes of table libraries, which are data types and containers."""
    if not inspect.isclass(member):
        return True
    return not issubclass(member, BaseException) and (not name.startswith(TABLE_LIBRARIES) or ".indexers." in name)


def _iter_method_problems() -> Iterator[tuple[str, str]]:
    methods_by_name: dict[str, list[Callable]] = {}
    for class_name, name, method in iter_table_methods():
        methods_by_name.setdefault(f".{name}", []).append(method)
        summary = (method.__doc__ or "").strip().partition("\n\n")[0]
        is_window_method = WINDOW_NAME.search(name) or WINDOW_SUMMARY.search(f"{class_name} {summary}")
        if is_window_method and not find_descriptions(f".{name}"):
            yield f".{name}", "is a window method that is neither described nor excluded"
    for name, methods in methods_by_name.items():
        yield from _iter_parameter_problems(name, methods, find_descriptions(name))


def _iter_parameter_problems(
    name: str, functions: list[Callable], descriptions: list[CallDescription]
) -> Iterator[tuple[str, str]]:
    """Yield each `takes` or `assume` that contradicts a signature, and each `when` whose parameters are all unknown."""
    signatures = list(filter(None, map(_get_signature, functions)))
    parameter_names = {parameter for signature in signatures for parameter in signature.defaults}
    for description in descriptions if signatures else ():
        for position, parameter in enumerate(description.takes):
            real_positions = {
                signature.positional_names.index(alias)
                for signature in signatures
                for alias in _list_aliases(parameter)
                if alias in signature.positional_names
            }
            is_keyword_only = not real_positions and not parameter_names.isdisjoint(_list_aliases(parameter))
            if is_keyword_only or (real_positions and position not in real_positions):
                yield f"{name}({parameter})", f"is not at position {position}, where `takes` has it"
        is_open = any(signature.has_variadic_keywords for signature in signatures)
        if description.when and not is_open:
            conditions = {alias for parameter in description.when for alias in _list_aliases(parameter)}
            if conditions.isdisjoint([*parameter_names, *description.takes]):
                yield f"{name}({', '.join(description.when)})", "is in `when`, but not in the signature"
        for parameter, value in description.assume.items():
            if (defaults := {signature.defaults.get(parameter) for signature in signatures} - {None}) - {value}:
                yield f"{name}({parameter})", f"defaults to {min(map(repr, defaults))}, but `assume` has {value!r}"


def _iter_effect_problems(name: str, member: Callable, effect: str) -> Iterator[tuple[str, str]]:
    """Yield a problem if `effect`, which may come from a wildcard, does not fit the interface of `member`."""
    signature = _get_signature(member)
    first_parameter = "".join(signature.positional_names[:1]) if signature else ""
    if hasattr(member, "get_n_splits") and effect not in SPLITTER_EFFECTS:
        yield name, f"is a splitter, but is described as `{effect}`"
    elif hasattr(member, "fit_transform") and not hasattr(member, "predict") and effect not in TRANSFORMER_EFFECTS:
        yield name, f"is a transformer, but is described as `{effect}`"
    elif effect in ("metric", "curve") and not (
        hasattr(member, "from_estimator") or re.match("y|labels", first_parameter)
    ):
        yield name, f"takes no true labels, but is described as `{effect}`"
    elif effect in ("model", "clusters") and not hasattr(getattr(member, "__self__", member), "fit"):
        yield name, f"has no `fit`, but is described as `{effect}`"


def _iter_training_problems(name: str, member: Callable, effect: str) -> Iterator[tuple[str, str]]:
    """Yield each parameter of a `fit`, `train` or `cv` that the interpreter ignores. It may bring in more data."""
    is_booster_function = effect in ("train", "cross-validate") and not name.startswith("sklearn")
    is_fitted_on_arguments = effect == "model" and not name.startswith("statsmodels")
    function = member if is_booster_function else getattr(member, "fit", None) if is_fitted_on_arguments else None
    read_names = {"self", *(alias for parameter in TRAINING_PARAMETERS for alias in _list_aliases(parameter))}
    if signature := function and _get_signature(function):
        for parameter in signature.defaults:
            if parameter not in read_names:
                yield f"{name}{'' if is_booster_function else '.fit'}({parameter})", "is neither read nor excluded"


def _list_aliases(parameter: str) -> tuple[str, ...]:
    return (parameter, *PARAMETER_ALIASES.get(parameter, ()))


def _get_signature(function: Callable) -> Signature | None:
    text = format_parameters(function)
    return None if text is None else parse_signature(text)
