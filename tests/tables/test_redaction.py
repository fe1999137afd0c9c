"""Private values reach no output without `--show-values`, and measurements stay visible."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import leakcheck

ROW_COUNT, TRAIN_COUNT, TEST_END = 1200, 720, 960
# Each function returns `count` sorted, distinct values.
GENERATORS = {
    "consecutive": lambda rng, count: rng.integers(7_100_000, 7_800_000) + np.arange(count),
    "five digits": lambda rng, count: rng.integers(61_000, 68_000) + np.arange(count),
    "sparse": lambda rng, count: np.sort(rng.choice(800_000, count, replace=False)) + 130_000,
    "phone": lambda rng, count: np.sort(
        rng.choice([212, 415, 917], count) * 10**7 + rng.choice(10**7, count, replace=False)
    ),
    "code": lambda rng, count: np.char.mod("PX-%d", 73_000 + np.arange(count)),
    "email": lambda rng, count: np.char.mod("u%03d@example.org", np.arange(count)),
}


def write_project(rng, values, role):
    """Write splits in which `values` shift, extrapolate, overlap and determine the target."""
    rank = np.unique(values, return_inverse=True)[1] / len(np.unique(values))
    frame = pd.DataFrame(
        {
            "field": values,
            "height": rng.normal(170, 9, ROW_COUNT).round(1),
            "score": (rank + rng.normal(0, 0.02, ROW_COUNT)).round(3),
            "at": pd.date_range("2024-01-01", periods=ROW_COUNT, freq="h"),
            "y": (rank > 0.3).astype(int),
        }
    )
    frame[:TRAIN_COUNT].to_csv("train.csv", index=False)
    pd.concat([frame[TRAIN_COUNT:TEST_END], frame[:20]]).to_csv("test.csv", index=False)
    frame[TEST_END:].drop(columns="y").assign(height=260).to_csv("deploy.csv", index=False)
    spec = "data: {train: train.csv, test: test.csv, deploy: deploy.csv}\ntarget: y\ntime: at\n"
    Path("leakcheck.yaml").write_text(spec + (f"{role}: field\n" if role else ""))


def collect_outputs(cli):
    inputs = set(Path().iterdir())
    # `--rows` never reads the cache, so this run is first, and the others reuse its result.
    run = cli("audit", "--verbose", "--html", "report.html", "--rows", "rows.csv")
    assert run.status == 1
    outputs = {"text": run.out} | {name: cli("audit", "--format", name).out for name in ("json", "sarif", "github")}
    assert cli("audit", "--write-baseline", "baseline.json").status == 0
    paths = [path for path in Path().rglob("*") if path.is_file() and path not in inputs]
    assert any("cache" in str(path) for path in paths)
    assert any("baseline" in str(path) for path in paths)
    return outputs | {str(path): path.read_text(encoding="latin-1") for path in paths}


def find_private_values(text, values):
    if values.dtype.kind == "U":
        return {value for value in set(values) if value in text}
    text = re.sub(r"(?<=\d),(?=\d{3}(?![\d.]))", "", text) + " " + text
    numbers = np.array(re.findall(r"(?<![\w.#-])\d+(?:\.\d+)?(?:e\+?\d\d?)?(?![\w])", text), float)
    return set(numbers[np.isin(np.floor(numbers), values) | np.isin(np.ceil(numbers), values)].tolist())


@pytest.mark.parametrize(
    ("seed", "generator_name", "rows_per_value", "role"),
    [
        *((seed, generator_name, 12, None) for seed, generator_name in enumerate(GENERATORS)),
        (6, "sparse", 1, None),
        (7, "phone", 1, None),
        (8, "phone", 120, None),
        (9, "consecutive", 12, "group"),
        (10, "code", 1, "id"),
    ],
)
def test_no_output_contains_a_private_value(cli, seed, generator_name, rows_per_value, role):
    rng = np.random.default_rng(seed)
    values = np.repeat(GENERATORS[generator_name](rng, ROW_COUNT // rows_per_value), rows_per_value)
    write_project(rng, values, role)
    outputs = collect_outputs(cli)
    assert {name: matches for name, text in outputs.items() if (matches := find_private_values(text, values))} == {}
    assert "height is 260" in outputs["json"]


def test_show_values_displays_private_values(cli, rng):
    values = np.repeat(GENERATORS["consecutive"](rng, 100), 12)
    write_project(rng, values, None)
    assert find_private_values(cli("audit", "--show-values", "--select", "extrapolation").out, values)


@pytest.mark.parametrize(
    ("name", "generate"),
    [
        ("x", lambda rng: rng.integers(18, 90, 2000)),
        ("x", lambda rng: rng.integers(1990, 2025, 2000)),
        ("x", lambda rng: rng.normal(101_325, 700, 2000).round()),
        ("x", lambda rng: rng.lognormal(11, 0.6, 2000).round()),
        ("x", lambda rng: rng.integers(1000, 9000, 2000) * 1000),
        ("x", lambda rng: rng.uniform(1e6, 9e6, 2000)),
        ("salePrice", lambda rng: rng.integers(10**6, 9 * 10**6, 2000)),
        ("education_num", lambda rng: rng.integers(1, 17, 2000)),
        ("number_of_visits", lambda rng: rng.poisson(40, 2000)),
    ],
)
def test_measurements_stay_visible(rng, name, generate):
    train = pd.DataFrame({name: generate(rng)})
    deploy = pd.DataFrame({name: [train[name].max() * 2] * 50})
    (finding,) = leakcheck.audit(train=train, deploy=deploy, select="extrapolation").findings
    assert f"{name} is above {train[name].max():,.0f}, the highest seen" in finding.details[0]
