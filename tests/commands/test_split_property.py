"""Property: the output of `split` has no overlap, order or gap finding, and assigns every row exactly once.

Each seed generates a table, a task and options. Set SPLIT_CASES to run more seeds.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import leakcheck

LEAK_RULES = {"duplicate-rows", "linked-records", "group-overlap", "train-after-test", "missing-gap"}
FEATURES = list("abcde")
# A random request may be infeasible.
EXPECTED_ERRORS = ("No row is left for", "The rows fill only")
# This seed has a near-duplicate that is detected only within one backtest's files.
REGRESSION_SEEDS = (634,)


def pick_random(rng, *choices):
    return choices[rng.integers(len(choices))]


def generate_rows(rng):
    row_count = pick_random(rng, 60, 300, 700)
    person_count = pick_random(rng, row_count // 20, row_count // 4, row_count, row_count * 3)
    person_ids = (rng.random(row_count) ** pick_random(rng, 1, 3) * person_count).astype(int)
    # A person's rows span the whole range, or a short interval. Coarse steps produce tied times.
    relative_times = pick_random(
        rng, rng.random(row_count), (person_ids + rng.random(row_count) * person_count / 10) / (person_count * 1.1)
    )
    step = pick_random(rng, "s", "h", "D", "7D", "30D")
    times = (pd.Timestamp("2021-10-31") + pd.to_timedelta(relative_times * pick_random(rng, 200, 900), "D")).floor(step)
    outcome_delays = pd.to_timedelta(rng.exponential(pick_random(rng, 0.5, 20), row_count), "D")
    # A person's rows may be correlated, and coarsely rounded features repeat by chance.
    person_effect, decimals = pick_random(rng, 0, 0, 3), pick_random(rng, 4, 4, 1, 0)
    features = rng.normal(size=(row_count, 5)) + person_effect * rng.normal(size=(person_count, 5))[person_ids]
    rows = pd.DataFrame(features.round(decimals), columns=FEATURES).assign(
        person=person_ids,
        site=rng.integers(0, row_count * 4, row_count),
        at=times,
        outcome_at=(times + outcome_delays).ceil(pick_random(rng, "s", "D")),
        ward=rng.choice(["east", "west, old", "north"], row_count),
        y=pick_random(
            rng, rng.random(row_count) < 0.3, rng.choice(list("pqr"), row_count), rng.normal(size=row_count).round(2)
        ),
    )
    exact, near = (rows.sample(frac=pick_random(rng, 0, 0.02, 0.2), replace=True, random_state=rng) for _ in "12")
    duplicates = pd.concat([exact, near.assign(a=(near.a + 0.1**decimals).round(decimals))], ignore_index=True)
    # A duplicate record may have another person id or another time.
    donor_rows = rows.sample(len(duplicates), random_state=rng, ignore_index=True)
    changed_columns = pick_random(
        rng, [], ["person", "site"], ["at", "outcome_at"], ["person", "site", "at", "outcome_at"]
    )
    rows = pd.concat([rows, duplicates.assign(**donor_rows[changed_columns])]).sample(
        frac=1, random_state=rng, ignore_index=True
    )
    for name in ("person", "at", "outcome_at", "y"):
        rows[name] = rows[name].mask(rng.random(len(rows)) < pick_random(rng, 0, 0, 0.05))
    return rows.assign(n=rows.index)


def generate_task(rng):
    """Return random spec keys and command-line arguments."""
    keys = {
        "target": pick_random(rng, "y", "y", "y", None),
        "group": pick_random(rng, None, "person", "person", ["person", "site"]),
    }
    sizes = ["10%", "0.25", "20 rows"]
    if rng.random() < 0.6:
        sizes += ["P1M", "P3W"]
        keys |= {
            "time": "at",
            "outcome_time": pick_random(rng, None, "outcome_at", "outcome_at"),
            "gap": pick_random(rng, None, "P1M", "P10D", "PT36H"),
            "predicts": pick_random(rng, None, None, "later-period"),
            "read": pick_random(rng, None, {"timezone": "Europe/London"}, {"timezone": "America/Santiago"}),
        }
        backtests = {
            "count": pick_random(rng, 1, 2),
            "training": pick_random(rng, None, "P6M", "150 rows"),
            "thin": pick_random(rng, None, "80%"),
            "keep": pick_random(rng, "random", "latest"),
            "overrides": pick_random(rng, None, {1: {"gap": "P2D"}}, {"holdout": {"gap": "P2M"}}),
        }
        keys["backtests"] = pick_random(rng, None, None, drop_empty_values(backtests))
    flags = {
        "--test-size": pick_random(rng, None, *sizes),
        "--validation-size": pick_random(rng, None, pick_random(rng, *sizes)),
        "--folds": pick_random(rng, None, None, 2, 3),
        "--seed": rng.integers(100),
    }
    return drop_empty_values(keys), [argument for pair in drop_empty_values(flags).items() for argument in pair]


def drop_empty_values(keys):
    return {key: value for key, value in keys.items() if value}


def assert_no_leakage(train, held_out, keys):
    """Check duplicates, groups and time order directly, independently of the audit."""
    # Duplicates are certain to be significant only with many rows and high-precision features.
    if len(train) > 100 and train.a.ne(train.a.round(1)).any():
        # The same features at another time are another record.
        record_columns = [*FEATURES, *(["at"] if "time" in keys else [])]
        assert train.merge(held_out, on=record_columns).empty
    for name in np.ravel(keys.get("group", [])) if "predicts" not in keys else ():
        assert not set(train[name].dropna()) & set(held_out[name])
    if "time" in keys and len(held_out):
        assert (train["at"] < held_out["at"].min()).all()
        assert "outcome_time" not in keys or not (train.outcome_at > held_out["at"].min()).any()


@pytest.mark.parametrize("seed", sorted({*range(int(os.environ.get("SPLIT_CASES", "12"))), *REGRESSION_SEEDS}))
def test_split_output_passes_audit_and_assigns_each_row_once(cli, seed):
    rng = np.random.default_rng(seed)
    rows, (keys, flags) = generate_rows(rng), generate_task(rng)
    roles = {"person": "group", "site": "group", "at": "time", "outcome_at": "outcome_time"}
    undeclared = [name for name, key in roles.items() if name not in np.ravel(keys.get(key, []))]
    # An undeclared group may still be among the columns.
    dropped = [name for name in undeclared if name != "person" or rng.random() < 0.5]
    saved, name = rows.drop(columns=dropped), pick_random(rng, "rows.csv", "rows.parquet")
    saved.to_csv(name, index=False) if name.endswith(".csv") else saved.to_parquet(name)
    Path("leakcheck.yaml").write_text(yaml.safe_dump({"data": {"table": name}, "id": "n", **keys}))

    run = cli("split", *flags, "--out", "out", "--assignment", "list.csv", "--format", "json")
    if run.status and any(message in run.err for message in EXPECTED_ERRORS):
        assert sorted(path.name for path in Path().iterdir()) == ["leakcheck.yaml", name]
        pytest.skip(run.err)
    assert run.status == 0, run.err

    assignment = pd.read_csv("list.csv")
    assert assignment.file_row.tolist() == list(range(1, len(rows) + 1))
    assert assignment.split.value_counts().to_dict() == run.json["splits"]
    assert (assignment.reason.notna() == (assignment.split == "unused")).all()
    read_frame = pd.read_csv if name.endswith(".csv") else pd.read_parquet
    for spec in Path("out").rglob("leakcheck.yaml"):
        split_names = assignment["split" if spec.parent.name == "out" else spec.parent.name.replace("-", "_")]
        written = {path.stem: read_frame(path).n.tolist() for path in spec.parent.glob(f"*{Path(name).suffix}")}
        assert written == {
            split: members.index.tolist()
            for split, members in rows.groupby(split_names)
            if split != "unused" or spec.parent.name == "out"
        }
        for train, held_out in (("train", "validation"), ("train", "test"), ("validation", "test")):
            assert_no_leakage(rows[split_names == train], rows[split_names == held_out], keys)
        report = leakcheck.audit(spec, select=LEAK_RULES)
        # If the task lets groups cross, an undeclared group is still reported as a note.
        allowed_note = ("group-overlap", "note") if "time" in keys else None
        assert [finding for finding in report.findings if (finding.rule, finding.severity) != allowed_note] == []
        assert report.faults == []
    for fold in assignment.fold.dropna().unique() if "fold" in assignment else ():
        assert_no_leakage(rows[assignment.fold.fillna(fold) != fold], rows[assignment.fold == fold], keys)
