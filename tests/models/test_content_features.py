"""Score inflation and report summaries for text and vector columns."""

import numpy as np
import pandas as pd
import pytest
from contents import generate_embeddings, generate_texts, write_vectors

import leakcheck


@pytest.mark.parametrize("kind", ["text", "vector"])
def test_inflation_of_shared_groups_matches_a_perfect_memory(rng, tmp_path, kind):
    """Half of the test rows are near duplicates with random labels, so a perfect memory has an AUC of 0.875."""
    records, labels = np.r_[0:600, 450:750], rng.integers(0, 2, 750)
    if kind == "text":
        values = [f"{text} n{row}" for row, text in enumerate(np.array(generate_texts(rng, 750, 30))[records])]
    else:
        values = list(generate_embeddings(rng, 750)[records] + rng.normal(0, 0.002, (900, 48)))
    rows = pd.DataFrame({"content": values, "record": records, "y": labels[records]})
    train, test = tmp_path / "train.parquet", tmp_path / "test.parquet"
    rows[:600].to_parquet(train)
    rows[600:].to_parquet(test)
    report = leakcheck.audit(train=train, test=test, target="y", group="record", select="group-overlap")
    price = report.findings[0].price
    assert price.as_split == pytest.approx(0.875, abs=0.07)
    assert price.without == pytest.approx(0.5, abs=0.1)


def test_report_shows_lengths_and_norms_but_no_content(rng, tmp_path):
    paths = [
        write_vectors(tmp_path / name, generate_embeddings(rng, 100), text=generate_texts(rng, 100, prefix="secret"))
        for name in ("train.parquet", "test.parquet")
    ]
    html = leakcheck.audit(train=paths[0], test=paths[1], select="feature-shift").to_html()
    assert "length of text" in html
    assert "norm of embedding" in html
    assert "secret" not in html
