"""Must-link constraints: rows that have to stay in the same split, in addition to the declared groups."""

import numpy as np
from msgspec import Struct

from leakcheck.analysis.overlap.duplicates import Duplicates
from leakcheck.analysis.overlap.group_inference import InferredGroup, should_separate_inferred_group
from leakcheck.analysis.overlap.group_keys import GroupKey
from leakcheck.analysis.overlap.linkage import RecordLinks
from leakcheck.analysis.overlap.reversed_pairs import ReversedPairs
from leakcheck.analysis.overlap.value_searches import ValueSearches
from leakcheck.core.facts import Lazy, fact
from leakcheck.spec.model import Spec
from leakcheck.splits.components import link_equal_keys
from leakcheck.stats.arrays import Ints
from leakcheck.tables.grouping import Grouping


class MustLinkConstraints(Struct, frozen=True):
    """Duplicate pairs and an inferred group."""

    # The positions of duplicate and near-duplicate pairs. The constraint is transitive.
    left: Ints
    right: Ints
    # The keys of the undeclared groups.
    group_keys: tuple[GroupKey, ...]


@fact
def find_must_link_constraints(
    duplicates: Duplicates,
    spec: Spec,
    grouping: Grouping,
    reversed_pairs: Lazy[ReversedPairs],
    record_links: Lazy[RecordLinks],
    value_searches: ValueSearches,
    inferred_group: Lazy[InferredGroup],
) -> MustLinkConstraints:
    """Collect the duplicates, the near-duplicates and, if the task calls for it, the inferred group."""
    left, right = link_equal_keys(duplicates.rows)
    if pairs := reversed_pairs.get_optional():
        left, right = np.hstack([(left, right), link_equal_keys(pairs.rows)])
    if links := record_links.get_optional():
        left, right = np.append(left, links.pairs.left), np.append(right, links.pairs.right)
    for search in value_searches.searches:
        left, right = np.append(left, search.matches.left), np.append(right, search.matches.right)
    group_keys = inferred_group.get().keys if should_separate_inferred_group(grouping, spec) else ()
    return MustLinkConstraints(left, right, group_keys)
