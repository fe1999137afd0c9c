"""A planted leak is still found in a larger, a wider and a differently stored table."""

import numpy as np
import pytest
from invariance import build_leaky_table, find_leak
from leak_scenarios import LEAKS
from scenarios import split_table

import leakcheck

pytestmark = pytest.mark.usefixtures("without_score_inflation")

ROW_COUNT = 300


@pytest.mark.parametrize("name", LEAKS)
def test_leak_is_found_beside_unrelated_columns_in_reordered_files(rng, name):
    assert find_leak(LEAKS[name], build_leaky_table(rng, LEAKS[name], ROW_COUNT, unrelated_count=8), rng)


@pytest.mark.parametrize("name", LEAKS)
def test_leak_is_found_in_tenfold_table(rng, name):
    """With these limits the table is sampled and partitioned, as a far larger one is by default."""
    table = build_leaky_table(rng, LEAKS[name], 10 * ROW_COUNT)
    assert find_leak(LEAKS[name], table, limits={"sample_rows": 500, "sample_groups": 100, "chunk_rows": 1500})


def test_undeclared_group_is_found_when_unrelated_columns_displace_its_attributes():
    leak = LEAKS["undeclared group"]
    assert find_leak(leak, build_leaky_table(np.random.default_rng(100), leak, 1000, unrelated_count=200))


def test_clean_wide_table_reports_uncompared_columns_as_search_limit(rng):
    """The id predicts the target, so the uncompared columns are screened, but no feature is similar in its groups."""
    table = build_leaky_table(rng, LEAKS["undeclared group"], ROW_COUNT, unrelated_count=100)
    rules = ["group-overlap", "linked-records"]
    report = leakcheck.audit(select=rules, **split_table(table.drop(columns=table.filter(like="lab_").columns)))
    assert not report.findings
    assert sorted(skip.rule for skip in report.skipped if skip.cause == "search-limit") == rules
