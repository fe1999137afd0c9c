"""Binds a call's arguments by the signatures in rules/signatures/, which tools/check_calls.py generates."""

import ast
from functools import cache, lru_cache

from msgspec import Struct

from leakcheck.core.file_discovery import list_file_stems
from leakcheck.spec import catalog

SIGNATURES_DIRECTORY = catalog.RULES_DIRECTORY / "signatures"
# The names that other libraries use for each parameter that the effect handlers read.
PARAMETER_ALIASES = {
    "X": ("x", "data", "a", "df", "exog", "dtrain", "train_set", "pool", "raw_documents", "objs", "items", "dataset"),
    "y": ("label", "labels", "endog", "Y"),
    "eval_set": ("evals", "valid_sets", "validation_data", "eval_X", "X_val"),
    "init_model": ("xgb_model",),
    "cv": ("folds",),
    "axis": ("dim", "dims", "axes"),
    "random_state": ("seed",),
}
# A large project has a few hundred distinct combinations of callee, argument count and keywords.
MAX_CACHED_BINDINGS = 4096


class Signature(Struct, frozen=True):
    """The parameters of one callable. A method's first parameter is its receiver."""

    positional_names: tuple[str, ...]
    # Every parameter name, with its default if that is a Boolean, an integer or a word, and otherwise None.
    defaults: dict[str, object]
    has_variadic_arguments: bool
    has_variadic_keywords: bool

    def can_accept_call(self, argument_count: int, keywords: tuple[str, ...]) -> bool:
        """Return whether `argument_count` positional arguments and `keywords` are valid for this signature."""
        return (
            (self.has_variadic_arguments or argument_count <= len(self.positional_names))
            and (self.has_variadic_keywords or all(name in self.defaults or name == "**" for name in keywords))
            and not any(name in keywords for name in self.positional_names[:argument_count])
        )


class ArgumentBinding(Struct, frozen=True):
    """What the signatures that accept one call say about its parameters."""

    # The names of every parameter, keyword-only ones included.
    parameter_names: frozenset[str]
    positions: dict[str, int]
    # The defaults on which all those signatures agree.
    defaults: dict[str, object]


@lru_cache(maxsize=MAX_CACHED_BINDINGS)
def bind_arguments(name: str, argument_count: int, keywords: tuple[str, ...]) -> ArgumentBinding:
    """Return the binding of a call of `name`. It is empty if no known signature accepts the call.

    A method such as `.shift` has one signature for each class that defines it, since the receiver's class is unknown.
    """
    signatures = [
        signature for signature in find_signatures(name) if signature.can_accept_call(argument_count, keywords)
    ]
    return ArgumentBinding(
        frozenset().union(*(signature.defaults for signature in signatures)),
        {
            parameter: position
            for signature in reversed(signatures)
            for position, parameter in enumerate(signature.positional_names)
        },
        {
            parameter: default
            for signature in signatures[:1]
            for parameter, default in signature.defaults.items()
            if all(other.defaults.get(parameter) == default for other in signatures)
        },
    )


def find_signatures(name: str) -> list[Signature]:
    """Return the signatures of `name`: `library.module.function`, `library.Class:method` or `.method`."""
    library, _, path = name.partition(".")
    entries = _read_signatures(library or "methods").split(f"\n{path.rpartition('.')[2]}(")[1:] if path else []
    return [parse_signature(entry[: entry.index(")")]) for entry in entries]


def parse_signature(text: str) -> Signature:
    """Parse a parameter list such as `n_splits=5, *, shuffle=False, random_state`."""
    positional_names, defaults, is_keyword_only = [], dict[str, object](), False
    parameters = text.split(", ") if text else []
    for name, _, default in (parameter.partition("=") for parameter in parameters):
        if name.startswith("*"):
            is_keyword_only = True
            continue
        defaults[name] = ast.literal_eval(default) if default else None
        if not is_keyword_only:
            positional_names.append(name)
    return Signature(tuple(positional_names), defaults, "*args" in parameters, "**kwargs" in parameters)


@cache
def _read_signatures(library: str) -> str:
    is_known_library = library in _list_libraries()
    return (SIGNATURES_DIRECTORY / f"{library}.txt").read_text() if is_known_library else ""


@cache
def _list_libraries() -> frozenset[str]:
    return frozenset(list_file_stems(SIGNATURES_DIRECTORY, ".txt"))
