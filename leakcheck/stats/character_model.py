"""The information of a string, from a variable-order character model with Witten-Bell smoothing, as in PPM."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from leakcheck.stats.arrays import Bools, Floats, Hashes, Ints, search_sorted
from leakcheck.stats.hashing import combine_hashes, mix_hash

# Context lengths. Each doubles the previous one, and the longest follows a template through its repeated words.
CONTEXT_LENGTHS = (1, 2, 4, 8, 16, 32)
# The model is fitted on this many leading characters of a string, so that a sample holds several long ones.
MAX_FITTED_LENGTH = 8192
# The probability of a character before any count is applied.
_BASE_PROBABILITY = 1 / 64


class _Characters(Struct, frozen=True):
    """The concatenated characters of several strings."""

    code_points: Hashes
    string_indices: Ints
    offsets: Ints

    @classmethod
    def from_strings(cls, strings: Sequence[str]) -> Self:
        lengths = np.fromiter(map(len, strings), np.int64, len(strings))
        code_points = np.frombuffer("".join(strings).encode("utf-32-le"), np.uint32).astype(np.uint64)
        offsets = np.arange(len(code_points)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        return cls(code_points, np.repeat(np.arange(len(strings)), lengths), offsets)

    def iter_contexts(self) -> Iterator[Hashes]:
        """Yield each character's context hash: the empty context, its offset, then each of `CONTEXT_LENGTHS`."""
        yield np.zeros_like(self.code_points)
        yield mix_hash(self.offsets)
        contexts = mix_hash(self._shift_values(self.code_points, 1))
        yield contexts
        for length in CONTEXT_LENGTHS[:-1]:
            contexts = combine_hashes([self._shift_values(contexts, length), contexts], len(contexts))
            yield contexts

    def _shift_values(self, values: Hashes, distance: int) -> Hashes:
        return np.where(self.offsets >= distance, np.roll(values, distance), np.uint64(0))


class _ContextCounts(Struct, frozen=True):
    """The counts for one kind of context. An event is a context plus the character that follows it."""

    contexts: Hashes
    context_counts: Ints
    # The number of distinct characters that follow each context.
    successor_counts: Ints
    events: Hashes
    event_counts: Ints

    @classmethod
    def from_characters(cls, contexts: Hashes, code_points: Hashes) -> Self:
        events, first_indices, event_counts = np.unique(contexts + code_points, return_index=True, return_counts=True)
        distinct_contexts, inverse = np.unique(contexts[first_indices], return_inverse=True)
        context_counts = np.bincount(inverse, event_counts).astype(np.int64)
        return cls(distinct_contexts, context_counts, np.bincount(inverse), events, event_counts)

    def interpolate_probabilities(
        self, contexts: Hashes, code_points: Hashes, is_fitted: Bools, fallback: Floats
    ) -> tuple[Floats, Bools]:
        """Return each character's probability, without its own count, and whether its event occurs elsewhere."""
        indices, has_context = search_sorted(contexts, self.contexts)
        event_indices, has_event = search_sorted(contexts + code_points, self.events)
        event_counts = self.event_counts[event_indices] * has_event - is_fitted
        context_counts = self.context_counts[indices] * has_context - is_fitted
        successor_counts = np.maximum(self.successor_counts[indices] - (is_fitted & (event_counts == 0)), 1)
        return (event_counts + successor_counts * fallback) / (context_counts + successor_counts), event_counts > 0


class CharacterModel(Struct, frozen=True):
    """Character counts of a sample of distinct strings."""

    # In the order of `_Characters.iter_contexts`.
    counts: tuple[_ContextCounts, ...]

    @classmethod
    def from_strings(cls, strings: Sequence[str]) -> Self:
        """Fit the model on `strings`, which must be distinct and hold at least one character."""
        characters = _Characters.from_strings([string[:MAX_FITTED_LENGTH] for string in strings])
        contexts = characters.iter_contexts()
        return cls(tuple(_ContextCounts.from_characters(hashes, characters.code_points) for hashes in contexts))

    def compute_bits(self, strings: Sequence[str], is_fitted: Bools) -> NDArray[np.float64]:
        """Return the code length of each string under each model, with shape (models, strings).

        The models use no context, the offset, and up to each of `CONTEXT_LENGTHS` preceding characters. A string
        with `is_fitted` was in the sample, and is scored without its own counts.
        """
        characters = _Characters.from_strings(strings)
        is_counted = is_fitted[characters.string_indices] & (characters.offsets < MAX_FITTED_LENGTH)
        probabilities, active = np.full(len(is_counted), _BASE_PROBABILITY), np.arange(len(is_counted))
        bits = []
        for model_index, (counts, contexts) in enumerate(zip(self.counts, characters.iter_contexts(), strict=True)):
            refined = probabilities.copy()
            refined[active], is_seen = counts.interpolate_probabilities(
                contexts[active], characters.code_points[active], is_counted[active], probabilities[active]
            )
            bits.append(np.bincount(characters.string_indices, -np.log2(refined), len(strings)))
            # The offset is no suffix of the later contexts. Among those, a new event pays for one escape only.
            if model_index != 1:
                probabilities, active = refined, active[is_seen]
        return np.array(bits)
