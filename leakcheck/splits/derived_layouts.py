"""Build the comparisons of a layout, and derive layouts that merge splits or subdivide `train`."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations

import numpy as np

from leakcheck.spec.model import SPLIT_NAMES
from leakcheck.stats.arrays import Ints
from leakcheck.tables.layout import UNUSED_SEGMENT, Comparison, Fold, Layout, Segment
from leakcheck.tables.rows import Rows, SegmentIds

type _SegmentAssigner = Callable[[Rows], SegmentIds]


def build_split_comparisons(segments: Sequence[Segment]) -> list[Comparison]:
    """Return one comparison for each pair of the train, validation and test splits in `segments`."""
    segment_ids = {
        split: tuple(index for index, segment in enumerate(segments) if segment.split == split)
        for split in SPLIT_NAMES[:3]
    }
    return [
        Comparison(train, held_out, (train, held_out), (Fold(held_out, segment_ids[train], segment_ids[held_out]),))
        for train, held_out in combinations([split for split in segment_ids if segment_ids[split]], 2)
    ]


def build_fold_comparisons(segments: Sequence[Segment]) -> list[Comparison]:
    """Return one comparison with all the cross-validation folds in `segments`, or none if there are no folds."""
    train_ids = [index for index, segment in enumerate(segments) if segment.split == "train"]
    folds = [
        Fold(name, tuple(other_id for other_id in train_ids if other_id != segment_id), (segment_id,))
        for segment_id in train_ids
        if (name := segments[segment_id].fold_name) and len(train_ids) > 1
    ]
    return [Comparison("another fold", "the folds", ("train",), tuple(folds))] if folds else []


def get_segments_by_position(segment_ids: SegmentIds, rows: Rows) -> SegmentIds:
    """Return the entries of `segment_ids`, which has one per table row, for `rows`."""
    return segment_ids[rows.positions]


def merge_splits(layout: Layout, *splits: str) -> Layout:
    """Return a layout in which the rows of `splits` form a single `train` segment, and all others are unused."""
    new_ids = [0 if segment.split in splits else UNUSED_SEGMENT for segment in layout.segments]
    id_map = np.array([*new_ids, UNUSED_SEGMENT], np.int16)
    return Layout((Segment("train"),), (), partial(_map_to_segments, layout.assign_segments, id_map))


def split_train_segment(
    layout: Layout,
    subsegments: Sequence[Segment],
    comparisons: Sequence[Comparison],
    key_function: Callable[[Rows], Ints | SegmentIds],
    id_by_key: SegmentIds,
) -> Layout:
    """Replace the first segment of `layout`, which must be all of `train`, with `subsegments`.

    `id_by_key[key_function(rows)]` is each row's index into `subsegments`.
    """
    segments = (*subsegments, *layout.segments[1:])
    id_map = np.array([UNUSED_SEGMENT, *range(len(subsegments), len(segments)), UNUSED_SEGMENT], np.int16)
    has_held_out_splits = bool(layout.comparisons)
    return Layout(
        segments,
        (*comparisons, *(build_split_comparisons(segments) if has_held_out_splits else ())),
        partial(
            _assign_subsegments, layout.assign_segments, id_map, partial(_map_to_segments, key_function, id_by_key)
        ),
    )


def _map_to_segments(
    key_function: Callable[[Rows], Ints | SegmentIds], id_by_key: SegmentIds, rows: Rows
) -> SegmentIds:
    return id_by_key[key_function(rows)]


def _assign_subsegments(
    assign_original: _SegmentAssigner, id_map: SegmentIds, assign_train: _SegmentAssigner, rows: Rows
) -> SegmentIds:
    original_ids = assign_original(rows)
    return np.where(original_ids == 0, assign_train(rows), id_map[original_ids])
