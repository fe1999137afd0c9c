"""Splits with too few rows to train or to evaluate on."""

from collections.abc import Iterator

from leakcheck.checks import check
from leakcheck.core.text import format_count
from leakcheck.findings import Examined, Finding
from leakcheck.tables.dataset import Dataset


@check("small-split")
def check_small_split(
    dataset: Dataset, min_train_rows: float, min_held_out_rows: float
) -> Iterator[Finding | Examined]:
    """Report a train split below `min_train_rows`, and each held-out split below `min_held_out_rows`."""
    yield Examined(sum(split != "deploy" for split in dataset.layout.splits), "split")
    train_count = dataset.size(dataset.layout.parts_of("train"))
    if train_count < min_train_rows:
        yield Finding(
            f"train has {format_count(train_count, 'row')}; a model needs about {min_train_rows:,.0f} to train on",
            location=dataset.get_split_location("train"),
            splits=("train",),
            count=train_count,
        )
    # Folds are evaluated together, so their row counts are summed.
    comparisons = {comparison.held_out_name: comparison for comparison in dataset.layout.comparisons}
    for name, comparison in comparisons.items():
        if (held_out_count := dataset.size(comparison.held_out_segments)) < min_held_out_rows:
            yield Finding(
                f"a score on the {format_count(held_out_count, 'row')} of {name} is mostly noise; "
                f"hold out at least {min_held_out_rows:,.0f}",
                location=dataset.get_split_location(comparison.splits[-1]),
                splits=comparison.splits[-1:],
                count=held_out_count,
            )
