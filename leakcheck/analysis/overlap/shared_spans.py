"""Excerpts of two texts with their shared spans marked, for display."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from leakcheck.findings import TextSpan

# A shared span has at least this many letters and digits: two or three words, which unrelated texts seldom share.
MIN_SPAN_LENGTH = 12
# An excerpt has about a paragraph, and starts this far before its longest shared span.
MAX_EXCERPT_LENGTH = 480
LEADING_CONTEXT_LENGTH = 80
# A template is looked for within this many characters of each end of a text.
MAX_TEMPLATE_LENGTH = 5000


def find_template_ngrams(texts: Sequence[str]) -> frozenset[str]:
    """Return the character n-grams that most of `texts` share, such as those of a system prompt."""
    counts = Counter(
        ngram
        for text in texts
        for ngram in set(_list_ngrams(text[:MAX_TEMPLATE_LENGTH] + text[MAX_TEMPLATE_LENGTH:][-MAX_TEMPLATE_LENGTH:]))
    )
    return frozenset(ngram for ngram, count in counts.items() if 2 * count > len(texts) + 1)


def build_excerpt(text: str, other_text: str, template_ngrams: frozenset[str]) -> tuple[TextSpan, ...]:
    """Return the part of `text` around its longest span in common with `other_text`, outside of any template."""
    text = re.sub(r"\s+", " ", text)
    shared_ngrams = set(_list_ngrams(other_text)) - template_ngrams
    offsets = [match.start() for match in re.finditer(r"\w", text)]
    is_shared = bytearray(len(text))
    for index, ngram in enumerate(_list_ngrams(text)):
        if ngram in shared_ngrams:
            start, end = offsets[index], offsets[index + len(ngram) - 1] + 1
            is_shared[start:end] = b"\1" * (end - start)
    # An n-gram may end inside a word. Scripts without spaces, and sequences, have no words to round to.
    for word in re.finditer(r"\b[A-Za-z0-9]{1,20}\b", text):
        if not all(is_shared[word.start() : word.end()]):
            start, end = max(word.start() - 1, 0), min(word.end() + 1, len(text))
            is_shared[start:end] = bytes(end - start)
    longest_span = max(re.finditer(b"\1+", is_shared), key=lambda span: len(span[0]), default=None)
    start = longest_span.start() - LEADING_CONTEXT_LENGTH if longest_span else 0
    start = max(0, min(start, len(text) - MAX_EXCERPT_LENGTH))
    end = min(start + MAX_EXCERPT_LENGTH, len(text))
    spans = [
        TextSpan("".join(text[index] for index in indices), bool(flag))
        for flag, indices in groupby(range(start, end), is_shared.__getitem__)
    ]
    ellipsis = [TextSpan("…", False)]
    return (*ellipsis * (start > 0), *spans, *ellipsis * (end < len(text)))


def _list_ngrams(text: str) -> list[str]:
    """Return the n-grams of the lowercased word characters of `text`, or all of them as one if there are too few."""
    letters = "".join(letter.lower()[0] for letter in re.findall(r"\w", text))
    ngram_count = max(len(letters) - MIN_SPAN_LENGTH + 1, bool(letters))
    return [letters[start : start + MIN_SPAN_LENGTH] for start in range(ngram_count)]
