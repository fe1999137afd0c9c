"""Tells the labelled table's files from the event tables and lookup tables beside them."""

import re
from collections.abc import Mapping, Sequence
from copy import replace
from itertools import chain
from pathlib import Path

from msgspec import Struct, field

from leakcheck.commands.init import name_patterns
from leakcheck.commands.init.event_tables import EventTable, infer_event_table
from leakcheck.commands.init.file_search import infer_split, infer_splits
from leakcheck.commands.init.join_keys import infer_join_key
from leakcheck.commands.init.previews import TablePreview, load_preview
from leakcheck.commands.init.spec_template import normalize_name, tokenize_name
from leakcheck.core.errors import InputError
from leakcheck.core.inputs import format_path
from leakcheck.spec.sources import JoinKey

# Each table costs one partition of reading.
MAX_PREVIEWED_TABLES = 40
# The Jaccard index of the column names above which two files hold one table, and the same if a name gives a split.
MIN_COLUMN_JACCARD = 0.7
MIN_SPLIT_COLUMN_JACCARD = 0.5


class TableRelations(Struct, frozen=True):
    """The files that may hold labelled rows, the sources by name, and the reason to omit each other file."""

    labelled_paths: Sequence[Path]
    sources: dict[str, EventTable] = field(default_factory=dict)
    omission_reasons: dict[Path, str] = field(default_factory=dict)


def infer_table_relations(
    paths: Sequence[Path], nested_paths: Sequence[Path], target: str | None, read_options: Mapping[str, str]
) -> TableRelations:
    """Classify the tables `paths`. `nested_paths` are used only if the project has an event table."""
    if len(tables := _group_shards([*paths, *nested_paths])) < 2:
        return TableRelations(paths)
    previews, reasons = _load_previews(tables, read_options)
    if not previews:
        return TableRelations(paths)
    splits = infer_splits([*paths, *nested_paths])
    splits_by_table = [(preview, splits[preview.paths[0]]) for preview in previews]
    labelled = max(previews, key=lambda preview: _score_labelled(preview, splits_by_table, target))
    has_target = _has_target(labelled, target)
    labelled_paths, excluded_paths, events = list[Path](), set[Path](), []
    for preview, split in splits_by_table:
        if _is_same_table(preview, labelled, bool(split)):
            labelled_paths += preview.paths
            continue
        key = infer_join_key(preview, labelled)
        is_label_table = key and _is_label_table(preview, key, target)
        if key and not is_label_table and (event := infer_event_table(preview, key)):
            events.append(event)
            continue
        reason = "it has no repeated dated rows for a key" if key else "no key of it matches the labelled table"
        reasons |= dict.fromkeys(preview.paths, "it holds only the labels" if is_label_table else reason)
        # Without a key or a target, the files may be a corpus and a test set.
        if not split and (key or has_target):
            excluded_paths.update(preview.paths)
    if not events:
        omitted = {path: reasons[path] for path in paths if path in excluded_paths and labelled.paths[0] in paths}
        return TableRelations([path for path in paths if path not in omitted], {}, omitted)
    # An unreadable split is kept, so that its error is reported.
    previewed_paths = set(chain.from_iterable(preview.paths for preview in previews))
    labelled_paths += [path for path in paths if splits[path] and path not in previewed_paths]
    omitted = {path: reason for path, reason in reasons.items() if path not in labelled_paths}
    return TableRelations(labelled_paths, _assign_source_names(events), omitted)


def _group_shards(paths: Sequence[Path]) -> list[list[Path]]:
    """Group the paths that differ only in digits."""
    groups: dict[str, list[Path]] = {}
    for path in paths:
        groups.setdefault(re.sub(r"\d+", "", str(path)), []).append(path)
    return list(groups.values())


def _load_previews(
    tables: Sequence[Sequence[Path]], read_options: Mapping[str, str]
) -> tuple[list[TablePreview], dict[Path, str]]:
    """Return the previews, and for each file that has none the reason."""
    reason = f"only {MAX_PREVIEWED_TABLES} tables are inspected"
    previews, reasons = [], dict.fromkeys(chain.from_iterable(tables[MAX_PREVIEWED_TABLES:]), reason)
    for paths in tables[:MAX_PREVIEWED_TABLES]:
        try:
            previews.append(load_preview(paths, read_options))
        except InputError as error:
            reasons |= dict.fromkeys(paths, str(error).removeprefix(f"{format_path(paths[0])}: ").removesuffix("."))
    return previews, reasons


def _score_labelled(
    preview: TablePreview, splits_by_table: Sequence[tuple[TablePreview, str | None]], target: str | None
) -> tuple[bool, int, int]:
    """Return a sort key that is highest for the training rows. Of equal tables, the one with most numbers wins."""
    has_target, tokens = _has_target(preview, target), tokenize_name(preview.paths[0].name.partition(".")[0])
    # A name such as training_sessions.csv means a split only if another split has the same columns.
    splits = {split for other, split in splits_by_table if split and _is_same_table(other, preview, True)}
    is_train = any(other is preview and split == "train" for other, split in splits_by_table)
    is_train &= len(splits) > 1 or len(tokens) == 1
    evidence = has_target + (is_train or not name_patterns.LABELLED_TABLE_WORDS.isdisjoint(tokens))
    return bool(target) and has_target, evidence, len(preview.list_columns("number")) + is_train


def _has_target(preview: TablePreview, target: str | None) -> bool:
    return any(_is_target(preview, name, target) for name in preview.fields)


def _is_target(preview: TablePreview, name: str, target: str | None) -> bool:
    if target:
        return normalize_name(name) == normalize_name(target)
    tokens = tokenize_name(name)
    return " ".join(tokens) in name_patterns.TARGET_WORDS or (
        name_patterns.has_target_word(tokens)
        and preview.fields[name].storage_type == "number"
        and preview.count_values(name) == 2
    )


def _is_same_table(preview: TablePreview, labelled: TablePreview, has_split_name: bool) -> bool:
    columns, labelled_columns = set(map(normalize_name, preview.fields)), set(map(normalize_name, labelled.fields))
    jaccard = len(columns & labelled_columns) / len(columns | labelled_columns)
    return jaccard > (MIN_SPLIT_COLUMN_JACCARD if has_split_name else MIN_COLUMN_JACCARD)


def _is_label_table(preview: TablePreview, key: JoinKey, target: str | None) -> bool:
    """Return whether `preview` holds only keys, dates and the target, as the input of a feature query does."""
    names = preview.fields.keys() - {*key.source_columns, *preview.list_columns("date")}
    return bool(names) and all(_is_target(preview, name, target) for name in names)


def _assign_source_names(events: Sequence[EventTable]) -> dict[str, EventTable]:
    """Name each source as a query would, and merge files such as orders_train.csv and orders_test.csv."""
    sources: dict[str, EventTable] = {}
    for event in events:
        name = _derive_source_name(event.paths)
        if (other := sources.get(name)) and (other.key, other.time) == (event.key, event.time):
            sources[name] = replace(other, paths=[*other.paths, *event.paths])
        else:
            sources[f"{name}_{len(sources) + 1}" if other else name] = event
    return sources


def _derive_source_name(paths: Sequence[Path]) -> str:
    name = paths[0].name.partition(".")[0]
    if len(paths) > 1:
        name = re.sub(r"[\W_]*\d+", "", name).strip("_-")
    name = re.sub(r"(?i)^(train|test)[_-]|[_-](train|test)$", "", name)
    return paths[0].absolute().parent.name if name in ("", "part", "data") or infer_split(name) else name
