"""Record linkage: find near-duplicates, which are unequal rows that represent the same record."""

import numpy as np
from msgspec import Struct

from leakcheck.analysis.overlap.blocking import CandidatePairs, find_candidate_pairs
from leakcheck.analysis.overlap.blocking_keys import BlockingPlanner
from leakcheck.analysis.overlap.cross_split import orient_cross_split_pairs
from leakcheck.analysis.overlap.duplicate_candidates import DuplicateCandidates
from leakcheck.analysis.overlap.link_classification import classify_links
from leakcheck.analysis.overlap.pair_scoring import ScoredPairs, score_pairs
from leakcheck.analysis.overlap.record_comparison import STATE_CLOSE, STATE_SAME
from leakcheck.analysis.overlap.significance import MatchCandidates, MatchTester, compute_min_score
from leakcheck.core.facts import UnavailableError, fact
from leakcheck.core.options import RunOptions
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import Bools, Floats, Ints, argsort_descending
from leakcheck.tables.grouping import Grouping
from leakcheck.tables.layout import Comparison

# The first search uses enough keys to make about this many (row, key) entries, within the bounds below.
INITIAL_KEY_ENTRIES = 400_000
MIN_KEYS, MAX_KEYS = 5, 12
# The pair budget of each of its keys, per dataset row, and the smallest budget that justifies a fetch.
PAIRS_PER_ROW = 0.004
MIN_PAIR_BUDGET = 800
# Later searches use twice the keys, with this many times the budget, while each adds this fraction of links.
BUDGET_GROWTH_FACTOR = 4
MIN_LINK_GAIN_FRACTION = 0.03
MAX_SEARCHES = 4
# Up to this many significant pairs may be misclassified as same-group rows, so they also trigger another search.
MAX_INCONCLUSIVE_PAIRS = 30
# A less similar pair is kept only if it is a mutual best match. It may be two related entities, such as adjacent shops.
MIN_UNCONDITIONAL_SIMILARITY = 0.75
# Added noise perturbs at least this many continuous fields.
MIN_PERTURBED_FIELDS = 3


class RecordLinks(Struct, frozen=True):
    """The likely near-duplicate pairs, both within and across splits."""

    pairs: ScoredPairs
    significance_bits: Floats
    # False for a pair that may be two distinct rows of one group.
    is_certain: Bools
    # The number of rows that were not compared because their blocks were oversized.
    oversized_block_rows: int
    # False if no blocking key was selective enough, so that no pair was compared.
    is_searched: bool

    def find_cross_split_pairs(self, comparison: Comparison) -> tuple[Ints, Ints, Ints]:
        """Return the indices, held-out positions and training positions of the cross-split pairs, best score first."""
        pairs = self.pairs
        forward, backward = orient_cross_split_pairs(comparison, pairs.left_segment_ids, pairs.right_segment_ids)
        indices = np.concatenate([forward, backward])
        held_out_positions = np.concatenate([pairs.right[forward], pairs.left[backward]])
        train_positions = np.concatenate([pairs.left[forward], pairs.right[backward]])
        order = argsort_descending(pairs.score[indices])
        return indices[order], held_out_positions[order], train_positions[order]


@fact
def find_record_links(
    tester: MatchTester, duplicate_candidates: DuplicateCandidates, grouping: Grouping, spec: Spec, options: RunOptions
) -> RecordLinks:
    """Search with a few selective blocking keys, then with more and broader ones while that finds new links."""
    dataset, record_schema, record_stats = (
        duplicate_candidates.annotated_dataset,
        tester.record_schema,
        tester.record_stats,
    )
    if record_stats.is_optional.all():
        raise UnavailableError("no feature varies in every split, so there is nothing to compare rows by")
    if all(stats.field.is_optional or stats.prose_tokenizer for stats in record_stats.field_stats):
        raise UnavailableError("every feature is prose, which text matching compares")
    planner = BlockingPlanner.from_record_schema(record_schema, record_stats, options.seed)
    initial_key_count = key_count = int(np.clip(INITIAL_KEY_ENTRIES // record_schema.row_count, MIN_KEYS, MAX_KEYS))
    initial_budget = pair_budget = max(MIN_PAIR_BUDGET, PAIRS_PER_ROW * record_schema.row_count)
    min_score = compute_min_score(record_schema.row_count)
    batches = [ScoredPairs.create_empty(len(record_stats.field_stats))]
    candidates, previous_link_count, pairs = CandidatePairs([], 0, []), 0, batches[0]
    for _ in range(MAX_SEARCHES):
        if (plan := planner.build_plan(key_count, pair_budget)).keys:
            candidates = find_candidate_pairs(dataset, record_schema, plan, candidates.seen_pairs)
            batches.append(score_pairs(dataset, record_stats, candidates.buckets, min_score, grouping.columns))
        previous_pairs, pairs = pairs, _filter_plausible_pairs(ScoredPairs.concatenate(batches), tester)
        if previous_link_count and np.array_equal(
            [pairs.left, pairs.right], [previous_pairs.left, previous_pairs.right]
        ):
            break
        bits, is_significant, is_likely, is_certain = _evaluate_pairs(pairs, tester, spec)
        link_count = int(is_likely.sum() if is_significant.sum() > MAX_INCONCLUSIVE_PAIRS else is_significant.sum())
        if link_count <= previous_link_count * (1 + MIN_LINK_GAIN_FRACTION):
            break
        # The budget also covers the links that the planner does not know of, and as many more as were found.
        capacity = max(min(2 * link_count, planner.link_capacity) - planner.estimate_excluded_links(), 0)
        previous_link_count = link_count
        key_count, pair_budget = 2 * initial_key_count, BUDGET_GROWTH_FACTOR * initial_budget + capacity
    return RecordLinks(
        pairs.take(is_likely), bits[is_likely], is_certain[is_likely], candidates.oversized_block_rows, len(batches) > 1
    )


def _filter_plausible_pairs(pairs: ScoredPairs, tester: MatchTester) -> ScoredPairs:
    is_best = pairs.is_mutual_best()
    # Rows of one source share their formatting, so they do not compete with a match from another source.
    is_best[pairs.is_cross_segment] = pairs.take(pairs.is_cross_segment).is_mutual_best()
    pairs = pairs.take((is_best & ~pairs.has_exact_duplicate) | (pairs.similarity >= MIN_UNCONDITIONAL_SIMILARITY))
    return _select_naive_matches(pairs, tester)


def _select_naive_matches(pairs: ScoredPairs, tester: MatchTester) -> ScoredPairs:
    """Return the pairs that would be significant if the fields were independent. No other pair can be."""
    return pairs.take(tester.is_significant(pairs.score - np.log2(tester.record_schema.row_count)))


def _evaluate_pairs(pairs: ScoredPairs, tester: MatchTester, spec: Spec) -> tuple[Floats, Bools, Bools, Bools]:
    """Return each pair's significance in bits, and whether it is significant, a likely link and a certain link."""
    bits, (is_significant, is_likely, is_certain) = np.zeros(len(pairs)), np.zeros((3, len(pairs)), bool)
    # Added noise and shared values have different causes, so the two populations are tested separately.
    field_stats = tester.record_stats.field_stats
    is_continuous = [stats.is_continuous and stats.field.is_high_cardinality for stats in field_stats]
    is_high_cardinality = [stats.field.is_high_cardinality for stats in field_stats]
    perturbed_counts = (pairs.states[:, is_continuous] == STATE_CLOSE).sum(axis=1)
    equal_counts = (pairs.states[:, is_high_cardinality] == STATE_SAME).sum(axis=1)
    is_noisy = (perturbed_counts > equal_counts) & (perturbed_counts >= MIN_PERTURBED_FIELDS)
    for mask in (is_noisy, ~is_noisy):
        subset = pairs.take(mask)
        matches = MatchCandidates(
            subset.right, subset.left, subset.score, subset.similarity, subset.is_cross_segment, subset.is_mutual_best()
        )
        bits[mask] = tester.compute_significance_bits(matches)
        naive_matches = _select_naive_matches(subset, tester)
        is_selected = mask & tester.is_significant(bits)
        is_significant |= is_selected
        is_likely[is_selected], is_certain[is_selected] = classify_links(
            pairs.take(is_selected), bits[is_selected], naive_matches, tester, spec
        )
    return bits, is_significant, is_likely, is_certain
