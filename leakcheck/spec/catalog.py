"""The rule definitions in rules/. Each file is loaded on first use."""

from collections.abc import Iterable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct, field
lazy import yaml

from leakcheck.core.errors import InputError, format_suggestion
from leakcheck.core.file_discovery import list_file_stems
from leakcheck.findings import Severity

RULES_DIRECTORY = Path(import_module("leakcheck.catalog").__path__[0])

EvidenceKind = Literal["data", "code", "spec"]


class RuleThreshold(Struct, frozen=True, forbid_unknown_fields=True):
    """A threshold's default value, and the reason for it."""

    value: float
    reason: str


class RuleExample(Struct, frozen=True, forbid_unknown_fields=True):
    """An example that triggers a rule and one that does not. `setup` precedes both."""

    bad: str
    good: str
    setup: str = ""


class Rule(Struct, frozen=True, forbid_unknown_fields=True):
    """The contents of one file in rules/."""

    name: str
    summary: str
    why: str
    fix: str
    severity: Severity
    examples: dict[EvidenceKind, RuleExample]
    # The AUC that this kind of leak typically adds. It ranks findings that have no impact estimate.
    harm: float = 0.0
    # The rule's fraction of `false_alarm_rate`. It is fixed, so that selecting rules changes no finding.
    budget_share: float = 0.0
    thresholds: dict[str, RuleThreshold] = field(default_factory=dict)


@cache
def list_rule_names() -> tuple[str, ...]:
    """Return the sorted names of all rules, without reading their files."""
    return tuple(list_file_stems(RULES_DIRECTORY, ".yaml"))


def validate_rule_names(names: Iterable[str]) -> None:
    """Raise `InputError` if any of `names` is not a rule."""
    for name in names:
        if name not in list_rule_names():
            raise InputError(f"There is no rule called {name!r}. {format_suggestion(name, list_rule_names())}")


@cache
def load_rule(name: str) -> Rule:
    """Return the definition of the rule `name`."""
    return msgspec.convert({"name": name, **read_yaml(RULES_DIRECTORY / f"{name}.yaml")}, Rule, strict=False)


def read_yaml(path: Path) -> Any:
    """Parse a YAML file of the catalog."""
    return parse_yaml(path.read_bytes())


def parse_yaml(text: str | bytes) -> Any:
    """Parse YAML text from the catalog, which is trusted to be valid."""
    return yaml.load(text, yaml.CSafeLoader)
