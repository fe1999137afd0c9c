"""Searches a size-limited sample of a string column for a marker of the target, or for the target's own number."""

from copy import replace
from math import log

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from leakcheck.analysis.target.development_sample import DevelopmentSample
from leakcheck.analysis.target.leaks import TargetInText, TargetLeak
from leakcheck.analysis.target.proxies import MIN_ROWS
from leakcheck.stats.arrays import Bools, Floats, compute_ranks_within_groups, find_first_occurrences
from leakcheck.stats.ordering import compute_log_hypergeometric
from leakcheck.tables.column_values import CategoryColumn
lazy from leakcheck.analysis.target.text_markers import MIN_COVERAGE, NgramIndex, find_marker_leak
lazy from leakcheck.stats.words import TokenizedTexts, sample_texts, tokenize_texts

# These bound the time per column. A marker is in a fifth of its class, so a few hundred texts show it.
MAX_TEXTS = 6_000
MAX_BYTES = 3_000_000
MAX_TEXT_CHARACTERS = 100_000
# A text must contain its own target this many times as often as another row's.
MIN_NUMBER_MATCH_RATIO = 2
_NUMBER = r"^([0-9]{1,15}|[0-9]{1,3}(,[0-9]{3}){1,4})(\.[0-9]{1,20})?$"


class TextLeak(Struct, frozen=True):
    """A leak in part of a text. The arrays have one entry per row of `TextLeakSearch.sample`."""

    leak: TargetLeak
    # The leaked information as a feature, and the texts without it.
    leaked_values: Floats
    remainder: CategoryColumn


class TextLeakSearch(Struct, frozen=True):
    """The result for the column `name`. `sample` has the searched rows in table order, weighted back to all rows."""

    name: str
    sample: DevelopmentSample
    distinct_count: int
    truncated_count: int
    result: TextLeak | None


def is_searchable_text(sample: DevelopmentSample, name: str) -> bool:
    """Return whether the column holds free text, or distinct strings such as file names."""
    return sample.is_categorical(name) and sample.columns[name].kind in ("text", "id")


def search_text_column(sample: DevelopmentSample, name: str, max_exception_ratio: float) -> TextLeakSearch:
    """Search distinct texts only, since a repeated text is no further evidence about its words."""
    codes = sample.values[name]
    indices = np.sort(find_first_occurrences(np.nan_to_num(codes, nan=-1)))
    indices = indices[~np.isnan(codes[indices])]
    # The classes take turns, so that any prefix holds the rare ones.
    class_ids = sample.discretizations[-1].class_ids[indices]
    order = np.argsort(compute_ranks_within_groups(class_ids), kind="stable")[:MAX_TEXTS]
    texts = sample_texts(
        sample.dictionaries[name], codes[indices[order]].astype(np.int64), MAX_BYTES, MAX_TEXT_CHARACTERS
    )
    order = order[: len(texts.texts)]
    searched = sample.take(indices[order])
    result = None
    if len(searched) >= MIN_ROWS:
        rates = np.bincount(class_ids[order])[class_ids[order]] / np.bincount(class_ids)[class_ids[order]]
        row_order = np.argsort(searched.row_indices)
        searched = replace(searched, weights=searched.weights / rates).take(row_order)
        result = _find_text_leak(searched, name, texts.texts.take(row_order), max_exception_ratio)
    return TextLeakSearch(name, searched, len(indices), texts.truncated_count, result)


def _find_text_leak(
    sample: DevelopmentSample, name: str, texts: pa.Array, max_exception_ratio: float
) -> TextLeak | None:
    if sample.target.task == "numeric" and (number_leak := _find_number_leak(sample, name, texts)):
        return number_leak
    index = NgramIndex.from_tokens(tokenize_texts(texts))
    for classes in sample.discretizations:
        if result := find_marker_leak(sample, name, index, classes, max_exception_ratio):
            leak, is_in_marker, marker_ids = result
            return TextLeak(leak, marker_ids, _rebuild_texts(index.tokens, ~is_in_marker))
    return None


def _rebuild_texts(tokens: TokenizedTexts, token_mask: Bools) -> CategoryColumn:
    """Return each text, rebuilt from its tokens in `token_mask`."""
    offsets = np.searchsorted(tokens.text_indices[token_mask], np.arange(tokens.text_count + 1))
    word_lists = pa.LargeListArray.from_arrays(offsets, tokens.vocabulary.take(tokens.word_ids[token_mask]))
    return _encode_strings(pc.binary_join(word_lists, pa.scalar(" ", tokens.vocabulary.type)))


def _encode_strings(strings: pa.Array) -> CategoryColumn:
    encoded = pc.dictionary_encode(strings)
    return CategoryColumn.from_codes(encoded.indices.to_numpy(), encoded.dictionary)


def _find_number_leak(sample: DevelopmentSample, name: str, texts: pa.Array) -> TextLeak | None:
    """Test whether a text contains its target, rounded as written and without a sign, more often than by chance."""
    piece_lists = pc.split_pattern_regex(texts, "[^0-9.,]+")
    pieces = pc.ascii_trim(piece_lists.flatten(), ".,")
    is_number = pc.match_substring_regex(pieces, _NUMBER)
    text_indices = pc.list_parent_indices(piece_lists).filter(is_number).to_numpy()
    pieces = pc.replace_substring(pieces.filter(is_number), ",", "")
    numbers, point_indices = pieces.cast(pa.float64()).to_numpy(), pc.find_substring(pieces, ".").to_numpy()
    decimal_counts = np.where(point_indices < 0, 0, pc.binary_length(pieces).to_numpy() - point_indices - 1)
    tolerances = np.maximum(0.5 * 10.0**-decimal_counts, numbers * np.finfo(np.float32).eps)

    def find_matches(target_values: Floats) -> Bools:
        is_equal = np.abs(np.abs(target_values[text_indices]) - numbers) <= tolerances
        return np.bincount(text_indices[is_equal], minlength=len(sample)) > 0

    is_match = find_matches(sample.target_values)
    shuffled = np.random.default_rng(0).permutation(sample.target_values)
    match_count, chance_count = int(is_match.sum()), int(find_matches(shuffled).sum())
    if match_count < max(MIN_ROWS, chance_count + MIN_COVERAGE * len(sample), MIN_NUMBER_MATCH_RATIO * chance_count):
        return None
    log_p_value = compute_log_hypergeometric(match_count, match_count + chance_count, len(sample), 2 * len(sample))
    relation = TargetInText(chance_count / len(sample))
    leak = TargetLeak((name,), "number", relation, len(sample), match_count, log_p_value + log(len(sample.values)))
    remainder = _encode_strings(pc.replace_substring_regex(texts, "[0-9]+", " "))
    return TextLeak(leak, np.where(is_match, sample.target_values, np.nan), remainder)
