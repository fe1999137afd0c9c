"""Audit results do not depend on the partitioning, or on whether the data is spilled to disk."""

import pickle

import numpy as np
import pandas as pd
import pytest
import tables
from fact_helpers import create_test_facts, to_comparable
from hypothesis import given
from hypothesis import strategies as st
from projects import build_leaky_table

from leakcheck.commands.audit import run_audit
from leakcheck.execution.spill import StoredValue
from leakcheck.execution.workers import ThreadWorkers
from leakcheck.output.json import serialize_result
from leakcheck.stats.information import apply_benjamini_hochberg, build_bits_histogram, compute_min_discovery_bits
from leakcheck.tables.columns import Columns
from leakcheck.tables.profile import Profile
from leakcheck.tables.sample import Sample
from leakcheck.tables.target import Target

SPEC_KEYS = {"split_column": "split", "fold_column": "fold", "target": "y", "group": "who", "time": "at"}


def add_ambiguous_columns(frame, rng):
    """Add columns whose type cannot be inferred from a single partition."""
    row_count = len(frame)
    return frame.assign(
        code=np.where(np.arange(row_count) < row_count - 30, rng.choice(["1.50", "7"], row_count), "V10"),
        typo=np.where(np.arange(row_count) == row_count // 2, "about 5", rng.integers(0, 9, row_count).astype(str)),
        day=[f"{13 if index == 40 else 2}/{rng.integers(1, 13)}/2024" for index in range(row_count)],
    )


@pytest.mark.parametrize(("seed", "partition_rows"), list(enumerate([7, 29, 41, 150, 299])))
def test_facts_do_not_depend_on_partition_size(seed, partition_rows):
    rng = np.random.default_rng(seed)
    frame = add_ambiguous_columns(build_leaky_table(rng, 300), rng)
    limits = {"sample_rows": 100, "sample_groups": 40}
    unpartitioned, partitioned = (
        create_test_facts(size, limits, table=frame, **SPEC_KEYS) for size in (None, partition_rows)
    )
    for fact_type in (Profile, Columns, Target):
        assert to_comparable(partitioned.get(fact_type)) == to_comparable(unpartitioned.get(fact_type))
    assert to_comparable(partitioned.get(Sample).rows) == to_comparable(unpartitioned.get(Sample).rows)
    assert len(unpartitioned.get(Sample).rows) < len(frame)


@pytest.mark.parametrize("seed", range(2))
def test_findings_do_not_depend_on_partitions_buckets_or_spilling(seed):
    frame = build_leaky_table(np.random.default_rng(seed), 1200)
    unpartitioned = run_audit(create_test_facts(table=frame, **SPEC_KEYS))
    limits = {"memory_bytes": 0, "keys_per_bucket": 700, "merge_fan_in": 2, "pairs_per_bucket": 500}
    partitioned = run_audit(create_test_facts(170, limits, table=frame, **SPEC_KEYS))
    assert unpartitioned.result.has_failures()
    assert not unpartitioned.result.internal_errors
    assert serialize_result(partitioned.result) == serialize_result(unpartitioned.result)
    pd.testing.assert_frame_equal(partitioned.list_flagged_rows(), unpartitioned.list_flagged_rows())


def generate_visits(rng, row_count):
    days = pd.to_timedelta(np.arange(row_count) * 400 // row_count, unit="D")
    return tables.generate_mixed(rng, row_count).assign(who=np.arange(row_count) // 4, at=pd.Timestamp("2024") + days)


@pytest.mark.parametrize(
    ("generate", "keys"),
    [(tables.generate_mixed, {}), (tables.generate_coarse, {}), (generate_visits, {"group": "who", "time": "at"})],
)
def test_gathered_size_does_not_grow_with_clean_rows(rng, monkeypatch, generate, keys):
    gather_results, gathered_sizes = ThreadWorkers.gather_results, []

    def measure_results(self, function, handles):
        results = gather_results(self, function, handles)
        gathered_sizes[-1] += len(pickle.dumps([item for item in results if not _is_handle_list(item)]))
        return results

    monkeypatch.setattr(ThreadWorkers, "gather_results", measure_results)
    limits = {"merge_fan_in": 2, "sample_rows": 4000}
    for row_count in (24_000, 120_000):
        frame, train_count = generate(rng, row_count), row_count * 3 // 4
        gathered_sizes.append(0)
        result = run_audit(
            create_test_facts(6000, limits, train=frame[:train_count], test=frame[train_count:], target="y", **keys)
        ).result
        assert not (result.internal_errors or result.has_failures())
    # One float64 per additional row would add 8 bytes each.
    assert gathered_sizes[1] - gathered_sizes[0] < 2 * 96_000


def _is_handle_list(result):
    return isinstance(result, list) and any(isinstance(item, StoredValue) for item in result)


@given(seed=st.integers(0, 1000), test_count=st.integers(300, 10**9), spread=st.floats(0.1, 40))
def test_histogram_threshold_keeps_every_discovery(seed, test_count, spread):
    bits = np.random.default_rng(seed).normal(np.log2(test_count), spread, 300)
    min_bits = compute_min_discovery_bits(
        build_bits_histogram(bits[:99]) + build_bits_histogram(bits[99:]), test_count, 0.1
    )
    assert np.array_equal(
        apply_benjamini_hochberg(bits, test_count, 0.1)[bits >= min_bits],
        apply_benjamini_hochberg(bits[bits >= min_bits], test_count, 0.1),
    )
    assert not apply_benjamini_hochberg(bits, test_count, 0.1)[bits < min_bits].any()


def test_sample_keeps_groups_whole(rng):
    limits = {"sample_rows": 1000, "sample_groups": 50}
    frame = pd.DataFrame({"who": rng.permutation(np.arange(5000) // 5), "x": rng.random(5000)})
    counts = (
        create_test_facts(limits=limits, train=frame, group="who").get(Sample).rows.get_categories("who").count_values()
    )
    assert set(counts) == {5}
    assert 150 < len(counts) < 250
