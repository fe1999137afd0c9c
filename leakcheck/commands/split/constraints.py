"""The rows that must stay in one split: declared groups, inferred groups and duplicates."""

from collections.abc import Sequence
from copy import replace
from functools import partial

import numpy as np
from msgspec import Struct

from leakcheck.analysis.overlap.group_keys import PartKey
from leakcheck.analysis.overlap.must_link import MustLinkConstraints
from leakcheck.commands.split.assignment import SplitAssignment, SplitScheme
from leakcheck.core.facts import Facts
from leakcheck.core.options import RunOptions
from leakcheck.core.text import format_count, format_list
from leakcheck.spec.model import SPLIT_NAMES
from leakcheck.splits.components import DuplicateClusters
from leakcheck.splits.derived_layouts import build_fold_comparisons, build_split_comparisons, get_segments_by_position
from leakcheck.stats.arrays import Ints
from leakcheck.tables.grouping import Grouping, GroupKeyFunction
from leakcheck.tables.layout import UNUSED_SEGMENT, Layout, Segment
from leakcheck.tables.rows import SegmentIds
from leakcheck.tables.table import Table

# If the first search finds no duplicates, only a table up to this size is searched again.
MAX_RECHECK_ROWS = 100_000
# A search misses a few borderline pairs, and the audit of the output would miss different ones.
EXTRA_SEARCH_COUNT = 2


class SplitConstraints(Struct, frozen=True):
    """The declared groups, and the must-link constraints that were inferred from the data."""

    grouping: Grouping
    must_links: MustLinkConstraints

    def build_key_functions(self) -> list[GroupKeyFunction]:
        """Return one function per constraint. Rows with an equal key must be in the same split."""
        key_functions = [*self.grouping.split_constraints]
        if len(self.must_links.left):
            key_functions.append(DuplicateClusters.from_pairs(self.must_links.left, self.must_links.right))
        return [*key_functions, *self.must_links.group_keys]

    def format_notes(self) -> tuple[str, ...]:
        """Return the plan's notes about the inferred constraints."""
        must_links, notes = self.must_links, []
        if duplicate_count := len(np.union1d(must_links.left, must_links.right)):
            rows = format_count(duplicate_count, "row")
            notes.append(f"{rows} are duplicates or near-duplicates, and each stays in one split with its matches.")
        for key in must_links.group_keys:
            columns = f"part of {key.columns[0]}" if isinstance(key, PartKey) else format_list(key.columns)
            notes.append(
                f"Rows that share {columns} appear to be one entity, so they stay in one split. "
                "If they may cross, set `predicts` to independent-rows or later-period."
            )
        return tuple(notes)

    def extend_with_violations(self, facts: Facts, assignment: SplitAssignment) -> SplitConstraints | None:
        """Add the duplicate pairs that an audit of `assignment` would find. Return None if none crosses a split.

        A borderline pair is tested against its neighboring rows, which the split changes.
        """
        has_duplicates, is_small = len(self.must_links.left) > 0, len(assignment.row_class_ids) <= MAX_RECHECK_ROWS
        main_schemes = [assignment.main_scheme]
        searches = [main_schemes] * (has_duplicates or is_small)
        if assignment.backtest_schemes and (has_duplicates or is_small):
            searches.append(list(assignment.backtest_schemes.values()))
        if has_duplicates and is_small:
            searches += [main_schemes] * EXTRA_SEARCH_COUNT
        violations = [
            _find_crossing_links(facts, assignment.row_class_ids, schemes, seed)
            for seed, schemes in enumerate(searches)
        ]
        return self.merge_links(*filter(None, violations)) if any(violations) else None

    def merge_links(self, *others: MustLinkConstraints) -> SplitConstraints:
        """Return a copy that also has the duplicate pairs of `others`."""
        left = np.concatenate([links.left for links in (self.must_links, *others)])
        right = np.concatenate([links.right for links in (self.must_links, *others)])
        return SplitConstraints(self.grouping, replace(self.must_links, left=left, right=right))


def _find_crossing_links(
    facts: Facts, row_class_ids: Ints, schemes: Sequence[SplitScheme], seed: int
) -> MustLinkConstraints | None:
    """Search for duplicates once, and return them if any pair crosses the segments of one of `schemes`."""
    row_classes = np.unique(row_class_ids)
    class_indices = np.searchsorted(row_classes, row_class_ids)
    encoded = [_encode_segments(scheme, row_classes) for scheme in schemes]
    encoded = [(segments, ids) for segments, ids in encoded if len(segments) > 1 and segments[0].split == "train"]
    if not encoded:
        return None
    scheme_segment_ids = np.array([ids for _, ids in encoded])
    segments, class_segment_ids = encoded[0] if len(encoded) == 1 else _intersect_segments(scheme_segment_ids)
    layout = Layout(
        tuple(segments),
        (*build_fold_comparisons(segments), *build_split_comparisons(segments)),
        partial(get_segments_by_position, class_segment_ids[class_indices]),
    )
    options = RunOptions(seed=seed, limits=facts.get(RunOptions).limits)
    links = facts.derive(layout, options, facts.get(Table)).get(MustLinkConstraints)
    left, right = scheme_segment_ids[:, class_indices[links.left]], scheme_segment_ids[:, class_indices[links.right]]
    return links if ((left != right) & (left != UNUSED_SEGMENT) & (right != UNUSED_SEGMENT)).any() else None


def _encode_segments(scheme: SplitScheme, row_classes: Ints) -> tuple[list[Segment], SegmentIds]:
    """Return the segments of `scheme`, and the segment id of each of `row_classes`."""
    class_segments = [
        Segment(str(scheme.split_names[row_class]), str(scheme.fold_names[row_class]) or None)
        for row_class in row_classes
    ]
    segments = [segment for split in SPLIT_NAMES for segment in dict.fromkeys(class_segments) if segment.split == split]
    ids = [segments.index(segment) if segment in segments else UNUSED_SEGMENT for segment in class_segments]
    return segments, np.array(ids, np.int16)


def _intersect_segments(scheme_segment_ids: SegmentIds) -> tuple[list[Segment], SegmentIds]:
    """Return one fold for each set of row classes that all schemes treat alike, and the fold of each row class."""
    is_used = (scheme_segment_ids != UNUSED_SEGMENT).any(axis=0)
    fold_ids = np.full(len(is_used), UNUSED_SEGMENT, np.int16)
    fold_ids[is_used] = np.unique(scheme_segment_ids[:, is_used], axis=1, return_inverse=True)[1]
    return [Segment("train", f"fold {index + 1}") for index in range(fold_ids.max() + 1)], fold_ids
