"""What the rules could not examine because of how the input was given: sketched columns, and omitted folds."""

from collections.abc import Collection, Iterator

from leakcheck.core.facts import Lazy
from leakcheck.findings import Skipped
from leakcheck.readers.sparse import MIN_COMPARABLE_COMPONENTS, SKETCH_COLUMN, SKETCH_DIMENSION
from leakcheck.splits.splitter_layout import MAX_SEGMENTS, SplitterLayout
from leakcheck.tables.table import InputFrames

# The rules that read no feature, or for which a sketch is as good as the row.
_SKETCH_INDEPENDENT_RULES = frozenset(
    {
        *("duplicate-rows", "small-split", "target-shift", "train-after-test", "missing-gap", "time-hole"),
        *("overfit", "no-better-than-baseline", "unequal-comparison", "holdout-reused"),
    }
)
# The rules that do not compare a fold's training and test rows.
_FOLD_INDEPENDENT_RULES = frozenset(
    {
        *("target-proxy", "target-derived", "target-in-features", "look-ahead", "order-leak", "raw-date-feature"),
        *("feature-after-outcome", "feature-after-prediction", "schema-mismatch", "holdout-reused"),
    }
)


def report_input_coverage(
    rules: Collection[str], frames: InputFrames, splitter_layout: Lazy[SplitterLayout]
) -> Iterator[Skipped]:
    """Yield what each of the data `rules` did not examine."""
    if projection := frames.projection:
        reason = (
            f"only {len(projection.dense_indices):,} of the {projection.width:,} sparse columns were examined one by "
            f"one, and the rest through the {SKETCH_DIMENSION}-dimensional sketch {SKETCH_COLUMN}; "
            "audit the table or the text that they were encoded from"
        )
        yield from (Skipped(reason, rule) for rule in rules if rule not in _SKETCH_INDEPENDENT_RULES)
        if "linked-records" in rules:
            yield Skipped(
                f"rows with fewer than {MIN_COMPARABLE_COMPONENTS} nonzero values in the sketch {SKETCH_COLUMN} were "
                "compared there only for exact copies",
                "linked-records",
            )
    if (folds := splitter_layout.get_optional()) and folds.is_truncated:
        reason = (
            f"only the first {folds.fold_count:,} folds of `cv` were used, since the limit is {MAX_SEGMENTS:,} folds "
            "or distinct patterns of fold membership; pass the others as a list in another call"
        )
        yield from (Skipped(reason, rule) for rule in rules if rule not in _FOLD_INDEPENDENT_RULES)
