"""Find the columns that exchange their values when a pair is listed in the other order."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations

import numpy as np

from leakcheck.analysis.overlap.record import (
    MAX_COMPARED_COLUMNS,
    ComparisonField,
    RecordSchema,
    hash_normalized_values,
)
from leakcheck.stats.arrays import Hashes, find_first_occurrences
from leakcheck.stats.hashing import MISSING_HASH, combine_hashes
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.hash_join import KeyedRows, select_duplicate_keys
from leakcheck.tables.rows import Rows

# Two string columns name the same kind of entity if they share this fraction of the distinct values of one.
MIN_SHARED_FRACTION = 0.02
MAX_STRING_COLUMNS = 12
# The number of permuted row pairs from which the swap is read.
MAX_EXAMPLE_PAIRS = 100
# Numbers are searched in full only if the sample has this many permuted pairs, as this fraction of its matches.
MIN_SAMPLED_PAIRS = 3
MIN_PERMUTED_FRACTION = 0.6
# A column has a counterpart if its value is found there in this fraction of those pairs.
MIN_COUNTERPART_FRACTION = 0.7


def find_column_swaps(dataset: Dataset, schema: RecordSchema) -> list[tuple[str, str]]:
    """Return the column pairs that are exchanged between rows with the same values, the most informative first."""
    fields = [field for field in schema.all_fields if field.column.role in ("feature", "time", "id")]
    fields = sorted(fields, key=lambda field: field.match_probability)[:MAX_COMPARED_COLUMNS]
    for names in _list_entity_columns(schema, fields):
        emit_keys = partial(_emit_unordered_keys, names, schema.segment_ids)
        examples = _select_examples(rows := select_duplicate_keys([emit_keys(schema.distinct_rows)]))
        if len(names) != 2 or not _are_strings(fields, names):
            if not _are_mostly_permuted(rows):
                continue
        # A sample may hold few of the pairs. Strings of one vocabulary are rare enough to be worth a full pass.
        elif len(examples.keys) < MAX_EXAMPLE_PAIRS:
            buckets = dataset.join(emit_keys, _select_examples, names)
            examples = KeyedRows.concatenate(buckets).sort_by_key().take(slice(MAX_EXAMPLE_PAIRS))
        if len(examples.keys) and (swaps := _match_columns(dataset, fields, examples)):
            return swaps
    return []


def _are_strings(fields: Sequence[ComparisonField], names: Sequence[str]) -> bool:
    return all(field.column.storage_type == "label" for field in fields if field.name in names)


def _are_mostly_permuted(rows: KeyedRows) -> bool:
    """Return whether the `rows` of one key differ in order more often than chance, which is at most half the time."""
    is_pair, orders = rows.keys[1:] == rows.keys[:-1], rows.payload["order"]
    permuted_count = np.count_nonzero(is_pair & (orders[1:] != orders[:-1]))
    return bool(permuted_count >= max(MIN_SAMPLED_PAIRS, MIN_PERMUTED_FRACTION * is_pair.sum()))


def _list_entity_columns(schema: RecordSchema, fields: Sequence[ComparisonField]) -> list[list[str]]:
    """Return the sets of columns within which values may be permuted: two of strings, the integers, and all."""
    rows = schema.reference_rows
    fields = [field for field in fields if field.is_high_cardinality and field.column.role != "time"]
    strings = [field.name for field in fields if field.column.storage_type == "label"][:MAX_STRING_COLUMNS]
    vocabularies = {name: rows.get_categories(name).dictionary_hashes for name in strings}
    shared_fractions = {
        pair: float(np.isin(vocabularies[pair[0]], vocabularies[pair[1]], assume_unique=True).mean())
        for pair in combinations(strings, 2)
    }
    string_pairs = [list(pair) for pair, fraction in shared_fractions.items() if fraction >= MIN_SHARED_FRACTION]
    required_names = {field.name for field in schema.required_fields}
    content = [field for field in fields if field.name in required_names]
    integers = [
        field.name
        for field in content
        if field.column.storage_type == "number"
        and not (np.floor(values := rows.get_numbers(field.name)) < values).any()
    ]
    best_pair = max(string_pairs, key=lambda pair: shared_fractions[pair[0], pair[1]], default=[])
    name_sets = dict.fromkeys(map(tuple, (best_pair, integers, [field.name for field in content])))
    return [list(names) for names in name_sets if len(names) > 1]


def _emit_unordered_keys(names: Sequence[str], segment_ids: Sequence[int], rows: Rows) -> KeyedRows:
    """Key each row by the multiset of its values in `names`."""
    rows = rows.select_columns(names).take(rows.is_in_segments(segment_ids))
    hashes: list[Hashes] = [hash_normalized_values(rows, name) for name in names]
    keys = np.sum(hashes, axis=0, dtype=np.uint64)
    keyed_rows = KeyedRows(keys, rows.positions, rows.segment_ids, {"order": combine_hashes(hashes, len(rows))})
    # A value that is missing on one side is no pair.
    return keyed_rows.take(np.flatnonzero(np.count_nonzero(np.array(hashes) != MISSING_HASH, axis=0) > 1))


def _select_examples(rows: KeyedRows) -> KeyedRows:
    """Return one row for each of the first keys that occur in two orders, with its `partner` in the other order."""
    orders = rows.payload["order"]
    indices = np.flatnonzero((rows.keys[1:] == rows.keys[:-1]) & (orders[1:] != orders[:-1]))
    indices = indices[find_first_occurrences(rows.keys[indices])][:MAX_EXAMPLE_PAIRS]
    partners = {"partner": rows.positions[indices + 1]}
    return KeyedRows(rows.keys[indices], rows.positions[indices], rows.segment_ids[indices], partners)


def _match_columns(dataset: Dataset, fields: Sequence[ComparisonField], examples: KeyedRows) -> list[tuple[str, str]]:
    names, positions = [field.name for field in fields], np.array([examples.positions, examples.payload["partner"]])
    rows = dataset.fetch(positions.ravel(), names)
    hashes = np.array([hash_normalized_values(rows, name) for name in names])
    left, right = np.searchsorted(rows.positions, positions)
    rates = (hashes[:, None, left] == hashes[None, :, right]).mean(axis=2)
    rates = np.minimum(rates, rates.T)
    # A tie goes to the column itself.
    best = (rates + np.eye(len(names)) / (2 * len(left))).argmax(axis=1)
    return [
        (names[index], names[other])
        for index, other in enumerate(best)
        if index < other and best[other] == index and rates[index, other] >= MIN_COUNTERPART_FRACTION
    ]
