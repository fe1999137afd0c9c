"""Infers each column's role from its name and its values.

Each step removes its columns from `unassigned`, so no column gets two roles. The most reliable steps run first.
"""

from collections.abc import Iterator, Sequence
from copy import replace
from functools import partial

import numpy as np

from leakcheck.analysis.overlap.group_inference import InferredGroup
from leakcheck.commands.init import name_patterns
from leakcheck.commands.init.panels import infer_panel_group
from leakcheck.commands.init.snapshots import count_distinct_values, infer_snapshot_settings
from leakcheck.commands.init.spec_template import MAX_ALTERNATIVES, InferredSetting, tokenize_name
from leakcheck.commands.init.target_role import infer_target
from leakcheck.commands.init.time_roles import infer_time_roles, is_in_every_split, is_prediction_time_name
from leakcheck.core.facts import Facts
from leakcheck.spec.model import Spec
from leakcheck.spec.sources import JoinKey
from leakcheck.splits.declared_layout import SPLIT_ALIASES
from leakcheck.tables.columns import MIN_ID_DISTINCT_FRACTION, Column, Columns
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.profile import Profile
from leakcheck.tables.rows import Rows

MAX_FOLDS = 20
# A column with fewer distinct values is a category, regardless of its name.
MIN_GROUPS = 10
# Each candidate costs one pass over the rows.
MAX_ID_CANDIDATES = 12

type UnassignedColumns = dict[str, Column]


def infer_column_roles(facts: Facts, source_keys: Sequence[JoinKey] = ()) -> list[InferredSetting]:
    """Return the spec settings that the columns of the dataset in `facts` suggest."""
    spec, dataset, profile = facts.get(Spec), facts.get(Dataset), facts.get(Profile)
    unassigned = {column.name: column for column in facts.get(Columns).features() if column.distinct_count > 1}
    settings = list(_infer_layout_columns(unassigned, dataset, profile)) if spec.data.table else []
    settings += _infer_predictions(unassigned, facts.get(Columns))
    settings += _infer_identifiers(unassigned, dataset, profile)
    panel = _infer_panel_setting(facts, settings)
    for name in panel.value if panel else ():
        unassigned.pop(name, None)
    for key in source_keys:
        for name in key.table_columns:
            unassigned.pop(name, None)
    target = InferredSetting("target", [spec.target]) if spec.target else None
    # A column that only a training corpus has is no target of the benchmark beside it.
    if not any(facts.get(Columns).has_other_text(file.columns) for file in dataset.table.files):
        target = target or infer_target(unassigned, dataset, profile)
    settings += filter(None, [target])
    # The training rows may be one snapshot, whose date is constant.
    for column in facts.get(Columns).features("date"):
        if column.distinct_count == 1 and (source_keys or is_prediction_time_name(column.name)):
            unassigned[column.name] = column
    settings += infer_time_roles(facts, unassigned, target.value if target else ())
    if snapshot_settings := infer_snapshot_settings(facts, settings, source_keys):
        return snapshot_settings
    likely_keys = {setting.key for setting in settings if setting.is_likely}
    if "time" in likely_keys:
        # The data cannot tell whether the model predicts new units, or the same units in a later period.
        group = replace(panel, is_likely=False) if panel and "group" not in likely_keys else None
    else:
        group = panel if "group" in likely_keys else _infer_group_by_similarity(facts, settings) or panel
    if group:
        return [*(setting for setting in settings if setting.key != "group"), group]
    return list(_adjust_site_groups(settings))


def _infer_panel_setting(facts: Facts, settings: list[InferredSetting]) -> InferredSetting | None:
    """Return the panel's unit column. A group named for people takes precedence, but one like `school` does not."""
    named_groups = [
        name for setting in settings if setting.key == "group" and setting.is_likely for name in setting.value
    ]
    if named_groups and name_patterns.SITE_OR_ITEM_WORDS.isdisjoint(_extract_nouns(*named_groups)):
        return None
    panel = infer_panel_group(facts, _get_assigned_columns(settings).difference(named_groups), MIN_GROUPS)
    if not panel or list(panel.value) == named_groups:
        return None
    # The same sites or regions may legitimately occur in several splits.
    return replace(
        panel,
        is_likely=(name_patterns.SITE_OR_ITEM_WORDS | name_patterns.REGION_WORDS).isdisjoint(
            _extract_nouns(*panel.value)
        ),
    )


def _get_assigned_columns(settings: list[InferredSetting]) -> set[str]:
    return {column for setting in settings if setting.is_likely for column in setting.value}


def _infer_group_by_similarity(facts: Facts, settings: list[InferredSetting]) -> InferredSetting | None:
    """Return an id column whose rows are as similar as one entity's, regardless of its name."""
    inferred = facts.get_optional(InferredGroup)
    if not (inferred and inferred.candidate and inferred.candidate.is_id):
        return None
    [name] = inferred.candidate.columns
    if name in _get_assigned_columns(settings) or not is_in_every_split(name, facts.get(Dataset)):
        return None
    return InferredSetting("group", [name], "rows that share a value are very similar")


def _adjust_site_groups(settings: list[InferredSetting]) -> Iterator[InferredSetting]:
    """Yield `settings`, allowing a group of sites or items, unlike a group of people, to cross splits."""
    has_time = any(setting.key == "time" and setting.is_likely for setting in settings)
    for setting in settings:
        if setting.key != "group" or name_patterns.SITE_OR_ITEM_WORDS.isdisjoint(_extract_nouns(*setting.value)):
            yield setting
        elif has_time and setting.is_likely:
            yield setting
            yield InferredSetting("predicts", ["later-period"], "a forecast is usually for known sites")
        else:
            yield replace(setting, is_likely=False)


def _infer_layout_columns(
    unassigned: UnassignedColumns, dataset: Dataset, profile: Profile
) -> Iterator[InferredSetting]:
    """Yield the split column and the fold column of a single table."""
    for name, column in unassigned.items():
        if (
            column.storage_type == "label"
            and column.distinct_count <= len(SPLIT_ALIASES)
            and not profile.missing_counts[name].any()
        ):
            values = set().union(*dataset.scan(partial(_read_first_categories, name), [name]))
            if values <= SPLIT_ALIASES.keys() and "train" in map(SPLIT_ALIASES.get, values):
                yield InferredSetting("split_column", [unassigned.pop(name).name], "its values name splits")
                break
    for name, column in unassigned.items():
        if name_patterns.FOLD_WORDS.intersection(tokenize_name(name)) and column.distinct_count <= MAX_FOLDS:
            yield InferredSetting("fold_column", [unassigned.pop(name).name], "from its name")
            break


def _read_first_categories(name: str, rows: Rows) -> set[str]:
    return {value.casefold() for value in rows.get_categories(name).dictionary[: 10 * len(SPLIT_ALIASES)].to_pylist()}


def _infer_predictions(unassigned: UnassignedColumns, columns: Columns) -> Iterator[InferredSetting]:
    # Predictions are often missing in training rows, so columns outside `unassigned` are searched too.
    numeric_names = [column.name for column in columns if column.storage_type == "number" and column.role != "target"]
    if names := [name for name in numeric_names if name_patterns.PREDICTION_WORDS.intersection(tokenize_name(name))]:
        # Another model's forecast may be a feature, which must stay in the audit.
        is_own_model = all(
            name_patterns.PREDICTION_WORDS.union(name_patterns.TARGET_WORDS).issuperset(tokenize_name(name))
            for name in names
        )
        for name in names:
            unassigned.pop(name, None)
        yield InferredSetting("predictions", {name: name for name in names}, "from the name", is_likely=is_own_model)


def _infer_identifiers(unassigned: UnassignedColumns, dataset: Dataset, profile: Profile) -> Iterator[InferredSetting]:
    ids, row_indexes, groups = [], [], []
    candidates = [column for column in unassigned.values() if _is_identifier_candidate(column)]
    for column in sorted(candidates, key=lambda column: not _has_group_name(column))[:MAX_ID_CANDIDATES]:
        name = column.name
        present_count = int(dataset.segment_sizes.sum() - profile.missing_counts[name].sum())
        distinct_count = count_distinct_values(dataset, profile, name)
        has_group_name = _has_group_name(column)
        if column.kind == "id" and _is_row_index(name, dataset, profile):
            row_indexes.append(name)
        elif distinct_count >= MIN_ID_DISTINCT_FRACTION * present_count and (
            distinct_count == present_count or not has_group_name
        ):
            ids += [name] if column.kind == "id" else []
        elif distinct_count >= MIN_GROUPS and is_in_every_split(name, dataset):
            groups.append((name, f"{distinct_count:,} values in {present_count:,} rows"))
    # A column named `id` that has duplicates identifies the entity that the rows describe.
    likely_groups = [
        group for group in groups if _has_group_name(unassigned[group[0]]) or tokenize_name(group[0]) == ["id"]
    ]
    likely_groups.sort(key=lambda group: _rank_group_name(group[0]))
    if groups:
        name, count_text = (likely_groups or groups)[0]
        alternatives = [other for other, _ in groups if other != name][:MAX_ALTERNATIVES]
        yield InferredSetting("group", [name], f"from its name, and {count_text}", bool(likely_groups), alternatives)
    if ids:
        ids.sort(key=lambda name: name_patterns.ID_WORDS.isdisjoint(tokenize_name(name)))
        yield InferredSetting(
            "id", ids[:1], "nearly every row has its own value", alternatives=ids[1 : MAX_ALTERNATIVES + 1]
        )
    if row_indexes:
        yield InferredSetting("not_features", row_indexes, "it is a row index that restarts in each file")
    for name in (*ids, *row_indexes, *(name for name, _ in groups)):
        del unassigned[name]


def _extract_nouns(name: str) -> list[str]:
    """Return the tokens of `name` without an `id` suffix: 'userid' gives 'user'."""
    return [token.removesuffix("id") for token in tokenize_name(name)]


def _rank_group_name(name: str) -> int:
    """Return a sort key that puts people first, and sites last, since those may legitimately cross a split."""
    nouns = _extract_nouns(name)
    if name_patterns.PERSON_WORDS.intersection(nouns):
        return 0
    return 2 if name_patterns.SITE_OR_ITEM_WORDS.intersection(nouns) else 1


def _is_identifier_candidate(column: Column) -> bool:
    tokens = tokenize_name(column.name)
    has_id_name = _has_group_name(column) or tokens[-1:] in (["id"], ["uuid"], ["guid"])
    return tokens != ["year"] and (column.kind == "id" or (has_id_name and column.kind != "date"))


def _has_group_name(column: Column) -> bool:
    """Return whether `column` is named like a group. A struct's string field, such as 'meta.user', by its last part."""
    field_name = column.name.rpartition(".")[2] if column.storage_type == "label" else column.name
    return name_patterns.is_group_name(column.name) or name_patterns.is_group_name(field_name)


def _is_row_index(name: str, dataset: Dataset, profile: Profile) -> bool:
    """Return whether the column numbers the rows of each split from 0 or 1, as a saved index does."""
    if name not in profile.min_values or len(dataset.segment_sizes) < 2:
        return False
    minimums, maximums = profile.min_values[name], profile.max_values[name]
    return bool(np.all((minimums <= 1) & (maximums - minimums + 1 == dataset.segment_sizes)))
