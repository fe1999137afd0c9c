"""The coverage reports that the shift and extrapolation checks share."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from leakcheck.analysis.shift.content import ContentComparison
from leakcheck.analysis.shift.expansions import MAX_COLUMNS
from leakcheck.analysis.shift.marginals import Marginals
from leakcheck.analysis.shift.sample_pairs import SamplePair, SplitPair
from leakcheck.analysis.shift.vocabulary import MAX_TEXT_CHARACTERS
from leakcheck.checks.data._shift_messages import format_reference_name, format_split_pair
from leakcheck.core.text import format_count, format_list, pluralize
from leakcheck.findings import Examined, Skipped
from leakcheck.stats.arrays import Ints
from leakcheck.stats.bins import MAX_LEVELS, BinnedColumn
from leakcheck.stats.dependence import SamplingDesign
from leakcheck.stats.two_sample import compute_critical_z
from leakcheck.tables.columns import Column, is_id_name
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.identifier_detection import are_identifier_strings

# A test that would miss a shift of a third of the rows has too little power to count as a pass.
MAX_DETECTABLE_DISTANCE = 1 / 3


def count_examined_rows(row_indices: Mapping[SamplePair, Ints], dataset: Dataset) -> Examined:
    """Count the distinct `row_indices`, which index the sample, out of all the rows of the compared segments."""
    segments = {
        segment
        for sample_pair in row_indices
        for segment in (*sample_pair.split_pair.reference_segments, *sample_pair.split_pair.current_segments)
    }
    row_count = int(np.count_nonzero(np.bincount(np.concatenate(list(row_indices.values()))))) if row_indices else 0
    return Examined(row_count, total=dataset.size(segments))


def report_skipped_folds(sample_pairs: Sequence[SamplePair], dataset: Dataset) -> Iterator[Skipped]:
    """Report the folds or backtests that `sample_pairs` omit."""
    for comparison in dataset.layout.comparisons:
        compared_count = sum(sample_pair.split_pair.splits == comparison.splits for sample_pair in sample_pairs)
        if 0 < compared_count < len(comparison.folds):
            yield Skipped(
                f"only {compared_count} of the {len(comparison.folds):,} folds or backtests "
                f"{pluralize(compared_count, 'was', 'were')} compared; "
                "to compare another, give its rows as `data.test`"
            )
        elif not compared_count and len(comparison.folds) > 1:
            yield Skipped(
                f"the splits were compared, but not the {len(comparison.folds):,} folds or backtests; "
                "to compare one, give its rows as `data.test`",
                cause="search-limit",
            )


def report_low_power(design: SamplingDesign, split_pair: SplitPair, alpha: float) -> Iterator[Skipped]:
    """Report samples that are too small for a test at `alpha` to detect `MAX_DETECTABLE_DISTANCE`."""
    reference_size, current_size = design.sample_sizes
    if _has_power(reference_size, current_size, alpha):
        return
    name = split_pair.current_name if current_size <= reference_size else format_reference_name(split_pair)
    row_count = format_count(min(design.sample_sizes), "row")
    subject = "the folds or backtests are" if split_pair.is_fold else f"with {row_count}, {name} is"
    yield Skipped(f"{subject} too small to detect any but a large distribution shift")


def _has_power(reference_size: int, current_size: int, alpha: float) -> bool:
    standard_error = np.sqrt(1 / max(reference_size, 1) + 1 / max(current_size, 1)) / 2
    return bool(compute_critical_z(alpha) * standard_error < MAX_DETECTABLE_DISTANCE)


def report_content_limits(
    contents: Sequence[ContentComparison], sample_pair: SamplePair, alpha: float
) -> Iterator[Skipped]:
    """Report the text and vector columns that were sampled or truncated, or have too few distinct values."""
    split_names = format_split_pair(sample_pair.split_pair)
    for content in contents:
        name = content.name
        row_count = int((~sample_pair.sample.is_missing(name)[sample_pair.row_indices]).sum())
        if content.read_count < row_count:
            reason = f"the content of {name} was compared on a sample of {content.read_count:,} rows of {split_names}"
            yield Skipped(reason, is_sampling=True, columns=(name,))
        if content.truncated_count:
            yield Skipped(
                f"only the first and last {MAX_TEXT_CHARACTERS // 2:,} characters of {name} were compared by "
                "vocabulary; to compare the rest, split long texts into shorter rows",
                columns=(name,),
            )
        if not _has_power(*content.tested_counts, alpha):
            yield Skipped(
                f"{name} has too few distinct values in {split_names} to detect any but a large shift in its content",
                columns=(name,),
            )


def report_skipped_columns(sample_pair: SamplePair) -> Iterator[Skipped]:
    """Report the features that were detected as ids or times, or are unavailable in one sample."""
    if names := [column.name for column in sample_pair.identifiers]:
        verb = pluralize(len(names), "looks", "look")
        yield Skipped(
            f"{format_list(names)} {verb} like an id or a time, which is expected to differ between splits",
            columns=tuple(names),
        )
    if names := [column.name for column in sample_pair.features if _has_uncompared_values(column, sample_pair)]:
        yield Skipped(
            f"the values of {format_list(names)} were not compared, since they are dates, binary or nearly all "
            "distinct; to include them, add a numeric or categorical summary",
            columns=tuple(names),
            cause="inapplicable",
        )
    if names := list(sample_pair.unavailable_features):
        yield Skipped(
            f"{format_list(names)} {pluralize(len(names), 'is', 'are')} absent or of another type in "
            f"{sample_pair.split_pair.splits[-1]}; export every split with the same columns and types"
        )


def _has_uncompared_values(column: Column, sample_pair: SamplePair) -> bool:
    """Return whether `column` has content, unlike an id, of which only the missingness is compared."""
    if column.kind != "id":
        return column.kind in ("date", "digest")
    if column.storage_type == "label":
        return not are_identifier_strings(column.name, sample_pair.sample.get_categories(column.name).dictionary)
    return not is_id_name(column.name)


def report_column_limit(sample_pair: SamplePair, marginals: Marginals) -> Iterator[Skipped]:
    """Report a basis expansion that omits columns, or their content."""
    if names := [column.name for column in sample_pair.features if column.kind in ("text", "vector")]:
        yield Skipped(
            f"the content of {format_list(names)} was not analyzed jointly with other columns; "
            "to include it, add a numeric or categorical summary of it",
            columns=tuple(names),
            cause="search-limit",
        )
    if len(marginals.by_sample_pair[sample_pair]) > MAX_COLUMNS:
        yield report_search_limit("combinations of columns", MAX_COLUMNS)


def report_search_limit(subject: str, max_columns: int) -> Skipped:
    """Report that the search for `subject`, a plural noun phrase, covered only `max_columns` columns."""
    return Skipped(
        f"{subject} were searched among only {max_columns:,} columns; "
        "to search the others, list these under `not_features`",
        cause="search-limit",
    )


def report_pooled_categories(name: str, binned: BinnedColumn, min_fraction: float) -> Iterator[Skipped]:
    """Report the infrequent categories that share one bin, if it holds `min_fraction` of either sample."""
    is_pooled = binned.levels is not None and binned.bin_count > MAX_LEVELS
    if is_pooled and binned.fractions[:, MAX_LEVELS].max() >= min_fraction:
        yield Skipped(
            f"only the {MAX_LEVELS} most frequent categories of {name} were compared individually; "
            "to compare the others, add a column that groups them",
            cause="search-limit",
        )
