"""Recognizes repeated snapshots of the same entities, whose model predicts a later period."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from leakcheck.commands.init.spec_template import InferredSetting
from leakcheck.core.facts import Facts
from leakcheck.spec.sources import JoinKey
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.hash_join import KeyedRows
from leakcheck.tables.profile import Profile
from leakcheck.tables.rows import Rows
from leakcheck.tables.sample import Sample

# An average snapshot holds at least this fraction of the entities. The visits of one day are far fewer.
MIN_SNAPSHOT_FRACTION = 0.1
# With fewer rows per entity, the repeats are duplicates or exceptions.
MIN_ROWS_PER_ENTITY = 1.1


def infer_snapshot_settings(
    facts: Facts, settings: Sequence[InferredSetting], source_keys: Sequence[JoinKey]
) -> list[InferredSetting]:
    """Return `settings` with the `group` and `predicts` of snapshots, or an empty list if the rows are none."""
    dataset, profile = facts.get(Dataset), facts.get(Profile)
    likely_values = {setting.key: list(setting.value) for setting in settings if setting.is_likely}
    if not (times := likely_values.get("time")):
        return []
    time_count, row_count = count_distinct_values(dataset, profile, times[0]), int(dataset.segment_sizes.sum())
    if time_count == 1:
        predicts = "new-groups" if "group" in likely_values else "independent-rows"
        return [*settings, InferredSetting("predicts", [predicts], "all rows have the same time")]
    groups, key_columns = likely_values.get("group", []), [key.table_columns for key in source_keys]
    columns = next((key for key in key_columns if set(groups) <= set(key)), None) or next(iter(key_columns), groups)
    entity_count = max((count_distinct_values(dataset, profile, name) for name in columns), default=row_count)
    is_snapshot = bool(source_keys) or row_count / time_count >= MIN_SNAPSHOT_FRACTION * entity_count
    if not is_snapshot or row_count < MIN_ROWS_PER_ENTITY * entity_count:
        return []
    replaced = list(settings)
    if list(columns) != groups:
        replaced = [setting for setting in settings if setting.key != "group"]
        replaced.append(InferredSetting("group", columns, "it is the key of the sources"))
    if all(_is_disjoint_across_splits(facts, name) for name in columns):
        return replaced
    return [*replaced, InferredSetting("predicts", ["later-period"], "the same groups recur at later times")]


def count_distinct_values(dataset: Dataset, profile: Profile, name: str) -> int:
    """Return the exact number of distinct values of the column `name`, in all splits."""
    present_count = int(dataset.segment_sizes.sum() - profile.missing_counts[name].sum())
    return present_count - sum(dataset.join(partial(_build_keyed_rows, name), _count_duplicate_keys, [name]))


def _is_disjoint_across_splits(facts: Facts, name: str) -> bool:
    """Return whether rows are held out, and none of those sampled shares its `name` with a training row."""
    sample = facts.get(Sample)
    train, held_out = sample.select_splits("train"), sample.select_splits("validation", "test")
    held_out_keys = held_out.hash_column(name)[~held_out.is_missing(name)]
    return len(held_out_keys) > 0 and not np.isin(held_out_keys, train.hash_column(name)).any()


def _build_keyed_rows(name: str, rows: Rows) -> KeyedRows:
    return KeyedRows(rows.hash_column(name), rows.positions, rows.segment_ids).take(
        np.flatnonzero(~rows.is_missing(name))
    )


def _count_duplicate_keys(keyed_rows: KeyedRows) -> int:
    return len(keyed_rows.keys) - len(keyed_rows.find_block_starts())
