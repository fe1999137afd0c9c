"""The `schema-mismatch` rule: columns that are absent, empty, of another type or inconsistently spelled."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
lazy from scipy.special import betaln

from leakcheck.checks import check
from leakcheck.core.errors import find_closest_match
from leakcheck.core.text import format_count, format_list, format_percent, pluralize
from leakcheck.findings import Examined, Finding, Location, Skipped
from leakcheck.readers.headers import UNNAMED_PREFIX
from leakcheck.readers.numbers import match_regex
from leakcheck.readers.source_file import SourceFile
from leakcheck.tables.columns import Column, Columns
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.grouping import Grouping
from leakcheck.tables.profile import Profile
from leakcheck.tables.sample import Sample
from leakcheck.tables.schema import StorageType
from leakcheck.tables.table import Table

_TYPE_NAMES: dict[StorageType, str] = {"number": "numbers", "date": "dates", "label": "strings", "vector": "vectors"}
_BENCHMARK_DETAIL = "it has other text columns, as a benchmark beside a training corpus does, and those are compared"
_NUMBER_WITH_UNIT = r"^-?\d+[.,]?\d* [\pL°/²³]{1,12}$"
# A few such strings, like "36 months" and "60 months", work well as categories.
MAX_CATEGORIES_WITH_UNIT = 10
# A spelling is a typo if it is less frequent than this, relative to the most frequent spelling.
MAX_TYPO_FREQUENCY_RATIO = 0.1


@check("schema-mismatch")
def check_schema_mismatch(table: Table, columns: Columns) -> Iterator[Finding | Examined]:
    """Report absent features, columns whose type differs between sources, and values that failed to parse."""
    yield Examined(len(table.fields), "column")
    used_columns = [column for column in columns if column.role != "unused"]
    # Only features are required: a competition's test file has no target, and the rules that need one report that.
    features = [column for column in columns.features() if not column.name.startswith(UNNAMED_PREFIX)]
    for source in table.sources:
        files = [file for file in table.files if file.source == source and file.row_count]
        is_benchmark = source in ("validation", "test") and columns.has_other_text(files[0].columns)
        for finding in _report_absent_features(table, files, features):
            yield replace(finding, severity="note", details=(_BENCHMARK_DETAIL,)) if is_benchmark else finding
        for column in used_columns:
            if truncated_count := column.field.truncated_counts.get(source):
                yield Finding(
                    f"in {format_count(truncated_count, 'row')} of {source}, {column.name} is an array that was "
                    'printed with "..." in place of most of its values',
                    severity="error" if column.role == "feature" else "warning",
                    location=Location(files[0].path),
                    splits=(source,),
                    columns=(column.name,),
                    count=truncated_count,
                    details=("NumPy abbreviates an array of over 1,000 values when it is written to CSV",),
                    fix="save the table as Parquet, or convert each array with `tolist()` first",
                )
            elif conflicting_type := column.field.type_conflicts.get(source):
                dimension = column.field.conflicting_dimensions.get(source)
                yield Finding(
                    f"{column.name} contains {_format_type(column.storage_type, column.field.dimension)} "
                    f"in {table.sources[0]}, "
                    f"but {_format_type(conflicting_type, dimension)} in {source}",
                    severity="error" if _is_model_input(column) else "warning",
                    location=Location(files[0].path),
                    splits=(table.sources[0], source),
                    columns=(column.name,),
                    count=sum(file.row_count for file in files),
                    details=(f"the other rules ignore its values in {source}",),
                )
    for column in used_columns:
        yield from _report_parse_failures(table, column)


def _format_type(storage_type: StorageType, dimension: int | None) -> str:
    return _TYPE_NAMES[storage_type] + _format_dimension(dimension)


def _format_dimension(dimension: int | None) -> str:
    return f" of dimension {dimension:,}" if dimension else ""


def _is_model_input(column: Column) -> bool:
    """Return whether `column` is a feature that has values in train and is not an undeclared id."""
    return column.role == "feature" and column.kind != "id" and column.distinct_count > 0


def _report_absent_features(table: Table, files: list[SourceFile], features: list[Column]) -> Iterator[Finding]:
    """Report the `features` that any of `files`, which all belong to one source, lacks."""
    common_names = set.intersection(*(set(file.columns) for file in files))
    if not (names := [column.name for column in features if column.name not in common_names]):
        return
    incomplete_files = [file for file in files if not set(names) <= set(file.columns)]
    source, present_names = files[0].source, {name for file in files for name in file.columns}
    extra_names = sorted(set(incomplete_files[0].columns) - set(table.files[0].columns))
    renames = {name: new_name for name in names[:5] if (new_name := find_closest_match(name, extra_names))}
    scope = (
        source if len(incomplete_files) == len(files) else f"{format_count(len(incomplete_files), 'file')} of {source}"
    )
    lacks_model_input = any(_is_model_input(column) for column in features if column.name not in present_names)
    yield Finding(
        f"{format_list(names)} {pluralize(len(names), 'is', 'are')} missing from {scope}",
        severity="error" if lacks_model_input else "warning",
        location=Location(incomplete_files[0].path),
        splits=tuple(dict.fromkeys((table.sources[0], source))),
        columns=tuple(names),
        count=sum(file.row_count for file in incomplete_files),
        details=tuple(f"{new_name} may be {name} under another name" for name, new_name in renames.items()),
    )


def _report_parse_failures(table: Table, column: Column) -> Iterator[Finding]:
    if not (failures := column.field.parse_failures):
        return
    count, position = failures.count, failures.first_position
    file = next(file for file in table.files if 0 <= position - file.start_position < file.row_count)
    storage_type, dimension = column.storage_type, column.field.dimension
    predicate = pluralize(
        count,
        f"is not a {storage_type}{_format_dimension(dimension)}, and is",
        f"are not {_format_type(storage_type, dimension)}, and are",
    )
    yield Finding(
        f"{format_count(count, 'value')} of {column.name} {predicate} read as missing",
        # A vector of another dimension comes from another model, whereas a stray word among numbers is common.
        severity="warning" if dimension else "note",
        location=Location(file.path),
        columns=(column.name,),
        count=count,
        details=(f"the first is in data row {position - file.start_position + 1:,} of {file.name}",),
        fix="correct those values, or list them under `read.missing`",
    )


@check("schema-mismatch")
def check_empty_features(
    dataset: Dataset, columns: Columns, profile: Profile, sample: Sample, grouping: Grouping, max_empty_p_value: float
) -> Iterator[Finding | Examined | Skipped]:
    """Report features that have values in train and none in another split."""
    train_segments = dataset.layout.parts_of("train")
    train_count = dataset.size(train_segments)
    missing_counts = {
        column.name: profile.blank(column.name, train_segments)
        for column in columns.features()
        if not column.name.startswith(UNNAMED_PREFIX)
    }
    yield Examined(sum(dataset.segment_sizes))
    for split in dataset.layout.splits[1:]:
        row_count = dataset.size(segments := dataset.layout.parts_of(split))
        empty_names = [
            name
            for name, missing_count in missing_counts.items()
            if missing_count < train_count
            and dataset.has_column(split, name)
            and profile.blank(name, segments) == row_count
        ]
        if not (row_count and empty_names):
            continue
        group_count = min(
            (len(np.unique(keys)) for keys in grouping.compute_keys(sample.select_splits(split))), default=row_count
        )
        significant_names = [
            name
            for name in empty_names
            if _compute_empty_p_value(missing_counts[name], train_count, row_count, group_count)
            <= max_empty_p_value / len(missing_counts)
        ]
        if significant_names:
            yield Finding(
                f"{format_list(significant_names)} {pluralize(len(significant_names), 'has', 'have')} values in train, "
                f"but none in the {format_count(row_count, 'row')} of {split}",
                severity="error" if any(columns[name].kind != "id" for name in significant_names) else "warning",
                location=dataset.get_split_location(split),
                splits=("train", split),
                columns=tuple(significant_names),
                count=row_count,
                fix="restore the values in the export, or train without the column and list it under `not_features`",
            )
        if names := [name for name in empty_names if name not in significant_names]:
            yield Skipped(
                f"{format_list(names)} {pluralize(len(names), 'has', 'have')} no value in {split}, which is too "
                "small for that to be significant; add rows to it"
            )


def _compute_empty_p_value(missing_count: int, train_count: int, row_count: int, group_count: int) -> float:
    """Return the beta-binomial probability that `row_count` new rows are all missing (uniform prior)."""
    # A value that train sometimes lacks may be missing for whole groups, so each group is then one trial.
    trial_count = group_count if missing_count else row_count
    missing, present = missing_count + 1, train_count - missing_count + 1
    return float(np.exp(betaln(missing + trial_count, present) - betaln(missing, present)))


@check("schema-mismatch")
def check_spelling_variants(
    sample: Sample, columns: Columns, dataset: Dataset, min_respelt_share: float
) -> Iterator[Finding | Examined]:
    """Report numbers that are stored with their unit, and categories that have several spellings."""
    string_columns = [
        column for column in columns if column.storage_type == "label" and column.role in ("feature", "target")
    ]
    if string_columns:
        yield Examined(len(sample.rows), total=sum(dataset.segment_sizes))
    for column in string_columns:
        dictionary = sample.rows.get_categories(column.name).dictionary
        if len(dictionary) > MAX_CATEGORIES_WITH_UNIT and _are_numbers_with_units(dictionary):
            yield Finding(
                f"{column.name} contains numbers with a unit suffix, and is read as strings",
                severity="note",
                location=dataset.get_split_location("train"),
                columns=(column.name,),
                fix="move the unit into the column's name",
            )
        elif column.kind == "category":
            yield from _report_spelling_variants(column, sample, dataset, min_respelt_share)


def _are_numbers_with_units(strings: pa.Array) -> bool:
    # A pattern with Unicode classes takes milliseconds to compile.
    return strings[0].as_py().lstrip("-")[:1].isdigit() and bool(match_regex(strings, _NUMBER_WITH_UNIT).all())


def _report_spelling_variants(
    column: Column, sample: Sample, dataset: Dataset, min_increase: float
) -> Iterator[Finding]:
    """Report categories that differ from train's most frequent spelling only in case or a trailing period."""
    categories, layout = sample.rows.get_categories(column.name), sample.layout
    normalized = pc.utf8_rtrim(pc.utf8_lower(pc.utf8_normalize(categories.dictionary, "NFKC")), ".").dictionary_encode()
    if len(normalized.dictionary) == len(categories.dictionary):
        return
    split_counts = {
        split: np.bincount(
            categories.codes[sample.rows.is_in_segments(layout.parts_of(split))] + 1, minlength=len(normalized) + 1
        )[1:]
        for split in layout.splits
    }
    normalized_codes = np.asarray(normalized.indices)
    max_counts = np.zeros(len(normalized.dictionary), np.int64)
    np.maximum.at(max_counts, normalized_codes, split_counts["train"])
    # Two spellings that are both frequent in train, such as M and m, may be distinct categories.
    is_typo = split_counts["train"] < MAX_TYPO_FREQUENCY_RATIO * max_counts[normalized_codes]
    typo_rates = {split: counts[is_typo].sum() / max(int(counts.sum()), 1) for split, counts in split_counts.items()}
    worst_split = max(typo_rates, key=typo_rates.__getitem__)
    if typo_rate := typo_rates[worst_split]:
        yield Finding(
            f"in {format_percent(typo_rate)} of {worst_split}, {column.name} differs from train's usual spelling "
            "only in letter case or a trailing period, which makes it another category",
            severity="warning" if typo_rate - typo_rates["train"] >= min_increase else "note",
            location=dataset.get_split_location(worst_split),
            splits=tuple(dict.fromkeys(("train", worst_split))),
            columns=(column.name,),
            fix="normalize the spelling of each category before encoding it",
        )
