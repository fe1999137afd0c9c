"""Deterministic 64-bit hashes, and hash-based sampling, identical on every machine and in every run."""

from collections.abc import Iterable
from enum import IntEnum, unique
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from siphashc import siphash

from leakcheck.stats.arrays import Bools, Floats, Hashes, Ints, find_run_starts

MISSING_HASH = np.uint64(0)
_GOLDEN_GAMMA = 0x9E3779B97F4A7C15
# With this key, a string hashes as in `pandas.util.hash_array`.
_SIPHASH_KEY = b"0123456789123456"


@unique
class SeedOffset(IntEnum):
    """Offsets added to the seed, so that random draws for different purposes are independent. `Sample` uses 0."""

    RECORD_REFERENCE = 1
    GROUP_SEARCH = 2
    SUBSET = 101
    DEVELOPMENT_SAMPLE = 103
    PROBES = 104
    OVERSAMPLING = 105
    INCIDENT = 106
    SUBSAMPLING = 201
    SPLIT_ASSIGNMENT = 211
    SCORING = 221


def mix_hash(integers: NDArray[np.integer[Any]], salt: int = 0) -> Hashes:
    """Apply the SplitMix64 finalizer: a bijection in which every output bit depends on every input bit."""
    bits: Hashes = integers.astype(np.uint64)
    bits += np.uint64((salt + 1) * _GOLDEN_GAMMA % 2**64)
    return _finalize_in_place(bits)


def _finalize_in_place(bits: Hashes) -> Hashes:
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return bits


def hash_numbers(values: Floats) -> Hashes:
    """Return one hash per value, with `MISSING_HASH` for NaN."""
    # Adding zero turns -0.0 into 0.0.
    hashes = mix_hash((values + 0.0).view(np.uint64))
    hashes[np.isnan(values)] = MISSING_HASH
    return hashes


def hash_strings(strings: NDArray[np.object_]) -> Hashes:
    """Return the SipHash-2-4 of each string, mixed. Holdout records and seeded splits depend on these values."""
    return _finalize_in_place(np.fromiter(map(partial(siphash, _SIPHASH_KEY), strings), np.uint64, len(strings)))


def hash_vectors(vectors: NDArray[np.float32]) -> Hashes:
    """Return one hash per row of `vectors`, by multilinear hashing of the bits of its components."""
    # Adding zero turns -0.0 into 0.0, and NaN has several bit patterns.
    bits = np.where(np.isnan(vectors), np.float32("nan"), vectors + np.float32(0)).view(np.uint32)
    return mix_hash(np.einsum("ij,j->i", bits, mix_hash(np.arange(vectors.shape[1]))))


def combine_hashes(columns: Iterable[Hashes], row_count: int) -> Hashes:
    """Return one hash per row of `columns`. It depends on the order of the columns."""
    combined = np.zeros(row_count, np.uint64)
    for hashes in columns:
        combined *= np.uint64(_GOLDEN_GAMMA)
        combined += hashes
    return mix_hash(combined)


def argsort_hashes(hashes: Hashes) -> Ints:
    """Return the stable argsort of `hashes`, several times faster than NumPy if their high bits are uniform."""
    # With its index in place of its low bits, a hash can be sorted by value. A second sort repairs the few inversions.
    index_mask = np.uint64(2 ** len(hashes).bit_length() - 1)
    packed = hashes & ~index_mask | np.arange(len(hashes), dtype=np.uint64)
    packed.sort()
    order: Ints = (packed & index_mask).view(np.int64)
    return order[np.argsort(hashes[order], kind="stable")]


def argsort_numbers(values: Floats) -> Ints:
    """Return the stable argsort of `values`, which has no NaN, by way of `argsort_hashes`."""
    if (values[1:] >= values[:-1]).all():
        return np.arange(len(values))
    # With the sign bit set in a positive float, and all bits flipped in a negative one, the bits sort as the values.
    bits = (values + 0.0).view(np.int64)
    return argsort_hashes((bits ^ (bits >> 63 | np.int64(-(2**63)))).view(np.uint64))


def mark_first_occurrences(hashes: Hashes) -> Bools:
    """Return a mask of the first occurrence of each of `hashes`."""
    order, is_first = argsort_hashes(hashes), np.zeros(len(hashes), bool)
    is_first[order[find_run_starts(hashes[order])]] = True
    return is_first


def hash_uniform(integers: NDArray[np.integer[Any]], seed: int) -> Floats:
    """Return a uniform draw in [0, 1) for each integer, determined by the integer and `seed`."""
    return (mix_hash(integers, seed) >> np.uint64(11)) / 2.0**53


def shuffle_indices(positions: Ints, seed: int) -> Ints:
    """Return a permutation of the indices of `positions`, determined by the positions and `seed`."""
    return np.argsort(hash_uniform(positions, seed))


def sample_indices(count: int, positions: Ints, seed: int) -> Ints:
    """Return the sorted indices of a uniform sample of at most `count` of `positions`."""
    if len(positions) <= count:
        return np.arange(len(positions))
    return np.sort(np.argpartition(hash_uniform(positions, seed + SeedOffset.SUBSET), count)[:count])
