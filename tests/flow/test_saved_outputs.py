"""A notebook's saved report of missing values lowers the severity of a fill that has nothing to replace."""

import json
from pathlib import Path

import pytest

import leakcheck

SETUP = "import pandas as pd\nfrom sklearn.linear_model import Ridge\ndf = pd.read_csv('rows.csv')"
FILLS = """from sklearn.model_selection import cross_val_score
df['age'] = df['age'].fillna(df['age'].mean())
df['ticket fare'] = df['ticket fare'].fillna(df['ticket fare'].mean())
cross_val_score(Ridge(), df[['age', 'ticket fare']], df['y'])"""
COUNTS = {"data": {"text/plain": ["age            17\n", "ticket fare     0\n", "dtype: int64"]}}
INFO = {
    "text": "<class 'pandas.DataFrame'>\nRangeIndex: 90 entries, 0 to 89\n"
    " 0   age          73 non-null     float64\n 1   ticket fare  90 non-null     float64\n"
}
TRUNCATED = {"data": {"text/plain": "id    0\n     ..\ny     0\nLength: 99, dtype: int64"}}


@pytest.mark.parametrize(
    ("source", "outputs", "expected_fare_severity"),
    [
        ("df.isna().sum()", [COUNTS], "warning"),
        ("df.info()", [INFO], "warning"),
        ("df.isna().sum()", [], "error"),
        ("df.isna().sum()", [TRUNCATED], "error"),
        ("df.isna().sum()", [{"text": 5}], "error"),
        ("df.head().isna().sum()", [COUNTS], "error"),
        ("print(df.isna().sum())\ndf = df.replace(0, None)", [COUNTS], "error"),
        ("print(df.isna().sum())\nprint(other.isna().sum())", [{"text": "ticket fare    1"}, COUNTS], "error"),
    ],
)
def test_saved_output_limits_fill_severity(source, outputs, expected_fare_severity):
    cells = [
        {"cell_type": "code", "source": text, "outputs": saved}
        for text, saved in [(SETUP, []), (source, outputs), (FILLS, [])]
    ]
    Path("train.ipynb").write_text(json.dumps({"cells": cells}))
    severities = {finding.location.line: finding.severity for finding in leakcheck.check("train.ipynb").findings}
    assert severities == {2: "error", 3: expected_fare_severity}


@pytest.mark.parametrize("name", ["train.py", "train.ipynb"])
def test_git_lfs_pointer_is_named(name):
    Path(name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n")
    (finding,) = leakcheck.check(name).findings
    assert (finding.rule, finding.severity) == ("unparsed-code", "error")
    assert "Git LFS pointer" in finding.message
