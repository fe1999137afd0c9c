"""A rule's thresholds: the catalog's defaults, with the spec's overrides."""

from leakcheck.spec import catalog
from leakcheck.spec.model import RuleSetting, Spec


def resolve_thresholds(spec: Spec, name: str) -> dict[str, float]:
    """Return the thresholds of the rule `name`, including `alpha`, its fraction of `false_alarm_rate`."""
    rule = catalog.load_rule(name)
    defaults = {key: threshold.value for key, threshold in rule.thresholds.items()}
    overrides = spec.rules.get(name, RuleSetting()).thresholds
    return {**defaults, **overrides, "alpha": spec.false_alarm_rate * rule.budget_share}
