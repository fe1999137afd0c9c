"""The layout of the folds that `cv` gives, whose test sets may overlap and whose training sets may be any rows.

A segment is the rows that the same folds train on and the same folds hold out.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from leakcheck.core.errors import InputError
from leakcheck.core.facts import UnavailableError, fact
from leakcheck.core.options import RunOptions
from leakcheck.core.text import format_count
from leakcheck.spec.model import Spec
from leakcheck.splits.declared_layout import DeclaredLayout
from leakcheck.splits.derived_layouts import get_segments_by_position, merge_splits, split_train_segment
from leakcheck.stats.arrays import Ints
from leakcheck.tables.dataset import build_dataset
from leakcheck.tables.layout import UNUSED_SEGMENT, Comparison, Fold, Layout, Segment
from leakcheck.tables.table import InputFrames, Table
lazy from leakcheck.splits.splitter_arguments import iter_splitter_folds

# Memory and time grow with the square of the segment count, which is at most the row count.
MAX_SEGMENTS = 5_000
MAX_SPLITTER_FOLDS = 5_000

# A row's role in one fold.
_UNUSED, _TRAIN, _HELD_OUT = range(3)
_ROLE_COUNT = 3
type _Roles = NDArray[np.int8]


class SplitterLayout(Struct, frozen=True):
    """The declared layout, with its training rows divided by the first `fold_count` folds of `cv`."""

    layout: Layout
    fold_count: int
    # Whether `cv` has further folds, which would exceed `MAX_SEGMENTS` or `MAX_SPLITTER_FOLDS`.
    is_truncated: bool


@fact
def build_splitter_layout(
    spec: Spec, declared: DeclaredLayout, table: Table, frames: InputFrames, options: RunOptions
) -> SplitterLayout:
    """Apply `cv` to the training rows. Raises `InputError` for invalid folds, or if the spec declares its own."""
    if frames.cv is None:
        raise UnavailableError("no splitter was given; pass `cv`")
    if key := "backtests" if spec.backtests else "fold_column" if spec.data.fold_column else None:
        raise InputError(f"`cv` and `{key}` are mutually exclusive. Keep one of them.")
    train = build_dataset(table, merge_splits(declared.layout, "train"))
    positions = np.concatenate(train.scan(attrgetter("positions"), ()))
    is_splitter = hasattr(frames.cv, "split")
    index_pairs = iter_splitter_folds(spec, train, positions, frames, options.seed) if is_splitter else frames.cv
    segment_ids, roles, is_truncated = _refine_segments(_iter_roles(index_pairs, len(positions)), len(positions))
    segment_count = roles.shape[1]
    id_by_position = np.full(table.row_count, UNUSED_SEGMENT, np.int16)
    id_by_position[positions] = segment_ids
    layout = split_train_segment(
        declared.layout,
        [Segment("train")] * segment_count,
        [_build_comparison(roles)],
        partial(get_segments_by_position, id_by_position),
        np.array([*range(segment_count), UNUSED_SEGMENT], np.int16),
    )
    return SplitterLayout(layout, len(roles), is_truncated)


def _iter_roles(index_pairs: Iterable[Any], row_count: int) -> Iterator[_Roles]:
    """Yield the role of each of `row_count` rows, for each fold."""
    for number, pair in enumerate(index_pairs, 1):
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise InputError(f"`cv`: fold {number} is not a pair. Give (training indices, test indices) for each fold.")
        train, held_out = (_convert_indices(indices, row_count, number) for indices in pair)
        roles = np.full(row_count, _UNUSED, np.int8)
        roles[train] = _TRAIN
        if shared_count := np.count_nonzero(roles[held_out]):
            raise InputError(
                f"`cv`: fold {number} trains on {format_count(int(shared_count), 'row')} of its own test set, "
                "so its score is inflated. Make its two sets of indices disjoint."
            )
        roles[held_out] = _HELD_OUT
        yield roles


def _convert_indices(values: Any, row_count: int, fold_number: int) -> Ints:
    try:
        indices = np.asarray(values)
    except ValueError:  # Nested lists of unequal lengths, which are refused below.
        indices = np.asarray(values, object)
    if indices.dtype == bool and indices.shape == (row_count,):
        indices = np.flatnonzero(indices)
    if not indices.size:
        raise InputError(f"`cv`: fold {fold_number} has an empty training or test set. Leave that fold out.")
    if indices.ndim != 1 or indices.dtype.kind not in "iu" or not 0 <= indices.min() <= indices.max() < row_count:
        raise InputError(
            f"`cv`: the indices of fold {fold_number} must be integers from 0 to {row_count - 1:,}. "
            "Give positions among the training rows, not index labels."
        )
    return indices


def _refine_segments(fold_roles: Iterable[_Roles], row_count: int) -> tuple[Ints, _Roles, bool]:
    """Return each row's segment, the roles of shape (folds, segments), and whether folds were left out.

    This is partition refinement: each fold splits every segment by the roles of its rows.
    """
    segment_ids, segment_count, is_truncated = np.zeros(row_count, np.int64), 1, False
    # For each fold, the parent segment and the role of each segment after it.
    refinements: list[tuple[NDArray[np.int16], _Roles]] = []
    for roles in fold_roles:
        codes = segment_ids * _ROLE_COUNT + roles
        is_present = np.bincount(codes, minlength=segment_count * _ROLE_COUNT) > 0
        parents, segment_roles = np.divmod(np.flatnonzero(is_present), _ROLE_COUNT)
        if is_truncated := len(parents) > MAX_SEGMENTS or len(refinements) == MAX_SPLITTER_FOLDS:
            break
        segment_ids, segment_count = (np.cumsum(is_present) - 1)[codes], len(parents)
        refinements.append((parents.astype(np.int16), segment_roles.astype(np.int8)))
    if not refinements:
        raise InputError(
            "`cv` has no folds. If it is a generator that was consumed already, pass a list or a splitter."
        )
    all_roles, ancestors = (
        np.empty((len(refinements), segment_count), np.int8),
        np.arange(segment_count, dtype=np.int16),
    )
    for index, (parent_ids, roles) in reversed(list(enumerate(refinements))):
        all_roles[index], ancestors = roles[ancestors], parent_ids[ancestors]
    return segment_ids, all_roles, is_truncated


def _build_comparison(roles: _Roles) -> Comparison:
    # The folds share these integer objects, since leave-one-out lists nearly every segment in every fold.
    ids = np.array(range(roles.shape[1]), object)
    folds = tuple(
        Fold(f"fold {number}", tuple(ids[fold_roles == _TRAIN]), tuple(ids[fold_roles == _HELD_OUT]))
        for number, fold_roles in enumerate(roles, 1)
    )
    is_partition = roles.all() and (np.count_nonzero(roles == _HELD_OUT, axis=0) == 1).all()
    return Comparison("another fold" if is_partition else "their training sets", "the folds", ("train",), folds)
