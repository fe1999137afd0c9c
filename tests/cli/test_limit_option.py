"""`--limit` and `limits=`."""

import pytest
from code_samples import write_overlapping_data

import leakcheck

RULE = "duplicate-rows"


@pytest.fixture(autouse=True)
def write_data(use_temp_directory):
    write_overlapping_data()


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("memory_byte", 0, "Unknown limit 'memory_byte'. Did you mean 'memory_bytes'?"),
        ("memory_bytes", -1, "Invalid limit memory_bytes=-1: Expected `int` >= 0"),
        ("partition_rows", 0, "Invalid limit partition_rows=0: Expected `int` >= 1"),
        ("merge_fan_in", 1, "Invalid limit merge_fan_in=1: Expected `int` >= 2"),
        ("sample_rows", 1.5, "Invalid limit sample_rows=1.5: Expected `int`"),
        ("sample_rows", "many", "Invalid limit sample_rows=many: Expected `int`"),
        ("connect_timeout_seconds", 0, "Invalid limit connect_timeout_seconds=0: Expected `float` > 0"),
    ],
)
def test_invalid_limit_is_rejected(cli, name, value, message):
    run = cli("audit", "--limit", f"{name}={value}")
    assert (run.status, run.out) == (2, "")
    assert message in run.err
    with pytest.raises(leakcheck.InputError) as error:
        leakcheck.audit(limits={name: value})
    assert message in str(error.value)


def test_limit_without_value_is_rejected(cli):
    run = cli("audit", "--limit", "memory_bytes")
    assert run.status == 2
    assert "Invalid limit memory_bytes=:" in run.err


def test_execution_limits_do_not_change_findings(cli):
    expected = leakcheck.audit(select=RULE).to_dict()["findings"]
    assert [finding["count"] for finding in expected] == [30]
    run = cli(
        "audit", "--select", RULE, "--limit", "partition_rows=50", "--limit", "memory_bytes=0", "--format", "json"
    )
    assert run.json["findings"] == expected


def test_sample_limit_sets_sample_size():
    splits = leakcheck.audit(select=RULE, limits={"sample_rows": 100}).to_dict()["splits"]
    assert [split["rows"] for split in splits] == [300, 130]
    # Each row is sampled independently, so the limit is the expected size.
    assert [split["sampled"] for split in splits] == pytest.approx([100, 100], abs=20)
