"""Writes the split's data files with their values unchanged, and a spec for each directory."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pyarrow as pa
import yaml
from msgspec import Struct

from leakcheck.commands.split.assignment import StringArray
from leakcheck.commands.split.output_spec import build_output_spec
from leakcheck.commands.split.pandas_metadata import append_string_fields
from leakcheck.commands.split.permissions import compute_directory_mode
from leakcheck.commands.split.planning import SplitResult
from leakcheck.commands.split.source_data import SourceData
from leakcheck.commands.split.writers import open_csv_writer, open_parquet_writer
from leakcheck.core.atomic_write import save_text
from leakcheck.core.options import RunOptions
from leakcheck.spec.load import DEFAULT_SPEC_NAME
from leakcheck.spec.model import SPLIT_NAMES, Spec
from leakcheck.stats.arrays import Bools, Floats
from leakcheck.tables.table import Table


class _OutputFile(Struct, frozen=True):
    path: Path
    # Both are indexed by row class.
    is_included: Bools
    extra_columns: Mapping[str, StringArray]


def write_split_files(
    split: SplitResult,
    output_directory: Path,
    final_directory: Path,
    replacement_columns: Mapping[str, Floats],
    file_mode: int,
) -> None:
    """Fill the empty `output_directory`, which will be renamed to `final_directory`.

    `replacement_columns` replace the input columns of the same name.
    """
    # Backtests without training rows can be printed, but their files could not be audited.
    split.assignment.require_rows("train")
    spec, assignment = split.facts.get(Spec), split.assignment
    source_data = SourceData.from_spec(
        spec, split.facts.get(Table), replacement_columns, split.facts.get(RunOptions).limits
    )
    schema, separator = source_data.schema, source_data.separator
    suffix = {None: "parquet", "\t": "tsv"}.get(separator, "csv")
    outputs, fold_column = [], _make_unique_name("fold", schema)
    for name, scheme in {"": assignment.main_scheme, **assignment.backtest_schemes}.items():
        directory, sizes = output_directory / name.replace(" ", "-"), assignment.count_rows(scheme.split_names)
        directory.mkdir(compute_directory_mode(file_mode), exist_ok=True)
        paths = {split_name: f"{split_name}.{suffix}" for split_name in SPLIT_NAMES if split_name in sizes}
        folds = {fold_column: scheme.fold_names} if split.plan.fold_sizes else {}
        for split_name, path in paths.items():
            outputs.append(
                _OutputFile(directory / path, scheme.split_names == split_name, folds if split_name == "train" else {})
            )
        if "unused" in sizes and scheme is assignment.main_scheme:
            reasons = {_make_unique_name("reason", schema): scheme.unused_reasons}
            outputs.append(_OutputFile(directory / f"unused.{suffix}", scheme.split_names == "unused", reasons))
        document = build_output_spec(
            spec,
            scheme,
            {**paths, "fold_column": fold_column} if folds else paths,
            bool(separator),
            final_directory / directory.relative_to(output_directory),
        )
        save_text(directory / DEFAULT_SPEC_NAME, yaml.safe_dump(document, sort_keys=False), file_mode)
    for output in outputs:
        output.path.touch(file_mode)

    open_writer = partial(open_csv_writer, separator=separator) if separator else open_parquet_writer
    with ExitStack() as stack:
        writers = [
            stack.enter_context(open_writer(output.path, append_string_fields(schema, list(output.extra_columns))))
            for output in outputs
        ]
        for start, table in source_data.iter_tables():
            row_class_ids = assignment.row_class_ids[start : start + len(table)]
            for output, write_table in zip(outputs, writers, strict=True):
                is_selected = output.is_included[row_class_ids]
                if not is_selected.any():
                    continue
                selected = table.filter(is_selected)
                for name, labels in output.extra_columns.items():
                    selected = selected.append_column(
                        name, pa.array(labels).take(row_class_ids[is_selected] % len(labels))
                    )
                write_table(selected)


def _make_unique_name(name: str, schema: pa.Schema) -> str:
    existing_names = {column.strip().lower() for column in schema.names}
    return _make_unique_name(f"leakcheck_{name}", schema) if name in existing_names else name
