"""The spec keys `sources` and `horizon`."""

import pandas as pd
import pytest

from leakcheck import InputError
from leakcheck.spec.durations import Duration
from leakcheck.spec.load import load_spec, load_spec_with_frames
from leakcheck.spec.model import FRAME_PLACEHOLDER
from leakcheck.spec.sources import JoinKey


def load_text(directory, text):
    (directory / "leakcheck.yaml").write_text(text)
    return load_spec(directory)


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("user", JoinKey(("user",), ("user",))),
        ("[shop, item]", JoinKey(("shop", "item"), ("shop", "item"))),
        ("{buyer: user}", JoinKey(("buyer",), ("user",))),
    ],
)
def test_key_accepts_name_list_and_mapping(tmp_path, key, expected):
    spec = load_text(tmp_path, f"time: day\nhorizon: P7D\nsources:\n  orders: {{key: {key}, time: at}}\n")
    assert (spec.sources["orders"].key, spec.sources["orders"].path, spec.horizon) == (expected, (), Duration(days=7))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sources:\n  orders: {key: user}", "line 2: this entry of `sources.orders` needs the key `time`"),
        ("sources:\n  orders: {key: [], time: at}", "line 2: `sources.orders.key`: give a column"),
        ("sources:\n  orders: orders.csv", "`sources.orders` must hold lines"),
        ("horizon: P7D", "`horizon` needs `time`"),
    ],
)
def test_invalid_value_is_rejected(tmp_path, text, expected):
    with pytest.raises(InputError, match=expected):
        load_text(tmp_path, text)


def test_source_path_accepts_frame():
    orders = pd.DataFrame({"user": [1]})
    spec, frames = load_spec_with_frames(None, {"sources": {"orders": {"path": orders, "key": "user", "time": "at"}}})
    assert spec.sources["orders"].path == (FRAME_PLACEHOLDER,)
    assert frames["sources.orders"] is orders
