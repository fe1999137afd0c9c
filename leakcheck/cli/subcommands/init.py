"""Write a commented spec, with roles inferred from the files."""

import shlex
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from leakcheck.core.atomic_write import save_text
from leakcheck.core.errors import InputError
from leakcheck.core.inputs import format_path
from leakcheck.core.options import RunOptions
from leakcheck.core.uris import is_uri
from leakcheck.output.formatting import escape_unprintable, format_prose
from leakcheck.spec.load import DEFAULT_SPEC_NAME, load_spec, resolve_spec_path
from leakcheck.spec.sources import JoinKey
lazy from leakcheck.commands.init.column_roles import infer_column_roles
lazy from leakcheck.commands.init.file_roles import infer_file_roles, validate_matching_columns
lazy from leakcheck.commands.init.spec_template import InferredSetting, InferredSource, render_spec
lazy from leakcheck.engine.providers import create_facts
lazy from leakcheck.tables.table import Table

EXAMPLES = """\
  leakcheck init --target readmitted
  leakcheck init data/train.csv data/test.csv train.py
  leakcheck init visits.xlsx --target readmitted --read date_format=%d/%m/%Y"""


def add_arguments(parser: ArgumentParser) -> None:
    """Add the options of `init`."""
    add_argument = parser.add_argument
    help_text = "tables, scripts, notebooks, SQL, or their directories (default: .)"
    add_argument("files", nargs="*", type=Path, default=[Path()], metavar="FILE", help=help_text)
    add_argument("--target", metavar="COLUMN", help="the column to predict (default: inferred)")
    add_argument(
        "--read",
        type=_parse_read_option,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a key of the spec's `read`, for files that cannot be read without it",
    )
    add_argument(
        "--output", type=Path, default=Path(), metavar="SPEC", help=f"a new file (default: {DEFAULT_SPEC_NAME})"
    )


def run_command(arguments: Namespace) -> int:
    """Infer a spec, write it and print its settings."""
    path = resolve_spec_path(arguments.output)
    if path.exists() or path.is_symlink():
        raise InputError(f"{format_path(path)}: this file exists. Edit it, or name a new one with --output.")
    if uri := next(filter(is_uri, map(format_path, arguments.files)), None):
        raise InputError(f"{uri}: `init` reads local files only. Name this location under `data` in a spec.")
    read_options = dict(arguments.read)
    file_roles = infer_file_roles(arguments.files, arguments.target, read_options)
    settings = file_roles.to_settings(path.parent)
    if table_paths := {key: paths for key, (paths, _) in file_roles.paths_by_key.items() if key != "code"}:
        source_keys = [source.key for source in file_roles.sources.values()]
        settings += _infer_from_data({**table_paths, "target": arguments.target, "read": read_options}, source_keys)
    elif arguments.target:
        settings.append(InferredSetting("target", [arguments.target]))
    if read_options:
        settings.append(InferredSetting("read", read_options))
    sources = file_roles.to_sources(path.parent)
    save_text(path, render_spec(settings, sources, list(map(format_path, file_roles.omission_reasons))))

    print(format_prose(f"Wrote {format_path(path)}:"))
    for line in _iter_summary_lines(settings, sources, file_roles.omission_reasons):
        print(format_prose(f"  {line}"))
    if not table_paths:
        print("No tables were found. To check your data too, name the files under `data`.")
    if sources and not any(setting.key == "time" and setting.is_likely for setting in settings):
        print("To check the features against the sources, set `time` to the column of each row's prediction time.")
    if "code" not in file_roles.paths_by_key:
        print("To check your scripts and notebooks too, name them under `code`.")
    spec_argument = "" if format_path(path) == DEFAULT_SPEC_NAME else f" {shlex.quote(format_path(path))}"
    print(escape_unprintable(f"Check the lines marked GUESS, then run: leakcheck audit{spec_argument}"))
    return 0


def _iter_summary_lines(
    settings: Sequence[InferredSetting], sources: Sequence[InferredSource], omission_reasons: Mapping[Path, str]
) -> Iterator[str]:
    for setting in settings:
        if setting.is_likely:
            yield setting.yaml_line + (f"  (a guess: {setting.reason})" if setting.reason else "")
    if sources:
        yield "sources:  (a guess: each has several dated rows for a key of the labelled table)"
        yield from (f"  {source.yaml_line}" for source in sources)
    for path, reason in omission_reasons.items():
        yield f"left out {format_path(path)}: {reason}"


def _infer_from_data(keys: Mapping[str, Any], source_keys: Sequence[JoinKey]) -> list[InferredSetting]:
    facts = create_facts(load_spec(None, keys), RunOptions())
    try:
        validate_matching_columns(facts.get(Table).files)
    except InputError as error:
        # The fix may name a key of the spec, which does not exist yet.
        hint = " Give such a key to `init` as --read KEY=VALUE." if "`read" in str(error) else ""
        raise InputError(f"{error}{hint}") from None
    return infer_column_roles(facts, source_keys)


def _parse_read_option(text: str) -> tuple[str, str]:
    key, separator, value = text.partition("=")
    if not separator:
        raise ArgumentTypeError("write it as KEY=VALUE, as in decimal=,")
    return key.removeprefix("read."), value
