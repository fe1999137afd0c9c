"""Near-duplicates in vector columns."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from fact_helpers import create_test_facts, to_comparable
from sklearn.datasets import load_digits

import leakcheck
from leakcheck.analysis.overlap.vectors import vector_columns

ROW_COUNT, TEST_COUNT, DIMENSION = 900, 200, 64


def generate_clusters(rng, spreads=(0.6,) * 8, row_count=ROW_COUNT):
    cluster_ids = rng.integers(0, len(spreads), row_count)
    noise = rng.normal(size=(row_count, DIMENSION)) * np.array(spreads)[cluster_ids, None]
    return rng.normal(size=(len(spreads), DIMENSION))[cluster_ids] + noise


def generate_manifold(rng, row_count=ROW_COUNT):
    return np.tanh(rng.normal(size=(row_count, 2)) @ rng.normal(size=(2, DIMENSION)))


def insert_versions(rng, vectors, count=20, noise=0.1):
    """Make the first `count` rows, which are held out, versions of the last `count`."""
    vectors[:count] = vectors[-count:] + rng.normal(0, noise, (count, vectors.shape[1]))
    return vectors


def build_frame(vectors, **columns):
    lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    return pd.DataFrame({"embedding": pd.arrays.ArrowExtensionArray(lists), **columns})


def split_vectors(vectors, **columns):
    frame = build_frame(vectors, **columns)
    return {"test": frame[:TEST_COUNT], "train": frame[TEST_COUNT:]}


def audit_vectors(vectors):
    return leakcheck.audit(**split_vectors(vectors), select="linked-records")


def list_pairs(report):
    return sorted(zip(report.rows.row, report.rows.other_row, strict=True))


def list_expected_pairs(count=20, row_count=ROW_COUNT):
    return [(row, row_count - TEST_COUNT - count + row) for row in range(1, count + 1)]


def join_reasons(report):
    return "\n".join(skipped.reason for skipped in report.skipped)


TRANSFORMS = {
    "normalized": lambda vectors: vectors / np.linalg.norm(vectors, axis=1, keepdims=True),
    "float16": lambda vectors: vectors.astype("float16"),
    "int8": lambda vectors: (20 * vectors).astype("int8"),
    "offset": lambda vectors: vectors + 1e4,
    "huge": lambda vectors: vectors * 1e30,
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_near_duplicates_are_found_in_any_representation(rng, transform):
    report = audit_vectors(transform(insert_versions(rng, generate_clusters(rng))))
    assert [(finding.severity, finding.columns) for finding in report.findings] == [("error", ("embedding",))]
    assert list_pairs(report) == list_expected_pairs()
    assert set(report.rows.kind) == {"close vector"}


def test_bit_vectors_with_flipped_bits_are_found(rng):
    bits = rng.random((ROW_COUNT, 256)) < 0.2
    bits[:20] = bits[-20:]
    bits[:20, :4] ^= True
    assert list_pairs(audit_vectors(bits)) == list_expected_pairs()


def test_distance_is_judged_by_local_density(rng):
    tight, diffuse = generate_clusters(rng, [0.02] * 4, 600), generate_clusters(rng, [1] * 2, 300)
    # The versions are 5 times as far apart as the distinct rows of a tight cluster.
    vectors = insert_versions(rng, np.vstack([tight, diffuse]), noise=0.15)
    pairs = set(list_pairs(audit_vectors(vectors)))
    # A pair whose next neighbors are in a tight cluster is judged by that cluster's density, and missed.
    assert pairs <= set(list_expected_pairs()) and len(pairs) >= 12


@pytest.mark.parametrize(("record_count", "version_count", "noise"), [(90, 10, 0.05), (1, 100, 0.1), (9, 100, 1e-5)])
def test_records_with_many_versions_are_found(rng, record_count, version_count, noise):
    record_ids = np.arange(ROW_COUNT)
    record_ids[: record_count * version_count] //= version_count
    record_ids = rng.permutation(record_ids)
    vectors = rng.normal(size=(ROW_COUNT, DIMENSION))[record_ids] + rng.normal(0, noise, (ROW_COUNT, DIMENSION))
    rows = audit_vectors(vectors).rows
    assert sorted(rows.row - 1) == np.flatnonzero(record_ids[:TEST_COUNT] < record_count).tolist()
    assert (record_ids[rows.row - 1] == record_ids[TEST_COUNT + rows.other_row.astype(int) - 1]).all()


CLEAN_GENERATORS = {
    "tight clusters": lambda rng: generate_clusters(rng, [0.03] * 12),
    "unequal clusters": lambda rng: generate_clusters(rng, np.geomspace(0.05, 0.8, 8)),
    "manifold": generate_manifold,
    "manifold with versions": lambda rng: generate_manifold(rng, 90).repeat(10, 0) + rng.normal(0, 1e-4, (900, 64)),
    "two dimensions": lambda rng: rng.normal(size=(ROW_COUNT, 2)),
    "coarse bits": lambda rng: rng.random((ROW_COUNT, 16)) < 0.3,
    "zero vectors": lambda rng: generate_clusters(rng) * (rng.random((ROW_COUNT, 1)) < 0.7),
}


@pytest.mark.parametrize("generate", CLEAN_GENERATORS.values(), ids=CLEAN_GENERATORS)
def test_clean_vectors_have_no_finding(rng, generate):
    report = audit_vectors(generate(rng))
    assert (report.findings, report.faults) == ([], [])


def insert_cluster(rng, center, spread, size=12):
    """Return clustered vectors, with a small cluster around `center`, or around one of the vectors if that is None."""
    vectors = generate_clusters(rng)
    center = vectors[0] if center is None else center
    vectors[:size] = center + rng.normal(0, spread, (size, DIMENSION))
    return rng.permutation(vectors)


SMALL_CLUSTER_GENERATORS = {
    "rare class": lambda rng: insert_cluster(rng, rng.normal(size=DIMENSION), 0.2),
    "tight rare class": lambda rng: insert_cluster(rng, rng.normal(size=DIMENSION), 0.03),
    "narrow topic": lambda rng: insert_cluster(rng, None, 0.03),
    "classes of two": lambda rng: generate_clusters(rng, [0.2] * 450),
    "classes of ten": lambda rng: generate_clusters(rng, [0.05] * 90),
}


@pytest.mark.parametrize("generate", SMALL_CLUSTER_GENERATORS.values(), ids=SMALL_CLUSTER_GENERATORS)
def test_small_clusters_are_a_warning(rng, generate):
    assert [finding.severity for finding in audit_vectors(generate(rng)).findings] == ["warning"]


def test_many_records_with_versions_inside_clusters_are_an_error(rng):
    vectors = generate_clusters(rng, [0.4] * 4, 300).repeat(3, 0) + rng.normal(0, 0.03, (ROW_COUNT, DIMENSION))
    assert [finding.severity for finding in audit_vectors(rng.permutation(vectors)).findings] == ["error"]


@pytest.mark.parametrize(("rows_per_target", "severity"), [(3, "error"), (1, "warning")])
def test_tight_sets_inside_clusters_are_versions_only_with_equal_targets(rng, rows_per_target, severity):
    vectors = generate_clusters(rng, [0.4] * 4, 300).repeat(3, 0) + rng.normal(0, 0.03, (ROW_COUNT, DIMENSION))
    order, y = rng.permutation(ROW_COUNT), rng.integers(2, size=ROW_COUNT // rows_per_target).repeat(rows_per_target)
    report = leakcheck.audit(**split_vectors(vectors[order], y=y[order]), target="y", select="linked-records")
    assert [finding.severity for finding in report.findings] == [severity]


def test_digit_images_have_a_finding_only_with_noisy_copies(rng):
    images = rng.permutation(load_digits().data)[:ROW_COUNT]
    assert audit_vectors(images).findings == []
    report = audit_vectors(insert_versions(rng, images))
    assert [finding.severity for finding in report.findings] == ["error"]
    # At this low intrinsic dimension, a few copies are within chance.
    assert set(list_pairs(report)) <= set(list_expected_pairs()) and len(report.rows) >= 15


@pytest.mark.parametrize("has_other_feature", [False, True])
def test_digest_columns_are_reported_as_skipped(rng, has_other_feature):
    frame = pd.DataFrame(
        {"image": [rng.bytes(40) for _ in range(300)], "audio": [rng.random(5 + row % 9) for row in range(300)]}
    )
    frame = frame.assign(x=rng.random(300)) if has_other_feature else frame
    report = leakcheck.audit(train=frame[:200], test=frame[200:], select="linked-records")
    assert "in image and audio were compared only for exact copies" in join_reasons(report)


def test_pairs_within_declared_group_are_left_out(rng):
    groups = np.arange(ROW_COUNT)
    groups[10:20] = groups[-10:]
    frames = split_vectors(insert_versions(rng, generate_clusters(rng)), patient=groups)
    report = leakcheck.audit(**frames, group="patient", select="linked-records")
    assert list_pairs(report) == list_expected_pairs()[:10]


def test_pairs_across_folds_are_found(rng):
    folds = np.arange(ROW_COUNT) % 3
    folds[:20], folds[-20:-10], folds[-10:] = 0, 0, 1
    table = build_frame(insert_versions(rng, generate_clusters(rng)), fold=folds)
    report = leakcheck.audit(table=table, fold_column="fold", select="linked-records")
    assert sorted(report.rows.row) == [*range(11, 21), *range(ROW_COUNT - 9, ROW_COUNT + 1)]


def test_split_keeps_versions_on_one_side(rng, cli):
    record_ids = np.arange(400) // 4
    vectors = rng.normal(size=(100, DIMENSION))[record_ids] + rng.normal(0, 0.05, (400, DIMENSION))
    pd.DataFrame({"embedding": list(vectors), "record": record_ids}).to_parquet("table.parquet")
    Path("leakcheck.yaml").write_text("data: {table: table.parquet}\nnot_features: record\n")
    assert cli("split", "--out", "out").status == 0
    train, test = (set(pd.read_parquet(f"out/{split}.parquet").record) for split in ("train", "test"))
    assert test and not train & test


def test_unsearchable_vectors_are_reported(rng):
    vectors = generate_clusters(rng)
    vectors[:3, 5] = np.nan, np.inf, -np.inf
    assert "3 vectors of embedding have NaN or infinite components" in join_reasons(audit_vectors(vectors))
    assert "it takes 20 distinct vectors" in join_reasons(audit_vectors(vectors[10:20][np.arange(ROW_COUNT) % 10]))


def test_inverted_file_finds_versions_with_any_partitioning(rng, monkeypatch):
    monkeypatch.setattr(vector_columns, "MAX_EXACT_PRODUCTS", 0)
    monkeypatch.setattr("leakcheck.analysis.overlap.vectors.inverted_file.VALUES_PER_BUCKET", 2**17)
    frames = split_vectors(insert_versions(rng, rng.normal(size=(1500, DIMENSION)), noise=0.01))
    report = leakcheck.audit(**frames, select="linked-records")
    assert list_pairs(report) == list_expected_pairs(row_count=1500)
    assert "the search of embedding was approximate" in join_reasons(report)
    whole, partitioned = (
        to_comparable(create_test_facts(size, limits, **frames).get(vector_columns.VectorSearch).matches)
        for size, limits in [(None, {}), (300, {"memory_bytes": 0, "merge_fan_in": 2})]
    )
    assert whole == partitioned
