"""Times the two overlap rules on text: beside rensa's MinHash LSH, and on a gigabyte of training documents.

python benchmarks/text_overlap.py DIRECTORY

It needs rensa: pip install rensa
"""

import re
import sys
from collections.abc import Callable
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from speed import BENCHMARKS_DIRECTORY, LEAKCHECK, measure_command, print_header, print_row

OVERLAP_AUDIT = [*LEAKCHECK, "audit", "--select", "duplicate-rows", "--select", "linked-records", "--no-cache"]
VOCABULARY_SIZE = 8_000
PLANTED_COUNT = 1_000
# The documents are written in this many batches of 10 MB.
DOCUMENT_BATCHES = 100


def generate_texts(rng: np.random.Generator, count: int, min_words: int, max_words: int) -> list[str]:
    """Return texts of words with Zipf frequencies, the frequent ones shorter."""
    syllables = [consonant + vowel for consonant in "bcdfglmnprstvwz" for vowel in "aeiou"]
    rows = np.random.default_rng(0).choice(syllables, (VOCABULARY_SIZE, 3)).tolist()
    vocabulary = pa.array(["".join(row[: 1 + (rank > 40) + (rank > 900)]) for rank, row in enumerate(rows)])
    weights = 1 / np.arange(2, VOCABULARY_SIZE + 2)
    offsets = np.append(0, rng.integers(min_words, max_words + 1, count).cumsum())
    words = vocabulary.take(rng.choice(VOCABULARY_SIZE, offsets[-1], p=weights / weights.sum()))
    texts: list[str] = pc.binary_join(pa.ListArray.from_arrays(offsets, words), " ").to_pylist()
    return texts


def write_short_texts(directory: Path) -> None:
    """Write 200,000 labeled texts. Some test texts are a training text with a word appended."""
    rng = np.random.default_rng(1)
    train, test = generate_texts(rng, 150_000, 15, 40), generate_texts(rng, 50_000, 15, 40)
    test[:PLANTED_COUNT] = [f"{text} ok" for text in train[:PLANTED_COUNT]]
    labels = rng.integers(0, 2, len(train))
    for name, texts in (("train", train), ("test", test)):
        pq.write_table(pa.table({"text": texts, "y": labels[: len(texts)]}), directory / f"{name}.parquet")
    (directory / "leakcheck.yaml").write_text("data: {train: train.parquet, test: test.parquet}\ntarget: y\n")


def write_documents(directory: Path) -> None:
    """Write a gigabyte of documents and 10,000 test items. Some of the items are in the middle of a document."""
    rng = np.random.default_rng(2)
    items = generate_texts(rng, 10_000, 20, 60)
    pq.write_table(pa.table({"text": items}), directory / "test.parquet")
    planted_batches = np.array_split(items[:PLANTED_COUNT], DOCUMENT_BATCHES)
    with pq.ParquetWriter(directory / "train.parquet", pa.schema({"text": pa.string()})) as writer:
        for planted in planted_batches:
            documents = generate_texts(rng, 4_000, 200, 850)
            for index, item in enumerate(planted):
                documents[index] = f"{documents[index][:500]} {item} {documents[index][500:]}"
            writer.write_table(pa.table({"text": documents}))
    (directory / "leakcheck.yaml").write_text("data: {train: train.parquet, test: test.parquet}\n")


def prepare_tables(directory: Path, write_tables: Callable[[Path], None]) -> Path:
    """Call `write_tables` unless `directory` has a spec, and return `directory`."""
    if not (directory / "leakcheck.yaml").exists():
        directory.mkdir(parents=True, exist_ok=True)
        # A child's peak memory starts from its parent's, so this process must stay small.
        with get_context("spawn").Pool(1) as pool:
            pool.apply(write_tables, (directory,))
    return directory


def measure_tool(tool: str, command: list[object], directory: Path) -> None:
    """Print the time and memory of `command`, and the number of test rows that it reports."""
    timing = measure_command(command, directory)
    row_counts = re.findall(r"([\d,]+) rows of test", (directory / "log.txt").read_text())
    print_row(directory.name, tool, timing, " and ".join(row_counts) or 0)


if __name__ == "__main__":
    root = Path(sys.argv[1]).absolute()
    print_header("Input", "Tool", "Time and memory", f"Rows reported, of {PLANTED_COUNT:,} planted")
    short_texts = prepare_tables(root / "short-texts", write_short_texts)
    measure_tool("leakcheck", OVERLAP_AUDIT, short_texts)
    minhash_command = [sys.executable, BENCHMARKS_DIRECTORY / "peer_minhash.py", "train.parquet", "test.parquet"]
    measure_tool("rensa", minhash_command, short_texts)
    measure_tool("leakcheck", OVERLAP_AUDIT, prepare_tables(root / "documents", write_documents))
