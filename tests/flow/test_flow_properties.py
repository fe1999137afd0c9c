"""Invariants of the dataflow analysis that hold for every program."""

import re
from itertools import product
from pathlib import Path
from typing import get_args

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from leakcheck.findings import Location
from leakcheck.flow import calls
from leakcheck.flow.python.effects import index_effect_modules
from leakcheck.flow.row_overlap import must_overlap
from leakcheck.flow.row_sets import TEST, TRAIN, SplitOperation, create_row_set, merge_row_sets, restrict_rows
from leakcheck.spec import catalog
from leakcheck.spec.calls import CallDescription, CallEffect

SUBSET_PATHS = st.dictionaries(st.integers(0, 2), st.sampled_from([TRAIN, TEST]))


@given(st.lists(SUBSET_PATHS, min_size=1, max_size=3), st.lists(SUBSET_PATHS, min_size=1, max_size=3))
def test_must_overlap_matches_enumerated_rows_under_random_splits(first_paths, second_paths):
    all_rows, split_operations = create_row_set(), [SplitOperation("random", Location()) for _ in range(3)]

    def build_row_set(path, rows=all_rows):
        for index, subset_name in path.items():
            rows = restrict_rows(rows, split_operations[index], subset_name)
        return rows

    def enumerate_rows(paths):
        rows = product([TRAIN, TEST], repeat=3)
        return {
            row
            for row in rows
            if any(all(row[index] == subset_name for index, subset_name in path.items()) for path in paths)
        }

    assert must_overlap(
        merge_row_sets(map(build_row_set, first_paths)), merge_row_sets(map(build_row_set, second_paths))
    ) == bool(enumerate_rows(first_paths) & enumerate_rows(second_paths))


def test_every_effect_is_implemented_and_documented():
    assert set(index_effect_modules()) == set(get_args(CallEffect))
    documentation = (Path(__file__).parents[2] / "docs" / "reference" / "calls.md").read_text()
    assert set(index_effect_modules()) <= set(re.findall(r"`([a-z-]+)`", documentation))


def test_lookup_by_entry_equals_lookup_in_whole_file():
    for path in calls.CALLS_DIRECTORY.glob("*.yaml"):
        descriptions = msgspec.convert(catalog.read_yaml(path), list[CallDescription])
        registry = calls.CallRegistry(descriptions)
        for name in (name.replace("*", "x") for description in descriptions for name in description.names):
            assert calls.find_file_descriptions(path.stem, name) == registry.find_by_name(name), name
