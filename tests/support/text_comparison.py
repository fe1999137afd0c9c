"""Compare texts exactly, except for a tolerance on decimal numbers."""

import re

import pytest

DECIMAL = re.compile(r"-?\d+\.(\d+)(?:e[-+]?\d+)?")
# A fitted model's figures vary by about this fraction between library versions.
RELATIVE_TOLERANCE = 0.01


def mask_decimals(text):
    return DECIMAL.sub("#", text)


def assert_text_close(actual, expected):
    """Assert equal text, with each decimal within 1% or one unit in its last printed digit."""
    assert mask_decimals(actual) == mask_decimals(expected)
    for number, reference in zip(DECIMAL.finditer(actual), DECIMAL.finditer(expected), strict=True):
        last_digit = 0 if "e" in reference[0] else 1.01 * 10.0 ** -len(reference[1])
        assert float(number[0]) == pytest.approx(float(reference[0]), RELATIVE_TOLERANCE, last_digit)


def assert_contains_close(text, passage):
    """Assert that `text` contains `passage`, ignoring whitespace, with decimals compared as by `assert_text_close`."""
    text, passage = " ".join(text.split()), " ".join(passage.split())
    match = re.search(DECIMAL.pattern.join(map(re.escape, DECIMAL.split(passage)[::2])), text)
    assert match, f"{passage!r} is not in {text!r}"
    assert_text_close(match[0], passage)
