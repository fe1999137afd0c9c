"""The searches for matching values that apply to a dataset."""

from msgspec import Struct

from leakcheck.analysis.overlap.text.search import TextSearch
from leakcheck.analysis.overlap.value_matches import ValueSearch
from leakcheck.analysis.overlap.vectors.paraphrases import ParaphraseSearch
from leakcheck.analysis.overlap.vectors.vector_columns import VectorSearch
from leakcheck.core.facts import Lazy, fact


class ValueSearches(Struct, frozen=True):
    """The searches in order of precedence: a row is reported by the first that matches it."""

    searches: tuple[ValueSearch, ...]


@fact
def run_value_searches(
    text_search: Lazy[TextSearch], vector_search: Lazy[VectorSearch], paraphrase_search: Lazy[ParaphraseSearch]
) -> ValueSearches:
    """Run each search. One that has no column to search raises `UnavailableError`, and is left out."""
    lazy_searches: list[Lazy[ValueSearch]] = [text_search, vector_search, paraphrase_search]
    return ValueSearches(tuple(filter(None, (search.get_optional() for search in lazy_searches))))
