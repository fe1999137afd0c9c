"""A short, seeded run of each fuzz target of benchmarks/fuzz.py."""

import random
from pathlib import Path

import pytest
from fuzz_targets import TARGETS

SEED_COUNT = 20


@pytest.mark.parametrize("target_name", TARGETS)
def test_fuzzed_input_is_analyzed_or_rejected(target_name, monkeypatch):
    monkeypatch.setenv("LEAKCHECK_DEBUG", "1")
    for seed in range(SEED_COUNT):
        for path in Path().iterdir():
            path.unlink()
        TARGETS[target_name](random.Random(seed))
