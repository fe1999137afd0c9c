"""Finds the prose columns, and divides their values into passages without templates."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from leakcheck.core.facts import fact
from leakcheck.core.patterns import compile_lazily
from leakcheck.spec.model import Spec
from leakcheck.stats.hashing import sample_indices
from leakcheck.tables.column_values import PART_SEPARATOR, CategoryColumn
from leakcheck.tables.columns import MIN_SENTENCE_DISTINCT_FRACTION, Columns
from leakcheck.tables.sample import Sample

# Names, addresses and titles have fewer words, on average, in this many sampled values.
MIN_PROSE_WORDS = 5
PROSE_SAMPLE_SIZE = 50
# A shorter passage, such as "Thank you", has no content to rephrase.
MIN_PASSAGE_TOKENS = 3
# A longer line determines the embedding of its whole text, so it needs none of its own.
MAX_OUTER_LINE_FRACTION = 1 / 3
# A template is a run of this many tokens in this fraction, and at least this number, of a split's distinct values.
TEMPLATE_TOKENS = 5
MIN_TEMPLATE_FRACTION = 0.02
MIN_TEMPLATE_COUNT = 8
TEMPLATE_SAMPLE_SIZE = 500
# A sampled value is read up to this many characters from each end.
MAX_SAMPLED_CHARACTERS = 5000

# Thai, Lao, Myanmar, Khmer, Japanese and Chinese are written without spaces, so each character is a token.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_TOKEN = compile_lazily(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
# Two such characters make about one word.
_WORD = compile_lazily(rf"[{_UNSPACED}]{{2}}|(?<!\S)[^\W\d_]")

type Template = frozenset[tuple[str, ...]]


class ProseColumns(Struct, frozen=True):
    """The features that hold sentences, including those that only a held-out split has."""

    names: tuple[str, ...]


@fact
def find_prose_columns(columns: Columns, sample: Sample, spec: Spec) -> ProseColumns:
    """Judge each string column by its sampled values."""
    declared_names = {name for name, _, _ in spec.iter_declared_columns()}
    return ProseColumns(
        tuple(
            column.name
            for column in columns
            if column.storage_type == "label"
            and (column.role == "feature" or column.name not in declared_names)
            and _is_prose(sample.rows.get_categories(column.name))
        )
    )


def _is_prose(column: CategoryColumn) -> bool:
    if len(column.dictionary) <= MIN_SENTENCE_DISTINCT_FRACTION * np.count_nonzero(~column.is_missing()):
        return False
    texts = _sample_texts(column, PROSE_SAMPLE_SIZE)
    return sum(len(_WORD.findall(text)) for text in texts) >= MIN_PROSE_WORDS * len(texts)


def _sample_texts(column: CategoryColumn, count: int) -> list[str]:
    """Return distinct values of `column`, chosen by their hashes, without the middle of a long one."""
    texts = column.dictionary.take(sample_indices(count, column.dictionary_hashes.view(np.int64), 0)).to_pylist()
    return [text[:MAX_SAMPLED_CHARACTERS] + text[MAX_SAMPLED_CHARACTERS:][-MAX_SAMPLED_CHARACTERS:] for text in texts]


def find_template(sample: Sample, names: tuple[str, ...]) -> Template:
    """Return the token n-grams that many values of a column share within one split, such as a system prompt's."""
    template: set[tuple[str, ...]] = set()
    for split in sample.layout.splits:
        rows = sample.rows.select_columns(names).take(sample.rows.is_in_segments(sample.layout.parts_of(split)))
        for name in names:
            texts = _sample_texts(rows.get_categories(name), TEMPLATE_SAMPLE_SIZE)
            counts = Counter(ngram for text in texts for ngram in set(_iter_ngrams(_TOKEN.findall(text))))
            min_count = max(MIN_TEMPLATE_FRACTION * len(texts), MIN_TEMPLATE_COUNT)
            template.update(ngram for ngram, count in counts.items() if count >= min_count)
    return frozenset(template)


def extract_passages(text: str, template: Template) -> list[str]:
    """Return the distinct parts of `text`, such as the messages of a chat, without the tokens in `template`."""
    tokens = list(_TOKEN.finditer(text))
    is_kept = [True] * len(tokens)
    for start, ngram in enumerate(_iter_ngrams([token[0] for token in tokens])):
        if ngram in template:
            is_kept[start : start + TEMPLATE_TOKENS] = [False] * TEMPLATE_TOKENS
    parts: list[list[str]] = [[]]
    previous_end = 0
    for token, is_token_kept in zip(tokens, is_kept, strict=True):
        whitespace, previous_end = text[previous_end : token.start()], token.end()
        if PART_SEPARATOR in whitespace:
            parts.append([])
        if is_token_kept:
            parts[-1].append(" " * bool(whitespace) + token[0])
    return list(dict.fromkeys("".join(part).strip() for part in parts if len(part) >= MIN_PASSAGE_TOKENS))


def extract_outer_lines(text: str, template: Template) -> list[str]:
    """Return the passages of the first and last line of `text`, since a question precedes or follows its context."""
    lines = text.strip().split("\n")
    return [
        passage
        for line in (lines[0], lines[-1])
        if len(line) < MAX_OUTER_LINE_FRACTION * len(text)
        for passage in extract_passages(line, template)
        if len(_WORD.findall(passage)) >= MIN_PROSE_WORDS
    ]


def _iter_ngrams(tokens: list[str]) -> Iterator[tuple[str, ...]]:
    return zip(*(tokens[offset:] for offset in range(TEMPLATE_TOKENS)), strict=False)
