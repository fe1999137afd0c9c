"""Select the columns that text matching searches, and choose how to tokenize each."""

from copy import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from leakcheck.analysis.overlap.text.tokens import Tokenizer
from leakcheck.core.facts import fact
from leakcheck.spec.model import SPLIT_NAMES, Spec
from leakcheck.stats.arrays import Bools, argsort_descending, subsample_evenly
from leakcheck.tables.columns import Columns
from leakcheck.tables.rows import Rows
from leakcheck.tables.sample import Sample

# This many values of each split, cut to this many characters, characterize a column.
INSPECTED_VALUES = 200
INSPECTED_CHARACTERS = 2_000
# Record linkage compares names, titles and addresses approximately. A column of at least this mean token count is
# prose, which it leaves to text matching. So is one of sentences, in a table that has no other kind of feature.
MIN_PROSE_TOKENS = 25
MIN_SENTENCE_TOKENS = 10
# A shorter unit has too few shingles to be matched. A column is searched if a tenth of its units are this long.
MIN_SEARCHED_TOKENS = 7
SEARCHED_QUANTILE = 0.9
# So is one with this many distinct values of prose, however many of its rows are short. Fewer may be categories.
MIN_PROSE_VALUES = 10
# An unspaced value of this median length is a sequence, unless it is a digest, a UUID, a URL or a file path.
MIN_SEQUENCE_CHARACTERS = 30
_IDENTIFIER_PATTERN = r"^(?:[\da-fA-F-]*\d[\da-fA-F-]*|\w+://\S*|[!-~]*\w\.[A-Za-z]\w{1,4})$"
# A sequence is cut into tokens of about this much information, like that of a word.
SEQUENCE_TOKEN_BITS = 10


class TextColumn(Struct, frozen=True):
    """A searched column."""

    name: str
    tokenizer: Tokenizer
    # The mean token count of a value, in the split where that is highest.
    mean_length: float
    # Whether it holds prose or sequences, rather than names, titles or addresses.
    is_prose: bool
    # Whether it has values in every split.
    is_in_all_splits: bool


class TextColumns(Struct, frozen=True):
    """The searched columns, in table order."""

    columns: tuple[TextColumn, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)


@fact
def select_text_columns(columns: Columns, sample: Sample, spec: Spec) -> TextColumns:
    """Select the string features with long enough values, including those that only a held-out split has."""
    names = [
        column.name
        for column in columns
        if column.storage_type == "label"
        and column.kind in ("text", "id", "category")
        and (column.role == "feature" or (column.role == "unused" and column.name not in spec.not_features))
        and _has_long_value(sample.rows.get_categories(column.name).dictionary)
    ]
    rows, layout = sample.rows, sample.layout
    split_masks = [rows.is_in_segments(layout.parts_of(split)) for split in layout.splits if split in SPLIT_NAMES[:3]]
    inspected = [[_inspect_values(rows, name, mask) for mask in split_masks] for name in names]
    dictionaries = [rows.get_categories(name).dictionary for name in names]
    searched = list(filter(None, map(_describe_column, names, inspected, dictionaries, strict=True)))
    sentence_names = {column.name for column in searched if column.mean_length >= MIN_SENTENCE_TOKENS}
    if all(column.name in sentence_names or column.kind == "id" for column in columns.features()):
        searched = [replace(column, is_prose=column.is_prose or column.name in sentence_names) for column in searched]
    return TextColumns(tuple(searched))


def _has_long_value(values: pa.Array) -> bool:
    # Each token but the last takes two bytes at least.
    return bool(np.asarray(pc.binary_length(values)).max(initial=0) >= 2 * MIN_SEARCHED_TOKENS)


def _has_prose_values(dictionary: pa.Array) -> bool:
    """Return whether `MIN_PROSE_VALUES` of the distinct values in `dictionary` have `MIN_PROSE_TOKENS` tokens."""
    lengths = np.asarray(pc.binary_length(dictionary))
    if len(indices := np.flatnonzero(lengths >= 2 * MIN_PROSE_TOKENS)) < MIN_PROSE_VALUES:
        return False
    longest = dictionary.take(indices[argsort_descending(lengths[indices])[: 2 * MIN_PROSE_VALUES]])
    values = pc.utf8_slice_codeunits(longest, 0, INSPECTED_CHARACTERS)
    text = Tokenizer().tokenize_texts(values.filter(pc.invert(pc.match_substring_regex(values, _IDENTIFIER_PATTERN))))
    return len(np.unique(text.value_indices[text.unit_lengths >= MIN_PROSE_TOKENS])) >= MIN_PROSE_VALUES


def _inspect_values(rows: Rows, name: str, mask: Bools) -> pa.Array:
    column = rows.get_categories(name)
    codes = subsample_evenly(column.codes[mask & (column.codes >= 0)], INSPECTED_VALUES)
    return pc.utf8_slice_codeunits(column.dictionary.take(codes), 0, INSPECTED_CHARACTERS)


def _describe_column(name: str, split_values: list[pa.Array], dictionary: pa.Array) -> TextColumn | None:
    present = [values for values in split_values if len(values)]
    has_prose = bool(present) and _has_prose_values(dictionary)
    if not (has_prose or any(map(_has_long_value, present))):
        return None
    all_values = pa.concat_arrays(present)
    if np.mean(np.asarray(pc.match_substring_regex(all_values, _IDENTIFIER_PATTERN))) > 0.5:
        return None
    tokenizer = _choose_tokenizer(all_values)
    tokenized = [tokenizer.tokenize_texts(values) for values in present]
    token_counts = [np.bincount(text.value_indices, text.unit_lengths) for text in tokenized]
    lengths = (np.quantile(text.unit_lengths, SEARCHED_QUANTILE) for text in tokenized)
    if not has_prose and max(lengths) < MIN_SEARCHED_TOKENS:
        return None
    mean_length = float(max(counts.mean() for counts in token_counts))
    is_prose = bool(tokenizer.chunk_length) or mean_length >= MIN_PROSE_TOKENS
    return TextColumn(name, tokenizer, mean_length, is_prose, len(present) == len(split_values))


def _choose_tokenizer(values: pa.Array) -> Tokenizer:
    is_unspaced = pc.match_substring_regex(values, rf"^[!-~]{{{MIN_SEQUENCE_CHARACTERS},}}$")
    if np.mean(np.asarray(is_unspaced)) > 0.5 and not pc.any(pc.match_substring(values, ",")).as_py():
        characters = np.frombuffer("".join(values.to_pylist()).lower().encode(), np.uint8)
        probabilities = np.unique(characters, return_counts=True)[1] / len(characters)
        entropy = max(float(-probabilities @ np.log2(probabilities)), 1)
        return Tokenizer(chunk_length=max(round(SEQUENCE_TOKEN_BITS / entropy), 2))
    return Tokenizer()
