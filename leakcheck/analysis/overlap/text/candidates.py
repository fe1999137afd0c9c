"""Join the shared shingles, count the records that share each, and vote for each held-out unit's partners."""

from collections.abc import Sequence
from copy import replace
from functools import partial
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from leakcheck.analysis.overlap.cross_split import find_cross_split_partners
from leakcheck.analysis.overlap.text.shingles import decode_unit_ids
from leakcheck.execution.workers import Handle, Workers
from leakcheck.stats.arrays import Bools, Floats, Ints, compute_dense_ranks, find_run_starts
from leakcheck.stats.hashing import mix_hash
from leakcheck.tables.hash_join import KeyedRows, partition_by_key, select_duplicate_keys
from leakcheck.tables.layout import Comparison

# An entry takes about 300 bytes while its bucket is analyzed, several times as much as a row's key in other joins.
ENTRIES_PER_JOIN_KEY = 1 / 8
# The texts that share a shingle diverge there if they are this many times more than the largest set of them that
# continues alike, plus a margin for chance. Edits make only a few versions of one text diverge at any one token.
DIVERGENCE_RATIO, DIVERGENCE_MARGIN = 3, 2
# A passage that up to this many records share has its full weight. Beyond that, the weight falls with the square.
MAX_UNDISCOUNTED_RECORDS = 2
# A partner must share this fraction of the shorter unit's rare shingles, counting at most `MAX_VOTING_SHINGLES`.
MIN_VOTE_FRACTION = 0.15
MAX_VOTING_SHINGLES = 80
# The most partners per unit and comparison. A chunk overlaps a neighbor on each side.
MAX_PARTNERS = 4


class Candidates(Struct, frozen=True):
    """The candidate pairs of some held-out rows. In both fields, `positions` are the ids of held-out units."""

    # One entry per pair, with the payload of its median shared shingle, and the unit's `version_count`.
    pairs: KeyedRows
    # One entry per shingle of those units that several texts have, with its `offset`, the count of those texts
    # (`text_count`), and the count in the unit's own segment (`side_text_count`).
    frequent_shingles: KeyedRows

    def get_row_positions(self) -> Ints:
        """Return the positions of the rows in `pairs`."""
        return decode_unit_ids(np.append(self.pairs.positions, self.pairs.payload["partner_id"]))[0]


def compute_discounts(text_counts: Floats, version_counts: Floats) -> Floats:
    """Return the weight, from 0 to 1, of passages in `text_counts` texts, if a record has `version_counts` texts."""
    discounts = np.minimum(MAX_UNDISCOUNTED_RECORDS / (text_counts / version_counts).clip(1), 1) ** 2
    return np.where(_is_boilerplate(text_counts, version_counts), 0, discounts)


def _is_boilerplate(text_counts: Floats, version_counts: Floats | int) -> Bools:
    return text_counts >= DIVERGENCE_RATIO * version_counts + DIVERGENCE_MARGIN


def find_candidates(
    workers: Workers, entries: list[Handle], comparisons: Sequence[Comparison], min_bucket_count: int
) -> list[Handle]:
    """Return handles to `Candidates`. Without `comparisons`, any two rows may be paired."""
    entry_count = sum(workers.gather_results(_count_entries, entries))
    bucket_count = int(entry_count / ENTRIES_PER_JOIN_KEY // workers.limits.keys_per_bucket) + 1
    votes = workers.shuffle_to_buckets(
        partial(_partition_by_key, bucket_count), partial(_analyze_blocks, comparisons), entries, bucket_count
    )
    bucket_count = max(bucket_count, min_bucket_count)
    return workers.shuffle_to_buckets(partial(_partition_by_row, bucket_count), _count_votes, votes, bucket_count)


def _count_entries(entries: KeyedRows) -> int:
    return len(entries.keys)


def _partition_by_key(bucket_count: int, entries: KeyedRows) -> list[KeyedRows]:
    return partition_by_key(entries, bucket_count)


def _partition_by_row(bucket_count: int, votes: KeyedRows) -> list[KeyedRows]:
    return votes.split_by_bucket(mix_hash(decode_unit_ids(votes.positions)[0]) % np.uint64(bucket_count), bucket_count)


def _analyze_blocks(comparisons: Sequence[Comparison], partials: list[KeyedRows]) -> KeyedRows:
    """Return an entry per held-out occurrence and comparison, with its shingle's counts and its partner."""
    entries = select_duplicate_keys(partials)
    starts, payload = entries.find_block_starts(), entries.payload
    block_ids = np.repeat(np.arange(len(starts)), entries.compute_block_sizes())
    is_new_unit = np.zeros(len(block_ids), bool)
    is_new_unit[starts] = is_new_unit[find_run_starts(entries.positions)] = True
    _, text_indices, text_ids = np.unique(
        block_ids << 32 | payload["unit_hash"], return_index=True, return_inverse=True
    )
    text_counts = np.bincount(block_ids[text_indices], minlength=len(starts))
    dominant_counts = np.minimum(
        *(_count_dominant_values(block_ids[text_indices], payload[key][text_indices]) for key in ("before", "after"))
    )
    copy_counts = np.bincount(text_ids, is_new_unit)[text_ids].astype(np.int32)
    _, side_indices, side_ids = np.unique(text_ids << 16 | entries.segment_ids, return_index=True, return_inverse=True)
    side_copy_counts = np.bincount(side_ids, is_new_unit)[side_ids].astype(np.int32)
    block_side_ids = compute_dense_ranks(entries.encode_block_and_segment())
    side_text_counts = np.bincount(block_side_ids[side_indices])[block_side_ids].astype(np.int32)
    votes = []
    for comparison_id, (voters, partners) in enumerate(_choose_partners(entries, block_ids, comparisons)):
        own_payload: dict[str, NDArray[Any]] = {
            "comparison_id": np.full(len(voters), comparison_id, np.int8),
            "offset": payload["offset"][voters],
            "text_count": text_counts[block_ids[voters]].astype(np.int32),
            "side_text_count": side_text_counts[voters],
            "dominant_count": dominant_counts[block_ids[voters]].astype(np.int32),
            "partner_id": np.where(partners >= 0, entries.positions[partners], -1),
            "partner_offset": payload["offset"][partners],
            "shingle_count": payload["shingle_count"][voters],
            "partner_shingle_count": payload["shingle_count"][partners],
            "is_equal": text_ids[voters] == text_ids[partners],
            "copy_count": np.maximum(copy_counts[voters], copy_counts[partners]),
            "side_copy_count": side_copy_counts[voters],
        }
        votes.append(replace(replace(entries, payload={}).take(voters), payload=own_payload))
    return KeyedRows.concatenate(votes)


def _count_dominant_values(block_ids: Ints, values: NDArray[np.uint16]) -> Ints:
    """Return the count of the most frequent of `values` in each block."""
    packed = np.sort(block_ids << 16 | values)
    starts = find_run_starts(packed)
    return np.maximum.reduceat(np.diff(starts, append=len(packed)), find_run_starts(packed[starts] >> 16))


def _choose_partners(entries: KeyedRows, block_ids: Ints, comparisons: Sequence[Comparison]) -> list[tuple[Ints, Ints]]:
    """Return, for each comparison, the held-out entries and the partner of each, or -1.

    All entries of a block choose its earliest eligible row, so the votes of a unit concentrate on few partners.
    Without `comparisons` they choose its shortest unit, so every document that quotes an item is paired with it.
    """
    if not comparisons:
        order = np.argsort(block_ids << 32 | entries.payload["shingle_count"], kind="stable")
        positions, starts = decode_unit_ids(entries.positions)[0], entries.find_block_starts()
        shortest = order[starts][block_ids]
        is_shortest_row = positions == positions[shortest]
        # The shortest unit's own row chooses the next shortest.
        others = order[~is_shortest_row[order]]
        first_others = others[find_run_starts(block_ids[others])]
        next_shortest = np.full(len(starts), -1)
        next_shortest[block_ids[first_others]] = first_others
        return [(np.arange(len(order)), np.where(is_shortest_row, next_shortest[block_ids], shortest))]
    choices = []
    for comparison in comparisons:
        partners = np.full(len(block_ids), -1)
        matched, matched_partners = find_cross_split_partners(entries, comparison)
        partners[matched] = matched_partners
        voters = np.flatnonzero(np.isin(entries.segment_ids, comparison.held_out_segments))
        choices.append((voters, partners[voters]))
    return choices


def _count_votes(partials: list[KeyedRows]) -> Candidates:
    votes = KeyedRows.concatenate(partials)
    payload = votes.payload
    unit_ids, unit_indices = np.unique(votes.positions, return_inverse=True)
    # At a divergent shingle, the texts that continue alike are the versions of one record. Without one, all are.
    is_divergent = _is_boilerplate(payload["text_count"], payload["dominant_count"])
    version_counts = np.full(len(unit_ids), np.inf)
    np.minimum.at(version_counts, unit_indices[is_divergent], payload["dominant_count"][is_divergent].astype(float))
    weights = compute_discounts(payload["text_count"], version_counts[unit_indices])

    ballot_ids = unit_indices << 8 | payload["comparison_id"]
    order = np.flatnonzero(payload["partner_id"] >= 0)
    shifts = payload["partner_offset"] - payload["offset"]
    order = order[np.lexsort((shifts[order], payload["partner_id"][order], ballot_ids[order]))]
    starts = np.union1d(find_run_starts(ballot_ids[order]), find_run_starts(payload["partner_id"][order]))
    counts, weighted_counts = np.diff(starts, append=len(order)), np.add.reduceat(weights[order], starts)
    medians = order[starts + counts // 2]
    # Each comparison has its own entry for a shingle.
    frequent_ballots = np.sort(ballot_ids[_is_boilerplate(payload["text_count"], 1)])
    frequent_counts = np.diff(np.searchsorted(frequent_ballots, [ballot_ids[medians], ballot_ids[medians] + 1]), axis=0)
    rare_counts = payload["shingle_count"][medians] - frequent_counts[0]
    voting_counts = np.minimum(rare_counts, payload["partner_shingle_count"][medians])
    min_votes = MIN_VOTE_FRACTION * voting_counts.clip(1, MAX_VOTING_SHINGLES)

    ranked = np.flatnonzero(counts >= min_votes)
    ranked = ranked[np.lexsort((-counts[ranked], -weighted_counts[ranked].round(6), ballot_ids[medians[ranked]]))]
    ranked_ballots = ballot_ids[medians[ranked]]
    ranks = np.arange(len(ranked)) - np.searchsorted(ranked_ballots, ranked_ballots)
    # The best partner is verified even if its passage is frequent, since that may be all that the unit consists of.
    selected = medians[ranked[(ranks == 0) | ((ranks < MAX_PARTNERS) & (weighted_counts >= min_votes)[ranked])]]
    pairs = votes.take(selected)
    is_frequent = np.isin(unit_indices, unit_indices[selected]) & (payload["text_count"] > MAX_UNDISCOUNTED_RECORDS)
    frequencies = replace(votes, payload={key: payload[key] for key in ("offset", "text_count", "side_text_count")})
    return Candidates(
        replace(pairs, payload={**pairs.payload, "version_count": version_counts[unit_indices[selected]]}),
        frequencies.take(np.flatnonzero(is_frequent)),
    )
