"""Finds the test texts with a near-duplicate in train, by rensa's MinHash LSH on word 3-grams.

python benchmarks/peer_minhash.py TRAIN.parquet TEST.parquet
"""

import sys

import pyarrow.parquet as pq
from rensa import RMinHash, RMinHashLSH

PERMUTATION_COUNT = 128


def compute_minhash(text: str) -> RMinHash:
    """Return the signature of the word 3-grams of `text`."""
    words, minhash = text.lower().split(), RMinHash(PERMUTATION_COUNT, 0)
    minhash.update(list(map(" ".join, zip(words, words[1:], words[2:], strict=False))))
    return minhash


if __name__ == "__main__":
    train, test = (pq.read_table(path)["text"].to_pylist() for path in sys.argv[1:])
    index = RMinHashLSH(0.8, PERMUTATION_COUNT, 16)
    for row_index, text in enumerate(train):
        index.insert(row_index, compute_minhash(text))
    print(f"{sum(bool(index.query(compute_minhash(text))) for text in test):,} rows of test have a near-duplicate")
