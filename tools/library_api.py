"""Lists the public callables of the installed libraries that rules/calls/ describes."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from types import ModuleType

# The public modules of each library. For scikit-learn and imbalanced-learn, those in `__all__` are added.
MODULES_BY_LIBRARY = {
    "sklearn": "experimental.enable_halving_search_cv utils "
    "feature_extraction.text feature_extraction.image metrics.pairwise",
    "imblearn": "datasets",
    "lightgbm": "",
    "xgboost": "callback",
    "statsmodels": "api formula.api tsa.api tsa.seasonal regression.rolling",
    "pandas": "api.indexers",
    "polars": "selectors",
    "numpy": "linalg random lib.stride_tricks",
    "scipy": "stats stats.mstats signal ndimage special sparse cluster.vq",
}
# The classes whose methods rules/calls/methods.yaml describes. Where their signatures conflict, the first applies.
TABLE_CLASSES = (
    *(f"pandas.{name}" for name in ("DataFrame", "Series")),
    *(f"pandas.api.typing.{name}" for name in ("DataFrameGroupBy", "SeriesGroupBy", "Resampler")),
    *(f"pandas.api.typing.{name}" for name in ("Rolling", "Expanding", "ExponentialMovingWindow")),
    "numpy.ndarray",
    *(f"polars.{name}" for name in ("DataFrame", "LazyFrame", "Series", "Expr")),
)


@cache
def list_callables(library: str) -> dict[str, Callable]:
    """Return the public functions and classes of `library`, by dotted name."""
    root = import_module(library)
    submodule_names = MODULES_BY_LIBRARY[library].split()
    modules = [root, *(import_module(f"{library}.{name}") for name in submodule_names)]
    if library in ("sklearn", "imblearn"):
        members = [getattr(root, name) for name in root.__all__ if name not in ("experimental", "externals")]
        modules += filter(inspect.ismodule, members)
    return {
        f"{module.__name__}.{name}": member
        for module in modules
        for name in getattr(module, "__all__", None) or dir(module)
        if name[0] != "_" and _is_public_callable(module, member := getattr(module, name, None))
    }


def _is_public_callable(module: ModuleType, member: object) -> bool:
    """Return whether `module` exports `member`. One without `__all__` also holds the names that it imports."""
    is_reexporting = hasattr(module, "__all__") or hasattr(module, "__path__")
    return callable(member) and (is_reexporting or getattr(member, "__module__", None) == module.__name__)


def iter_table_methods() -> Iterator[tuple[str, str, Callable]]:
    """Yield the class name, the name and the function of each public method of `TABLE_CLASSES`."""
    for class_name in TABLE_CLASSES:
        module_name, _, short_name = class_name.rpartition(".")
        table_class = getattr(import_module(module_name), short_name)
        for name, method in inspect.getmembers(table_class, inspect.isroutine):
            if name[0] != "_":
                yield class_name, name, method


def format_parameters(function: Callable) -> str | None:
    """Return the parameter list of `function` in the format of rules/signatures/, or None if it has no signature."""
    try:
        parameters = inspect.signature(function, annotation_format=Format.STRING)
    except TypeError, ValueError:
        return None
    parts: list[str] = []
    for parameter in parameters.parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and not any(part[0] == "*" for part in parts):
            parts.append("*")
        default = parameter.default
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            parts.append("*args" if parameter.kind is parameter.VAR_POSITIONAL else "**kwargs")
        elif type(default) in (bool, int) or (type(default) is str and default.isidentifier()):
            parts.append(f"{parameter.name}={default!r}")
        else:
            parts.append(parameter.name)
    return ", ".join(parts)
