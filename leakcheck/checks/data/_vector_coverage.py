"""What the searches for near-duplicate vectors and for paraphrases did not examine."""

from collections.abc import Iterator, Sequence

from leakcheck.analysis.overlap.value_matches import ValueSearch
from leakcheck.analysis.overlap.vectors.inverted_file import SearchCoverage
from leakcheck.analysis.overlap.vectors.paraphrases import ParaphraseSearch
from leakcheck.analysis.overlap.vectors.passages import MIN_PASSAGE_TOKENS, MIN_PROSE_WORDS, ProseColumns
from leakcheck.analysis.overlap.vectors.vector_columns import VectorSearch
from leakcheck.core.text import format_count, format_list, format_percent, pluralize
from leakcheck.findings import Skipped
from leakcheck.spec.model import Spec
from leakcheck.tables.columns import Columns
lazy from leakcheck.analysis.overlap.vectors.entries import MIN_VECTOR_COUNT

# An approximate search with a lower estimated recall is reported.
MIN_RECALL = 0.98


def report_vector_coverage(
    searches: Sequence[ValueSearch], columns: Columns, prose_columns: ProseColumns, spec: Spec
) -> Iterator[Skipped]:
    """Yield the digests, the vectors and the prose that were not compared, or only approximately."""
    if names := tuple(column.name for column in columns.features("digest")):
        yield Skipped(
            f"the binary values or arrays of varying length in {format_list(names)} were compared only for exact "
            "copies; add a column with their embeddings to find near-duplicates",
            columns=names,
        )
    if prose_columns.names and not spec.text_model:
        yield Skipped(
            f"the meaning of {format_list(prose_columns.names)} was not compared, so paraphrases were not looked for; "
            "set `text_model`",
            columns=prose_columns.names,
            cause="undeclared",
        )
    if spec.text_model and not prose_columns.names:
        yield Skipped(f"`text_model` was not used, since no feature holds text of {MIN_PROSE_WORDS} words on average")
    for search in searches:
        if isinstance(search, VectorSearch):
            yield from _report_vector_search(search)
        elif isinstance(search, ParaphraseSearch):
            yield from _report_paraphrase_search(search)


def _report_vector_search(search: VectorSearch) -> Iterator[Skipped]:
    for name, coverage in search.coverage_by_column.items():
        yield from _report_coverage(coverage, (name,), "vector", "near-duplicates")
        if count := search.non_finite_counts[name]:
            yield Skipped(
                f"{format_count(count, 'vector')} of {name} {pluralize(count, 'has', 'have')} NaN or infinite "
                "components, which have no distance; recompute or fill them",
                columns=(name,),
            )


def _report_paraphrase_search(search: ParaphraseSearch) -> Iterator[Skipped]:
    yield from _report_coverage(search.coverage, search.columns, "passage", "paraphrases")
    if search.is_insensitive:
        yield Skipped(
            f"only very close paraphrases could be found in {format_list(search.columns)}, since many of the texts "
            "resemble another under this `text_model`; use a model that was trained on such text",
            columns=search.columns,
        )
    if names := tuple(name for name in search.columns if search.short_value_counts.get(name)):
        count = sum(search.short_value_counts.values())
        yield Skipped(
            f"the meaning of {format_count(count, 'value')} of {format_list(names)} was not compared; "
            f"that takes {MIN_PASSAGE_TOKENS} words besides the text that many rows share",
            columns=names,
        )


def _report_coverage(coverage: SearchCoverage, names: tuple[str, ...], unit: str, matches: str) -> Iterator[Skipped]:
    if not coverage.query_count:
        yield Skipped(f"no held-out row has a {unit} in {format_list(names)} to look for {matches} of", columns=names)
    if count := coverage.unsearched_count:
        yield Skipped(
            f"{format_count(count, f'held-out {unit}')} of {format_list(names)} could not be searched for {matches}; "
            f"it takes {MIN_VECTOR_COUNT} distinct {unit}s to tell them from chance",
            columns=names,
        )
    if coverage.recall < MIN_RECALL:
        yield Skipped(
            f"the search of {format_list(names)} was approximate, and misses about "
            f"{format_percent(1 - coverage.recall)} of the least similar {matches}; "
            "audit fewer rows for an exact search",
            columns=names,
        )
