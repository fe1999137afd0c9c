"""The check registry. A check is a function from facts to findings, for one rule and one kind of evidence.

A check's parameters are facts, resolved by type. It may also take its rule's thresholds by name, and `alpha`, the
rule's fraction of the audit's error rate. Besides findings it yields `Examined` for the input that it analyzed and
`Skipped` for the input that it did not. It raises `UnavailableError` when the run has no input of its kind.
A rule passes only with an `Examined` and no `Skipped`.
"""

import re
from collections.abc import Callable, Collection, Iterable
from importlib import import_module
from pathlib import Path
from typing import Literal

from msgspec import Struct

from leakcheck.core.file_discovery import list_file_stems
from leakcheck.findings import CheckReport
from leakcheck.flow.recognition import Requirement

type CheckKind = Literal["data", "flow"]
CheckFunction = Callable[..., Iterable[CheckReport]]


class Check(Struct, frozen=True):
    """A registered function, with the arguments of its `check` decorator."""

    rule: str
    function: CheckFunction
    requires: Requirement | None = None
    needs_code: bool = False
    table_key: Literal["time", "target"] | None = None


_CHECKS: list[Check] = []
_REGISTRATION = re.compile(r'check\(\s*"([^"]+)"')


def check[F: CheckFunction](
    rule: str,
    *,
    requires: Requirement | None = None,
    needs_code: bool = False,
    table_key: Literal["time", "target"] | None = None,
) -> Callable[[F], F]:
    """Register the decorated function as a check for `rule`.

    With `requires`, it is a graph check: it is called with each `FlowGraph` and the `Spec`, and yields only findings.
    A script then counts as examined if it has an evaluation that meets `requires`, and a spec's pipeline counts
    unless `needs_code` is set. With `table_key`, the tables of listed queries count too, if the spec has that key.
    """

    def register_function(function: F) -> F:
        _CHECKS.append(Check(rule, function, requires, needs_code, table_key))
        return function

    return register_function


def load_checks(kind: CheckKind, rules: Collection[str] | None = None) -> list[Check]:
    """Import the package `kind` and return its checks, sorted by rule. Only data checks import NumPy.

    With `rules`, a module that registers only other rules is not imported, so their checks may be absent.
    """
    package, directory = f"{__name__}.{kind}", Path(__file__).parent / kind
    for stem in list_file_stems(directory, ".py"):
        if rules is not None:
            registered_rules = _REGISTRATION.findall((directory / f"{stem}.py").read_text(encoding="utf-8"))
            if registered_rules and not any(rule in rules for rule in registered_rules):
                continue
        import_module(f"{package}.{stem}")
    checks = [entry for entry in _CHECKS if entry.function.__module__.startswith(package)]
    return sorted(checks, key=lambda entry: (entry.rule, entry.function.__name__))
