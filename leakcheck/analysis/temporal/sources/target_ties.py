"""How the events at exactly a row's time, which are not late, relate to the row's own target."""

from collections.abc import Iterable
from copy import replace

import numpy as np
from msgspec import Struct

from leakcheck.analysis.temporal.sources.definitions import AFTER_TIME, BEFORE_TIME, Definition, Measure
from leakcheck.analysis.temporal.sources.history import History
from leakcheck.analysis.temporal.sources.search import DefinitionSearch
from leakcheck.analysis.temporal.sources.tracing import FeatureTrace, SourceTraces
from leakcheck.analysis.temporal.ties import TieAssociation, find_tie_association
from leakcheck.stats.arrays import Floats
from leakcheck.tables.target import Target

# The target's definition may leave this fraction of the sampled rows that need the tied events.
MAX_MISMATCH_RATIO = 0.1
# Fewer such rows could agree by chance.
MIN_TIED_ROWS = 15


class TargetTies(Struct, frozen=True):
    """What the tied events of one source show about the target."""

    # The target's definition, and the features that read the same values of the tied events.
    target_definition: Definition | None
    readers: tuple[FeatureTrace, ...]
    association: TieAssociation | None


def analyze_target_ties(
    traces: SourceTraces, features: Iterable[FeatureTrace], target: Target, development_segments: Iterable[int]
) -> TargetTies:
    """Compare the ties in the sample of `traces` with the target. `features` are those that were traced to it."""
    history, catalog = traces.history, traces.catalog
    index, target_values = history.get_index(), history.rows.payload[target.name]
    is_tie = index.locate_bound(AFTER_TIME) > index.locate_bound(BEFORE_TIME)
    is_development = np.isin(history.rows.segment_ids, list(development_segments))
    association = find_tie_association(is_tie[is_development], target_values[is_development], target)
    readers = [trace for trace in features if trace.tie_count]
    hypotheses = readers and DefinitionSearch(history, catalog).find_hypotheses({target.name: target_values})
    for entry in hypotheses.values() if hypotheses else ():
        for definition in filter(None, (*entry.later, entry.past)):
            if _needs_ties(history, definition, target_values):
                readers = [trace for trace in readers if _reads_values_of(trace.definition.measure, definition.measure)]
                return TargetTies(definition, tuple(readers), association)
    return TargetTies(None, (), association)


def _needs_ties(history: History, definition: Definition, values: Floats) -> bool:
    """Return whether `definition` reproduces `values`, and only with the events at the row's time."""
    window = definition.window
    without_ties = window.restrict_to(BEFORE_TIME) if window.available_by else replace(window, start=AFTER_TIME)
    if not window.available_by and window.start != BEFORE_TIME:
        return False
    aggregates = [
        history.evaluate_windows(definition.measure, each, [each.available_by]) for each in (window, without_ties)
    ]
    is_match, is_match_without_ties = definition.transform.match_rows(np.concatenate(aggregates), values)
    tied_count = np.count_nonzero(is_match & ~is_match_without_ties)
    mismatch_count = np.count_nonzero(~is_match & ~np.isnan(values))
    return bool(tied_count >= MIN_TIED_ROWS and mismatch_count <= MAX_MISMATCH_RATIO * tied_count)


def _reads_values_of(feature: Measure, target: Measure) -> bool:
    """A target that reads no column comes from whether events occur, which every measure depends on."""
    return not target.columns or not target.columns.isdisjoint(feature.columns)
