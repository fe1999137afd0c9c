"""Finds a marker: a word or phrase that was written into a text because of its target.

An informative word can be as specific to a class as a marker is, as "the" is to English. But it is part of the
content, so other words carry the same information, and its position and count vary with the text. A marker either has
a fixed form, or predicts the class far better than the rest of the text does.
"""

from collections.abc import Iterator
from math import log

import numpy as np
import pyarrow.compute as pc
from msgspec import Struct

from leakcheck.analysis.target.development_sample import DevelopmentSample, TargetDiscretization
from leakcheck.analysis.target.leaks import TargetLeak, TextMarker
from leakcheck.analysis.target.proxies import MIN_ROWS
from leakcheck.stats.arrays import Bools, Floats, Ints, argsort_descending, find_run_starts
from leakcheck.stats.ordering import compute_log_hypergeometric, compute_rank_auc
from leakcheck.stats.words import TermMatrix, TokenizedTexts

# Three words make a phrase specific even if each of them is common.
MAX_NGRAM_LENGTH = 3
# A marker is in at least this fraction of its class. Single spam words reach 0.15.
MIN_COVERAGE = 0.2
# Natural sentences of one class may often start or end alike, as requests start with "add". But the word is then
# elsewhere in some of them, while a marker that was prepended or appended is always at the boundary.
MIN_ANCHORED_COVERAGE = 0.8
MIN_ANCHORED_FRACTION = 0.97
# In a text of several sentences, a frequent natural word is often repeated, and an inserted one is not.
MIN_LONG_TEXT_WORDS = 30
MAX_REPEATED_FRACTION = 0.03
MIN_INSERTED_COVERAGE = 0.5
# In a single sentence, natural wording is shared for up to three words, as in "change my PIN".
MIN_PHRASE_WORDS = 4
# One class may have a keyword that no text omits, but several classes seldom do.
MIN_TAG_COVERAGE = 0.99
# The marker's Gini coefficient, 2 AUC - 1, must be this many times that of the rest of the text.
# The keywords of intents, such as "interest rate", reach 1.35.
MIN_GINI_RATIO = 1.5
# An n-gram is part of a marker if it has this fraction of the best n-gram's correlation with the class.
MIN_CORRELATION_RATIO = 0.9
# Bounds the time for a target with many classes. Those with the most specific n-grams are tested.
MAX_TESTED_CLASSES = 30


class _Candidate(Struct, frozen=True):
    """The n-gram that best predicts a class, extended to the phrase that it is part of."""

    class_id: int
    # One entry per text, and one per token.
    is_in_text: Bools
    is_in_phrase: Bools
    # The fraction of the class that contains the n-gram, and that in which it starts or ends a text or message.
    coverage: float
    anchored_coverage: float
    # Of the texts that contain the n-gram, the fraction that contain it more than once.
    repeated_fraction: float
    # The token indices of one occurrence, without the words that vary between occurrences.
    example: Ints


class NgramIndex(Struct, frozen=True):
    """The n-grams of `tokens` that occur at least `MIN_ROWS` times, with one entry per occurrence."""

    tokens: TokenizedTexts
    term_ids: Ints
    # The token indices at which each occurrence starts and ends, inclusive.
    starts: Ints
    ends: Ints
    matrix: TermMatrix

    @staticmethod
    def from_tokens(tokens: TokenizedTexts) -> NgramIndex:
        """Extend only frequent n-grams by a word, as the Apriori algorithm does."""
        is_frequent_word = (np.bincount(tokens.word_ids) >= MIN_ROWS)[tokens.word_ids]
        can_extend = np.append(is_frequent_word[1:] & (tokens.text_indices[1:] == tokens.text_indices[:-1]), False)
        ends = np.flatnonzero(is_frequent_word)
        keys, term_count, occurrences = tokens.word_ids[ends], 0, []
        for length in range(1, MAX_NGRAM_LENGTH + 1):
            ids = pc.dictionary_encode(keys).indices.to_numpy()
            is_frequent = np.bincount(ids) >= MIN_ROWS
            ends, ids = ends[is_frequent[ids]], (np.cumsum(is_frequent) - 1)[ids[is_frequent[ids]]]
            occurrences.append((ids + term_count, ends - length + 1, ends))
            term_count += int(is_frequent.sum())
            ids, ends = ids[can_extend[ends]], ends[can_extend[ends]] + 1
            keys = ids << 32 | tokens.word_ids[ends]
        term_ids, starts, ends = map(np.concatenate, zip(*occurrences, strict=True))
        matrix = TermMatrix.from_tokens(term_ids, tokens.text_indices[ends], tokens.text_count)
        return NgramIndex(tokens, term_ids, starts, ends, matrix)


def find_marker_leak(
    sample: DevelopmentSample, name: str, index: NgramIndex, classes: TargetDiscretization, max_exception_ratio: float
) -> tuple[TargetLeak, Bools, Floats] | None:
    """Return the most significant marker, the mask of the tokens of all markers, and each text's marker or -1.

    `sample` has one row per text of `index`, and `classes` discretizes its target.
    """
    tokens, class_ids = index.tokens, classes.class_ids
    candidates = list(_iter_candidates(index, class_ids, sample.weights, max_exception_ratio))
    if not candidates:
        return None
    # The markers of all classes are removed together, since each would identify the others' class by its absence.
    remainder = tokens.count_words(~np.any([candidate.is_in_phrase for candidate in candidates], axis=0))
    is_tagged = len(candidates) > 1 and all(
        candidate.coverage >= MIN_TAG_COVERAGE and candidate.repeated_fraction <= MAX_REPEATED_FRACTION
        for candidate in candidates
    )
    markers = [
        candidate
        for candidate in candidates
        if classes.class_conditions[candidate.class_id]
        and (
            is_tagged
            or _has_fixed_form(candidate, tokens)
            or _is_dominant(candidate, class_ids == candidate.class_id, remainder)
        )
    ]
    if not markers:
        return None
    log_search_size = log(MAX_NGRAM_LENGTH * len(tokens.word_ids) * len(classes.class_conditions) * len(sample.values))
    leaks = [_build_leak(sample, name, marker, tokens, classes, len(markers), log_search_size) for marker in markers]
    marker_ids = np.select([marker.is_in_text for marker in markers], np.arange(len(markers), dtype=float), -1)
    is_in_marker = np.any([marker.is_in_phrase for marker in markers], axis=0)
    return min(leaks, key=lambda leak: leak.log_p_value), is_in_marker, marker_ids


def _iter_candidates(
    index: NgramIndex, class_ids: Ints, weights: Floats, max_exception_ratio: float
) -> Iterator[_Candidate]:
    """Yield for each class the best n-gram that covers `MIN_COVERAGE` of it, and is rare in all other classes."""
    matrix, class_sizes = index.matrix, np.bincount(class_ids)
    keys, counts = np.unique(matrix.term_ids << 32 | class_ids[matrix.text_indices], return_counts=True)
    term_ids, term_classes = keys >> 32, keys & 0xFFFFFFFF
    class_weights, total = np.bincount(class_ids, weights)[term_classes], weights.sum()
    coverages, inside = counts / class_sizes[term_classes], matrix.sum_by_term(weights)[term_ids]
    exceptions = inside - coverages * class_weights
    # The rate of the other classes where the n-gram is present, against their rate where it is absent.
    is_pure = exceptions * (total - inside) < max_exception_ratio * inside * (total - class_weights - exceptions)
    eligible = np.flatnonzero(is_pure & (coverages >= MIN_COVERAGE) & (counts >= MIN_ROWS) & (class_weights < total))
    eligible = eligible[inside[eligible] < total * (1 - 1e-9)]
    correlations = np.sqrt(coverages[eligible] * (1 - exceptions[eligible] / inside[eligible]))
    order = argsort_descending(correlations)
    eligible, correlations = eligible[order], correlations[order]
    for class_id in list(dict.fromkeys(term_classes[eligible].tolist()))[:MAX_TESTED_CLASSES]:
        is_class_term = term_classes[eligible] == class_id
        is_equivalent = is_class_term & (correlations >= MIN_CORRELATION_RATIO * correlations[is_class_term][0])
        yield _build_candidate(index, class_id, class_ids == class_id, term_ids[eligible[is_equivalent]])


def _build_candidate(index: NgramIndex, class_id: int, is_in_class: Bools, term_ids: Ints) -> _Candidate:
    """Extend the first of `term_ids` over the occurrences of the others that adjoin it."""
    tokens = index.tokens
    is_selected, is_best = np.isin(index.term_ids, term_ids, kind="table"), index.term_ids == term_ids[0]
    is_covered = np.zeros(len(tokens.word_ids), bool)
    for offset in range(MAX_NGRAM_LENGTH):
        is_covered[np.minimum(index.starts[is_selected] + offset, index.ends[is_selected])] = True
    is_word = is_covered & ~tokens.is_boundary
    run_ids = np.cumsum(np.diff(is_word, prepend=False))
    best_runs = run_ids[np.append(index.starts[is_best], index.ends[is_best])]
    is_in_phrase = is_word & np.isin(run_ids, best_runs, kind="table")
    counts = np.bincount(tokens.text_indices[index.ends[is_best]], minlength=tokens.text_count)
    # The phrase is anchored if an n-gram that includes a boundary predicts the class about as well.
    is_anchored = is_in_phrase & (np.roll(is_covered & ~is_word, 1) | np.roll(is_covered & ~is_word, -1))
    anchored_coverage = np.bincount(tokens.text_indices[is_anchored], minlength=tokens.text_count)[is_in_class] > 0
    phrase_tokens = np.flatnonzero(is_in_phrase)
    phrases = np.split(phrase_tokens, find_run_starts(run_ids[phrase_tokens])[1:])
    example = sorted(phrases, key=len)[len(phrases) // 2]
    repeated_fraction = float((counts[counts > 0] > 1).mean())
    coverage = float((counts[is_in_class] > 0).mean())
    return _Candidate(
        class_id, counts > 0, is_in_phrase, coverage, float(anchored_coverage.mean()), repeated_fraction, example
    )


def _has_fixed_form(candidate: _Candidate, tokens: TokenizedTexts) -> bool:
    """Return whether the position, count or wording of `candidate` varies less than that of natural words."""
    if candidate.anchored_coverage >= max(MIN_ANCHORED_COVERAGE, MIN_ANCHORED_FRACTION * candidate.coverage):
        return True
    if candidate.repeated_fraction > MAX_REPEATED_FRACTION:
        return False
    is_frequent = candidate.coverage >= MIN_INSERTED_COVERAGE
    if np.median(np.bincount(tokens.text_indices)[candidate.is_in_text]) >= MIN_LONG_TEXT_WORDS:
        return is_frequent or candidate.anchored_coverage >= MIN_COVERAGE
    # Where each character is a word, a natural word is a long phrase.
    characters = "".join(tokens.vocabulary.take(tokens.word_ids[candidate.example]).to_pylist())
    return is_frequent and len(candidate.example) >= MIN_PHRASE_WORDS and len(characters) >= 2 * MIN_PHRASE_WORDS


def _is_dominant(candidate: _Candidate, is_in_class: Bools, remainder: TermMatrix) -> bool:
    """Return whether `candidate` predicts its class far better than all the other words do."""
    gini = candidate.coverage - candidate.is_in_text[~is_in_class].mean()
    return bool(gini >= MIN_GINI_RATIO * (2 * _compute_held_out_auc(remainder, is_in_class) - 1))


def _compute_held_out_auc(matrix: TermMatrix, is_in_class: Bools) -> float:
    """Return the AUC of a word-frequency classifier that is fitted on every second text of each class."""
    is_fit = np.where(is_in_class, np.cumsum(is_in_class), np.cumsum(~is_in_class)) % 2 == 0
    scores = matrix.sum_by_text(matrix.fit_discriminant(is_fit & is_in_class, is_fit & ~is_in_class))
    return compute_rank_auc(scores[~is_fit], is_in_class[~is_fit])


def _build_leak(
    sample: DevelopmentSample,
    name: str,
    marker: _Candidate,
    tokens: TokenizedTexts,
    classes: TargetDiscretization,
    marker_count: int,
    log_search_size: float,
) -> TargetLeak:
    is_in_class, is_in_text = classes.class_ids == marker.class_id, marker.is_in_text
    condition = classes.class_conditions[marker.class_id]
    assert condition is not None
    inside, outside = (
        float(np.average(is_in_class, weights=sample.weights * mask)) for mask in (is_in_text, ~is_in_text)
    )
    words = tuple(tokens.vocabulary.take(tokens.word_ids[marker.example]).to_pylist())
    relation = TextMarker(words, condition, inside, outside, marker_count)
    row_count, match_count = int(is_in_text.sum()), int((is_in_text & is_in_class).sum())
    log_p_value = compute_log_hypergeometric(match_count, row_count, int(is_in_class.sum()), len(sample))
    return TargetLeak((name,), "phrase", relation, row_count, match_count, log_p_value + log_search_size)
