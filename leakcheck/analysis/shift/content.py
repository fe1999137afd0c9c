"""The marginals of what text and vector columns contain, which are scores fitted to tell two samples apart."""

from msgspec import Struct

from leakcheck.analysis.shift.marginals import Aspect, Marginal
from leakcheck.analysis.shift.sample_pairs import SamplePair
from leakcheck.analysis.shift.vectors import compare_vectors, compute_vector_norms
from leakcheck.analysis.shift.vocabulary import WordChange, compare_vocabulary
from leakcheck.stats.arrays import Floats
from leakcheck.stats.bins import bin_numbers
from leakcheck.tables.columns import Column


class ContentComparison(Struct, frozen=True):
    """The comparison of the column `name`, which read `read_count` rows of the sample pair."""

    name: str
    marginals: tuple[Marginal, ...]
    read_count: int
    # The scored rows of the reference sample and of the current one.
    tested_counts: tuple[int, int]
    truncated_count: int = 0
    word_changes: tuple[WordChange, ...] = ()


def compare_contents(sample_pair: SamplePair, seed: int) -> list[ContentComparison]:
    """Compare each text and vector feature of `sample_pair`."""
    columns = [column for column in sample_pair.features if column.kind in ("text", "vector")]
    return [_compare_column(column, sample_pair, seed) for column in columns]


def _compare_column(column: Column, sample_pair: SamplePair, seed: int) -> ContentComparison:
    name, is_current = column.name, sample_pair.design.is_current

    def bin_scores(scores: dict[Aspect, Floats]) -> tuple[tuple[Marginal, ...], tuple[int, int]]:
        marginals = [Marginal(name, aspect, bin_numbers(values, is_current)) for aspect, values in scores.items()]
        reference_count, current_count = marginals[-1].binned.counts.sum(axis=1).astype(int).tolist()
        return tuple(marginal for marginal in marginals if marginal.binned.is_comparable), (
            reference_count,
            current_count,
        )

    if column.kind == "text":
        words = compare_vocabulary(name, sample_pair, seed)
        marginals, tested_counts = bin_scores({"vocabulary": words.scores})
        return ContentComparison(name, marginals, words.read_count, tested_counts, words.truncated_count, words.changes)
    vectors, norms = (
        compare_vectors(name, sample_pair, seed),
        compute_vector_norms(name, sample_pair.sample)[sample_pair.row_indices],
    )
    marginals, tested_counts = bin_scores(
        {"norm": norms, "isolation": vectors.isolation_scores, "direction": vectors.direction_scores}
    )
    return ContentComparison(name, marginals, vectors.read_count, tested_counts)
