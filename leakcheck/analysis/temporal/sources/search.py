"""Searches a sample for each feature's best definition from past events, and for a better one with later events."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import replace
from functools import cache, cached_property, lru_cache

import numpy as np
from msgspec import Struct

from leakcheck.analysis.temporal.sources.definitions import EARLIEST, LATEST, Bound, Definition, Measure, Window
from leakcheck.analysis.temporal.sources.history import History, MeasureEvaluator
from leakcheck.analysis.temporal.sources.measures import MeasureCatalog
from leakcheck.analysis.temporal.sources.scoring import RankedFeatures
from leakcheck.analysis.temporal.sources.transforms import (
    TableTransform,
    Transform,
    create_identity,
    find_mode,
    fit_transform,
)
from leakcheck.analysis.temporal.sources.windows import WindowSpace, build_window_space
from leakcheck.stats.arrays import Bools, Floats, Ints, argsort_descending

# The best unrelated candidate scores under 0.1 on the sample, and the right one on the grid over 0.3.
MIN_GRID_SCORE = 0.15
# Finer windows are tried only above this score, since they change few rows.
MIN_FINE_SCORE = 1.0
# How many of the best measures on the grid are refined, until one is exact.
START_COUNT = 3
# A coordinate search converges in fewer rounds unless it is fitting noise.
MAX_ROUNDS = 4
# A definition must reproduce this fraction of the rows that differ from the feature's mode. Below it, a monotone
# transform that is fitted to a merely correlated aggregate does as well.
MIN_COVERAGE = 0.4
# Above this coverage by a past definition, a slightly later window may reproduce the rest.
NEARLY_EXACT_COVERAGE = 0.8
# In the rows that a past definition leaves, its transform is known, so exact matches outweigh ranks.
RESIDUAL_MATCH_WEIGHT = 10
# Indexed measures are cached up to this many events in all, which take about 20 bytes each.
MAX_CACHED_EVENTS = 5_000_000
# Fewer rows cannot identify a window.
MIN_ROWS = 8


class Hypotheses(Struct, frozen=True):
    """A feature's best definition from past events, and definitions with later events that reproduce other rows."""

    past: Definition | None
    later: tuple[Definition, ...]


class _Fit(Struct, frozen=True):
    definition: Definition
    is_match: Bools
    # The rank score plus the fraction of rows that match.
    score: float


class _Objective(Struct, frozen=True):
    """Scores candidates on the sampled `rows`: by rank, and by the fraction that `transform` reproduces exactly."""

    rows: Ints
    values: Floats
    ranked: RankedFeatures
    transform: Transform
    match_weight: float = 0
    # Whether `transform` is known, and is not refitted.
    is_transform_fixed: bool = False

    def score_candidates(self, candidates: Floats, is_categorical: bool) -> Floats:
        candidates = candidates[:, self.rows]
        scores = self.ranked.score_candidates(candidates, is_categorical)[:, 0]
        if self.match_weight:
            scores += self.match_weight * self.transform.match_rows(candidates, self.values).mean(axis=1)
        return scores


class DefinitionSearch:
    """Screens a grid of candidates against all features at once, then refines the best by coordinate search."""

    def __init__(self, history: History, catalog: MeasureCatalog) -> None:
        self._history, self._catalog = history, catalog
        cache_size = max(MAX_CACHED_EVENTS // max(len(history.events.keys), 1), 1)
        self._build_evaluator = lru_cache(cache_size)(history.build_evaluator)

    @cached_property
    def _space(self) -> WindowSpace:
        return build_window_space(self._history)

    @cached_property
    def _list_neighbors(self) -> Callable[[Bound, bool], list[Bound]]:
        return cache(self._space.list_neighbors)

    def find_hypotheses(self, features: Mapping[str, Floats]) -> dict[str, Hypotheses]:
        """Return the hypotheses for each of `features` that has any. Rows with a missing value are ignored."""
        features = {name: values for name, values in features.items() if _is_searchable(values)}
        views = self._space.list_views()
        objectives = {name: _create_objective(values) for name, values in features.items()}
        past_starts = self._screen_grid(features, [view for view in views if view.available_by])
        past_fits = {name: self._refine_starts(objectives[name], past_starts[name]) for name in features}
        inexact = {name: features[name] for name, fit in past_fits.items() if not (fit and fit.is_match.all())}
        later_starts = self._screen_grid(inexact, [view for view in views if not view.available_by])
        hypotheses = {}
        for name, objective in objectives.items():
            past = past_fits[name]
            later = list(self._iter_later(objective, past, later_starts[name])) if name in inexact else []
            if later or (past and _compute_coverage(objective, past) >= MIN_COVERAGE):
                hypotheses[name] = Hypotheses(past.definition if past else None, tuple(later))
        return hypotheses

    def _iter_later(
        self, objective: _Objective, past: _Fit | None, starts: Sequence[tuple[Measure, Window]]
    ) -> Iterator[Definition]:
        """Yield the best definition for all rows and, unless it is exact, the best for the rows that `past` misses."""
        if past:
            starts = [*starts, (past.definition.measure, replace(past.definition.window, available_by=None))]
        # Finer windows can beat a past definition that is far from exact only if round ones already do.
        is_loose = past and _compute_coverage(objective, past) < NEARLY_EXACT_COVERAGE
        fit = self._refine_starts(objective, starts, past.score if past and is_loose else 0)
        is_unexplained = ~past.is_match if past else np.full(len(objective.rows), True)
        if fit and _compute_coverage(objective, fit) >= MIN_COVERAGE and fit.is_match[is_unexplained].any():
            yield fit.definition
        if not past or (fit and fit.is_match.all()) or _compute_coverage(objective, past) < MIN_COVERAGE:
            return
        rows, values = objective.rows[is_unexplained], objective.values[is_unexplained]
        measure, window = starts[-1]
        residual = _Objective(
            rows, values, RankedFeatures.from_values([values]), past.definition.transform, RESIDUAL_MATCH_WEIGHT, True
        )
        residual_fit = self._refine_starts(residual, [(measure, window), (measure, replace(window, end=LATEST))])
        if residual_fit and residual_fit.is_match.mean() >= MIN_COVERAGE:
            yield residual_fit.definition

    def _screen_grid(
        self, features: Mapping[str, Floats], views: Sequence[Window]
    ) -> dict[str, list[tuple[Measure, Window]]]:
        """Return for each feature the best measures, each with its best window of the grid."""
        if not features:
            return {}
        ranked, measures = RankedFeatures.from_values(list(features.values())), self._catalog.list_screened()
        grids, scores = [], []
        for view in views:
            index, grid = self._history.get_index(view), self._space.list_grid(view)
            slices = index.locate_windows(grid)
            grids += grid
            scores.append(
                [
                    ranked.score_candidates(index.build_query(measure)(*slices), measure.is_categorical)
                    for measure in measures
                ]
            )
        # Its axes are the measure, the window and the feature.
        all_scores = np.concatenate(scores, axis=1)
        best_scores, best_windows = all_scores.max(axis=1).T, all_scores.argmax(axis=1).T
        return {
            name: [
                (measures[index], grids[window_indices[index]])
                for index in argsort_descending(measure_scores)[:START_COUNT]
                if measure_scores[index] >= max(MIN_GRID_SCORE, measure_scores.max() / 2)
            ]
            for name, measure_scores, window_indices in zip(features, best_scores, best_windows, strict=True)
        }

    def _refine_starts(
        self, objective: _Objective, starts: Sequence[tuple[Measure, Window]], score_to_beat: float = 0
    ) -> _Fit | None:
        """Refine each of `starts` by rank, then the best by exact matches, then with finer windows, until exact."""
        fits: list[_Fit] = []
        visited: set[tuple[Measure, Window]] = set()
        for measure, window in starts:
            fits += filter(None, [self._refine_start(objective, measure, window, visited, is_fine=False)])
            if fits[-1].is_match.all():
                return fits[-1]
        for is_fine in (False, True) if fits else ():
            best = max(fits, key=lambda fit: fit.score)
            if best.is_match.all() or (is_fine and best.score <= max(MIN_FINE_SCORE, score_to_beat)):
                break
            # The best rank lies between two windows if each holds in some rows, and rounding shifts it too.
            is_tabulated = is_fine and isinstance(best.definition.transform, TableTransform)
            weighted = replace(objective, match_weight=objective.match_weight or float(not is_tabulated))
            fits += filter(
                None, [self._refine_start(weighted, best.definition.measure, best.definition.window, set(), is_fine)]
            )
        return max(fits, key=lambda fit: int(fit.is_match.sum()), default=None)

    def _refine_start(
        self,
        objective: _Objective,
        measure: Measure,
        window: Window,
        visited: set[tuple[Measure, Window]],
        is_fine: bool,
    ) -> _Fit | None:
        """Move the end, the start and the measure in turn to their best neighbor, until none moves.

        Returns None on reaching a state in `visited`, from which an earlier search went on.
        """
        fit, states = None, set()
        for _ in range(MAX_ROUNDS):
            evaluate = self._get_evaluator(measure, window)
            for _ in range(MAX_ROUNDS):
                previous_window = window
                for side in ("end", "start"):
                    window = self._move_bound(objective, evaluate, measure, window, side, is_fine)
                if window == previous_window:
                    break
            if (measure, window) in visited:
                return None
            states.add((measure, window))
            fit = _fit_definition(objective, measure, window, evaluate)
            if fit.is_match.all() and not isinstance(fit.definition.transform, TableTransform):
                break
            measure = self._select_measure(objective, measure, window)
            if measure == fit.definition.measure:
                break
        visited |= states
        return fit

    def _get_evaluator(self, measure: Measure, window: Window) -> MeasureEvaluator:
        return self._build_evaluator(measure, replace(window, start=EARLIEST, end=LATEST))

    def _move_bound(
        self,
        objective: _Objective,
        evaluate: MeasureEvaluator,
        measure: Measure,
        window: Window,
        side: str,
        is_fine: bool,
    ) -> Window:
        bounds = self._list_neighbors(getattr(window, side), is_fine)
        view = window.available_by, window.is_by_availability
        windows = [
            Window(window.start, bound, *view) if side == "end" else Window(bound, window.end, *view)
            for bound in bounds
        ]
        scores = objective.score_candidates(evaluate(windows), measure.is_categorical)
        return windows[scores.argmax()]

    def _select_measure(self, objective: _Objective, measure: Measure, window: Window) -> Measure:
        measures = self._catalog.list_neighbors(measure)
        candidates = np.concatenate([self._get_evaluator(other, window)([window]) for other in measures])
        scores = objective.score_candidates(candidates, is_categorical=False)
        for index in (index for index, other in enumerate(measures) if other.is_categorical):
            scores[index] = objective.score_candidates(candidates[[index]], is_categorical=True)[0]
        return measures[scores.argmax()]


def _is_searchable(values: Floats) -> bool:
    present = values[~np.isnan(values)]
    return len(present) > 0 and int(np.count_nonzero(present != find_mode(present))) >= MIN_ROWS


def _create_objective(values: Floats) -> _Objective:
    rows = np.flatnonzero(~np.isnan(values))
    return _Objective(rows, values[rows], RankedFeatures.from_values([values[rows]]), create_identity(values[rows]))


def _fit_definition(objective: _Objective, measure: Measure, window: Window, evaluate: MeasureEvaluator) -> _Fit:
    aggregates, transform = evaluate([window])[0, objective.rows], objective.transform
    if not objective.is_transform_fixed:
        transform = fit_transform(transform, aggregates, objective.values, measure.is_categorical, measure.is_duration)
    is_match = transform.match_rows(aggregates, objective.values)
    rank_score = objective.ranked.score_candidates(aggregates[None], measure.is_categorical).item()
    return _Fit(Definition(measure, window, transform), is_match, rank_score + float(is_match.mean()))


def _compute_coverage(objective: _Objective, fit: _Fit) -> float:
    """Return the fraction of mismatches that `fit` avoids, against predicting the feature's mode."""
    return 1 - np.count_nonzero(~fit.is_match) / np.count_nonzero(objective.values != find_mode(objective.values))
