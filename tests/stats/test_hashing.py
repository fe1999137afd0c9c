"""Hashes that stored files depend on, and sorting by hash."""

import numpy as np
from pandas.util import hash_array

from leakcheck.stats.hashing import argsort_hashes, argsort_numbers, hash_strings, mix_hash


def test_string_hashes_equal_those_of_pandas():
    strings = np.array(["", "a", "12345678", "h\u00e9llo\0x", "x" * 300, "\U0001f600"], object)
    assert hash_strings(strings).tolist() == hash_array(strings, categorize=False).tolist()


def test_packed_sorts_equal_stable_argsort(rng):
    integers = rng.integers(300, size=1000).astype(np.uint64)
    for hashes in (mix_hash(integers), integers, integers[:0]):
        assert argsort_hashes(hashes).tolist() == np.argsort(hashes, kind="stable").tolist()
    values = rng.choice([-np.inf, -1.5, -1e-300, -0.0, 0, 1, 1 + 1e-15, 1e300, np.inf], 1000)
    assert argsort_numbers(values).tolist() == np.argsort(values, kind="stable").tolist()
