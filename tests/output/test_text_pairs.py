"""Matching texts in the rows file and the HTML report."""

import re
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

AUDIT = ("audit", "--train", "train.jsonl", "--test", "test.jsonl", "--select", "linked-records", "--no-cache")


@pytest.fixture
def question(rng):
    """Write chats with one system prompt. Return the test question that a training chat quotes."""
    words = np.char.mod("w%d", np.arange(3000))
    prompt, *questions = (" ".join(rng.choice(words, 30)) for _ in range(201))
    question = f"{questions[150]} <b>x</b> end"
    questions[150] = question
    questions[7] = f"{' '.join(rng.choice(words, 400))} {question} {questions[7]}"
    chats = [[{"role": "system", "content": prompt}, {"role": "user", "content": text}] for text in questions]
    for split, rows in (("train", chats[:150]), ("test", chats[150:])):
        pd.DataFrame({"messages": rows}).to_json(f"{split}.jsonl", orient="records", lines=True)
    return question


def test_report_marks_shared_span_but_not_system_prompt(cli, question):
    cli(*AUDIT, "--html", "report.html", "--show-values")
    html = Path("report.html").read_text()
    assert list(map(unescape, re.findall("<mark>(.*?)</mark>", html))) == [question, question]
    assert "<b>x</b>" not in html


def test_report_cites_pair_without_text_by_default(cli, question):
    cli(*AUDIT, "--html", "report.html")
    html = Path("report.html").read_text()
    assert "train row 8" in html
    assert question[:20] not in html


def test_rows_file_gives_kind_and_similarity(cli, question):
    cli(*AUDIT, "--rows", "rows.csv")
    rows = pd.read_csv("rows.csv")[["row", "other_row", "reason", "kind", "similarity", "distance"]]
    assert rows.to_numpy().tolist() == [[1, 8, "messages", "contained text", 1, 0]]
