"""Measures `leakcheck.audit` on a million rows from Polars and from Parquet, and on a wide sparse matrix.

Usage: python benchmarks/inputs.py frames|sparse
"""

import resource
import statistics
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from scipy.sparse import csr_array, vstack
from sklearn.feature_extraction.text import TfidfTransformer
from tables import generate_mixed

import leakcheck

RUN_COUNT = 5


def time_audit(**keys: object) -> tuple[leakcheck.Report, float]:
    """Return the report, and the CPU seconds of all threads."""
    start = time.process_time()
    report = leakcheck.audit(**keys)
    return report, time.process_time() - start


def compare_frames_with_files(rng: np.random.Generator) -> None:
    """Print the median CPU time of each input. They alternate, after one run that imports the rules."""
    table = pl.from_pandas(generate_mixed(rng, 10**6))
    frames = {"train": table[:750_000], "test": table[750_000:]}
    with TemporaryDirectory() as directory:
        paths = {name: Path(directory, f"{name}.parquet") for name in frames}
        for name, path in paths.items():
            frames[name].write_parquet(path)
        time_audit(**paths, target="y")
        runs = [[time_audit(**data, target="y")[1] for data in (frames, paths)] for _ in range(RUN_COUNT)]
    for name, seconds in zip(("Polars", "Parquet"), zip(*runs, strict=True), strict=True):
        print(f"{name}: {statistics.median(seconds):.2f} s")


def audit_sparse_matrix(rng: np.random.Generator, row_count: int = 100_000, width: int = 50_000) -> None:
    """Print the cost of TF-IDF rows with Zipf-distributed terms, of which 200 are in both splits."""
    lengths, frequencies = rng.lognormal(4, 0.7, row_count).astype(int) + 3, 1 / np.arange(3, width + 3)
    terms = rng.choice(width, lengths.sum(), p=frequencies / frequencies.sum())
    counts = csr_array((np.ones(len(terms)), (np.repeat(np.arange(row_count), lengths), terms)), (row_count, width))
    X, y, end = TfidfTransformer().fit_transform(counts), rng.integers(0, 2, row_count), row_count * 4 // 5
    test = vstack([X[end + 200 :], X[:200]]), np.append(y[end + 200 :], y[:200])
    report, seconds = time_audit(train=(X[:end], y[:end]), test=test)
    print(f"{seconds:.1f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")
    for finding in report.findings:
        print(finding.severity, finding.rule, finding.count)


if __name__ == "__main__":
    {"frames": compare_frames_with_files, "sparse": audit_sparse_matrix}[sys.argv[1]](np.random.default_rng(0))
