"""Infer undeclared groups: a key whose rows are similar, and a long text that unequal rows share."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from leakcheck.analysis.overlap.group_keys import GroupKey, PartKey, TextKey
from leakcheck.analysis.overlap.group_screening import find_similar_fields
from leakcheck.analysis.overlap.group_search import MIN_PAIRS, GroupCandidate, GroupSearch, can_be_id
from leakcheck.analysis.overlap.linkage import RecordLinks
from leakcheck.analysis.overlap.part_groups import iter_part_candidates, list_part_keys
from leakcheck.analysis.overlap.record import ComparisonField, RecordSchema, compute_row_fingerprints
from leakcheck.analysis.overlap.text_groups import find_text_group
from leakcheck.core.facts import Lazy, fact
from leakcheck.core.options import RunOptions
from leakcheck.spec.model import Spec
from leakcheck.stats.hashing import SeedOffset, mark_first_occurrences, shuffle_indices
from leakcheck.tables.grouping import Grouping
from leakcheck.tables.rows import Rows

# An id is preferred to a composite key, unless that has a feature similarity this much higher. A part gets half.
ID_SIMILARITY_BONUS = 0.15


class InferredGroup(Struct, frozen=True):
    """The result of the search for an undeclared group."""

    candidate: GroupCandidate | None
    # False if there are too few distinct rows or no features, so that no column was tested.
    is_searched: bool = True
    # The id columns that also act as groups, though less clearly than `candidate`.
    alternatives: tuple[GroupCandidate, ...] = ()
    text_key: TextKey | None = None

    @property
    def keys(self) -> tuple[GroupKey, ...]:
        """The keys of `candidate` and of the repeated text."""
        return tuple(filter(None, (self.candidate.key if self.candidate else None, self.text_key)))


@fact
def infer_group(
    record_schema: RecordSchema, grouping: Grouping, options: RunOptions, record_links: Lazy[RecordLinks]
) -> InferredGroup:
    """Search the reference sample for the key whose groups are most similar, and for a repeated text."""

    def select_independent_rows(rows: Rows) -> Rows:
        """Drop duplicates and the rows of a declared group, which would make any of their columns look like an id."""
        rows = rows.select_columns(searched_names)
        if links := record_links.get_optional():
            rows = rows.take(~np.isin(rows.positions, links.pairs.right[links.is_certain]))
        for key_function in grouping.key_functions:
            rows = rows.take(mark_first_occurrences(key_function(rows)))
        return rows.take(shuffle_indices(rows.positions, options.seed + SeedOffset.GROUP_SEARCH))

    # In a wide table, most columns are neither compared nor able to be a key.
    searched_names = {*grouping.columns, *(field.name for field in record_schema.fields)} | {
        field.name
        for field in record_schema.all_fields
        if field.column.role == "target" or can_be_id(record_schema.distinct_rows, field)
    }
    candidates: list[GroupCandidate] = []
    added_fields: list[ComparisonField] = []
    text_key, rows = None, select_independent_rows(record_schema.distinct_rows)
    required_names = [field.name for field in record_schema.required_fields]
    if is_searched := len(rows) > MIN_PAIRS and bool(required_names):
        text_key = find_text_group(record_schema, rows)
        if added_fields := find_similar_fields(record_schema, rows):
            searched_names.update(field.name for field in added_fields)
            rows = select_independent_rows(record_schema.distinct_rows)
        candidates += GroupSearch.from_rows(record_schema, rows, added_fields).iter_column_candidates()
    has_target = any(field.column.role == "target" for field in record_schema.all_fields)
    if (required_names or has_target) and (part_keys := list_part_keys(record_schema)):
        # Files with different paths are different records, however few features the table has.
        names = {*required_names, *(key.columns[0] for key in part_keys)}
        fingerprints = compute_row_fingerprints(record_schema.reference_rows, sorted(names))
        rows = select_independent_rows(record_schema.reference_rows.take(mark_first_occurrences(fingerprints)))
        if len(rows) > MIN_PAIRS:
            candidates += iter_part_candidates(GroupSearch.from_rows(record_schema, rows, added_fields), part_keys)
    if text_key:
        candidates = [candidate for candidate in candidates if text_key.columns[0] not in candidate.columns]
    best, alternatives = _select_best(candidates)
    return InferredGroup(best, is_searched or best is not None, alternatives, text_key)


def should_separate_inferred_group(grouping: Grouping, spec: Spec) -> bool:
    """Return whether an inferred group must not cross splits. A declared `group` or `time` already defines the task."""
    return not grouping.columns and (spec.predicts_new_groups if spec.predicts else not spec.time)


def _select_best(candidates: Sequence[GroupCandidate]) -> tuple[GroupCandidate | None, tuple[GroupCandidate, ...]]:
    """Return the clearest of `candidates`, and the other ids."""
    id_names = {candidate.columns[0] for candidate in candidates if candidate.is_id}
    candidates = [candidate for candidate in candidates if candidate.is_id or id_names.isdisjoint(candidate.columns)]
    best = max(
        candidates,
        key=lambda candidate: (
            candidate.feature_similarity
            + ID_SIMILARITY_BONUS * (candidate.is_id + isinstance(candidate.key, PartKey) / 2)
        ),
        default=None,
    )
    return best, tuple(other for other in candidates if other.is_id and other is not best)
