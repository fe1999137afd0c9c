"""The coverage and score inflation of the search for target leaks in text."""

from collections.abc import Iterable, Iterator

from leakcheck.analysis.target.text_leaks import MAX_TEXT_CHARACTERS, TextLeak, TextLeakSearch
from leakcheck.core.facts import Lazy
from leakcheck.core.text import format_count
from leakcheck.findings import LeakImpact, Skipped
from leakcheck.models.leak_impact import ImpactContext
lazy from leakcheck.models.feature_impact import estimate_substring_impact


def report_text_coverage(searches: Iterable[TextLeakSearch]) -> Iterator[Skipped]:
    """Report the searches that sampled or truncated their texts."""
    for search in searches:
        if len(search.sample) < search.distinct_count:
            yield Skipped(
                f"the search for phrases in {search.name} read {len(search.sample):,} of "
                f"{search.distinct_count:,} distinct values",
                is_sampling=True,
                columns=(search.name,),
            )
        if search.truncated_count:
            yield Skipped(
                f"the search for phrases omitted the middle of {format_count(search.truncated_count, 'value')} of "
                f"{search.name} with over {MAX_TEXT_CHARACTERS:,} characters; split them into shorter rows",
                columns=(search.name,),
            )


def estimate_text_impact(search: TextLeakSearch, leak: TextLeak, context: Lazy[ImpactContext]) -> LeakImpact | None:
    """Return the score inflation of `leak`, on the rows that `search` read."""
    development = search.sample.development.take(search.sample.row_indices, search.sample.weights)
    return estimate_substring_impact(context.get(), development, search.name, leak.leaked_values, leak.remainder)
