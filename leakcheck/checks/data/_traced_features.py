"""Keeps the target rules from reporting a column whose definition was recovered from the table's series."""

from collections.abc import Generator, Sequence
from math import log

from msgspec import Struct

from leakcheck.analysis.target.leaks import TargetLeak
from leakcheck.analysis.temporal.series.leaks import SeriesLeaks
from leakcheck.analysis.temporal.series.sliding_windows import WindowLayout
from leakcheck.core.facts import Lazy, fact
from leakcheck.core.options import RunOptions
from leakcheck.core.text import format_list, pluralize
from leakcheck.findings import Skipped
from leakcheck.spec.model import RuleSetting, Spec
from leakcheck.spec.thresholds import resolve_thresholds


class TracedFeatures(Struct, frozen=True):
    """The searches for definitions, which run only if a target rule has a leak to report."""

    spec: Spec
    options: RunOptions
    series_leaks: Lazy[SeriesLeaks]
    window_layout: Lazy[WindowLayout]

    def filter_leaks(self, leaks: Sequence[TargetLeak]) -> Generator[Skipped, None, list[TargetLeak]]:
        """Return `leaks` without the near-duplicates that are lags, and those that another rule reports."""
        if any(leak.kind == "near copy" for leak in leaks):
            lags = self.window_layout.get().list_target_lags(self.spec.target or "")
            leaks = [leak for leak in leaks if leak.kind != "near copy" or leak.columns[0] not in lags]
        names = yield from self.report_traced_columns([name for leak in leaks for name in leak.columns])
        return [leak for leak in leaks if names.isdisjoint(leak.columns)]

    def report_traced_columns(self, columns: Sequence[str]) -> Generator[Skipped, None, set[str]]:
        """Return those of `columns` that a running rule reports with their definition, and list them as skipped."""
        result, traced_names = self.series_leaks.get_optional() if columns else None, set[str]()
        for rule, cause in (("target-in-features", "own-target"), ("look-ahead", "later-target")):
            max_log_p_value = log(resolve_thresholds(self.spec, rule)["alpha"] / 2)
            names = [
                traced.feature
                for traced in (result.leaks if result and self._is_running(rule) else ())
                if traced.cause == cause and traced.log_p_value <= max_log_p_value and traced.feature in columns
            ]
            if names:
                yield Skipped(
                    f"{format_list(names)} {pluralize(len(names), 'is', 'are')} left to {rule}", columns=tuple(names)
                )
                traced_names.update(names)
        return traced_names

    def _is_running(self, rule: str) -> bool:
        is_disabled = self.spec.rules.get(rule, RuleSetting()).severity == "ignore"
        return rule not in self.options.ignore and (
            rule in self.options.select if self.options.select else not is_disabled
        )


@fact
def build_traced_features(
    spec: Spec, options: RunOptions, series_leaks: Lazy[SeriesLeaks], window_layout: Lazy[WindowLayout]
) -> TracedFeatures:
    """Collect the facts, without computing them."""
    return TracedFeatures(spec, options, series_leaks, window_layout)
