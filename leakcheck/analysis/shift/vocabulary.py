"""Compares the words of a text column by a classifier two-sample test.

A classifier is fitted on half of the texts to tell the two samples apart. Its score on the other half is one number per
text, which is tested like a numeric column. So no assumption is needed about how words cluster within a text.
"""

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.sample_pairs import SamplePair
from leakcheck.stats.arrays import Bools, Floats, argsort_descending, compute_ordinal_ranks, find_run_starts
lazy from leakcheck.stats.words import TermMatrix, TokenizedTexts, sample_texts, tokenize_texts

# These bound the time per column and pair of samples.
MAX_TEXTS_PER_SAMPLE = 4_000
MAX_BYTES = 3_000_000
MAX_TEXT_CHARACTERS = 2_000
# A text is a near duplicate if earlier texts hold most of its shingles of this many words.
SHINGLE_LENGTH = 4
MIN_NOVEL_FRACTION = 0.5
# A shingle in a larger fraction of the texts is part of a template, and no evidence of a duplicate.
MAX_SHINGLE_FRACTION = 0.05
MAX_LISTED_WORDS = 5
# Only texts this many times as long as their counterpart are subsampled. Otherwise that would itself be a shift.
MIN_SUBSAMPLED_LENGTH_RATIO = 1.2


class WordChange(Struct, frozen=True):
    """The fraction of the reference texts and of the current ones that contain `word`."""

    word: str
    fractions: tuple[float, float]


class VocabularyComparison(Struct, frozen=True):
    """`scores` has one entry per row of the sample pair, with NaN for a row that is not tested."""

    scores: Floats
    # The words whose frequency changed most.
    changes: tuple[WordChange, ...]
    read_count: int
    truncated_count: int


def compare_vocabulary(name: str, sample_pair: SamplePair, seed: int) -> VocabularyComparison:
    """Score the texts of the column `name`, higher for those whose words are typical of the current sample."""
    codes = sample_pair.get_codes(name)
    indices = sample_pair.draw_balanced_indices(codes >= 0, MAX_TEXTS_PER_SAMPLE, seed)
    dictionary = sample_pair.sample.get_categories(name).dictionary
    texts = sample_texts(dictionary, codes[indices], MAX_BYTES, MAX_TEXT_CHARACTERS)
    indices, tokens = indices[: len(texts.texts)], tokenize_texts(texts.texts)
    is_novel, is_current = _find_novel_texts(tokens, seed), sample_pair.design.is_current[indices]
    is_fit = sample_pair.is_classifier_fit[indices]
    matrix = tokens.count_words(_match_text_lengths(tokens, is_current) & ~tokens.is_boundary)
    weights = matrix.fit_discriminant(is_novel & is_fit & is_current, is_novel & is_fit & ~is_current)
    scores = np.full(len(codes), np.nan)
    scores[indices] = np.where(is_novel & ~is_fit, matrix.sum_by_text(weights), np.nan)
    changes = _list_word_changes(matrix, tokens, is_novel & ~is_current, is_novel & is_current)
    return VocabularyComparison(scores, changes, len(indices), texts.truncated_count)


def _match_text_lengths(tokens: TokenizedTexts, is_current: Bools) -> Bools:
    """Return a mask of evenly spaced tokens that gives both samples one length distribution, by quantile matching.

    Otherwise longer texts would appear to have other words, since they contain more of them.
    """
    lengths = np.bincount(tokens.text_indices, minlength=tokens.text_count)
    kept_counts = lengths.copy()
    for mask in (is_current, ~is_current) if 0 < is_current.sum() < len(lengths) else ():
        other_lengths, ranks = np.sort(lengths[~mask]), compute_ordinal_ranks(lengths[mask])
        matched = other_lengths[ranks * len(other_lengths) // len(ranks)]
        kept_counts[mask] = np.where(lengths[mask] > MIN_SUBSAMPLED_LENGTH_RATIO * matched, matched, lengths[mask])
    offsets = np.arange(len(tokens.text_indices)) - (np.cumsum(lengths) - lengths)[tokens.text_indices]
    steps = kept_counts[tokens.text_indices]
    is_kept: Bools = offsets * steps % lengths[tokens.text_indices] < steps
    return is_kept


def _find_novel_texts(tokens: TokenizedTexts, seed: int) -> Bools:
    """Return a mask with one text of each set of near duplicates, which the classifier would memorize."""
    # A random order favors neither sample. The key is a 40-bit hash of the shingle, then the text's rank.
    ranks = np.random.default_rng(seed).permutation(tokens.text_count)
    keys = np.sort(tokens.hash_ngrams(SHINGLE_LENGTH) << np.uint64(24) | ranks[tokens.text_indices].astype(np.uint64))
    keys = keys[find_run_starts(keys)]
    text_ranks, starts = (keys & np.uint64(2**24 - 1)).astype(np.int64), find_run_starts(keys >> np.uint64(24))
    text_counts = np.diff(starts, append=len(keys))
    is_specific = text_counts <= max(MAX_SHINGLE_FRACTION * tokens.text_count, 1)
    novel_counts = np.bincount(text_ranks[starts[is_specific]], minlength=tokens.text_count)
    totals = np.bincount(text_ranks[np.repeat(is_specific, text_counts)], minlength=tokens.text_count)
    is_novel: Bools = (novel_counts > MIN_NOVEL_FRACTION * totals)[ranks]
    return is_novel


def _list_word_changes(
    matrix: TermMatrix, tokens: TokenizedTexts, is_reference: Bools, is_current: Bools
) -> tuple[WordChange, ...]:
    all_words = tokens.count_words(~tokens.is_boundary)
    fractions = np.array([all_words.sum_by_term(mask) / max(int(mask.sum()), 1) for mask in (is_reference, is_current)])
    word_ids = argsort_descending(np.abs(matrix.fit_discriminant(is_current, is_reference)))[:MAX_LISTED_WORDS]
    return tuple(
        WordChange(tokens.vocabulary[index].as_py(), tuple(fractions[:, index].tolist())) for index in word_ids.tolist()
    )
