"""Plan a split, folds or backtests that pass the audit, and write them if asked."""

import shlex
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from leakcheck.cli.spec_options import add_spec_options, load_spec_from_arguments
from leakcheck.core.errors import InputError
from leakcheck.core.inputs import format_path
from leakcheck.core.options import RunOptions
from leakcheck.core.serialization import format_json
from leakcheck.core.text import format_list
from leakcheck.output.formatting import format_prose
from leakcheck.output.split_plan import render_plan, serialize_plan
from leakcheck.spec.backtests import WindowExtent
lazy from leakcheck.commands.split.durations import compute_day_offsets
lazy from leakcheck.commands.split.output_spec import list_omitted_keys
lazy from leakcheck.commands.split.planning import SplitRequest, plan_split
lazy from leakcheck.commands.split.write import validate_output_paths, write_outputs

EXAMPLES = """\
  leakcheck split
  leakcheck split --table stays.csv --target readmitted --group patient_id --out splits
  leakcheck split --folds 5 --test-size none --assignment folds.csv"""


def add_arguments(parser: ArgumentParser) -> None:
    """Add the options of `split`."""
    add_spec_options(parser)
    add_argument = parser.add_argument_group("the split").add_argument
    size_help = "as in 20%%, '500 rows', P3M or none"
    add_argument("--test-size", type=_parse_size, metavar="SIZE", help=f"{size_help} (default: 20%%)")
    add_argument("--validation-size", type=_parse_size, metavar="SIZE", help="likewise (default: none)")
    add_argument(
        "--folds",
        type=_parse_fold_count,
        metavar="K",
        help="divide train into K folds; for a later period, K backtests",
    )
    add_argument("--no-stratify", action="store_true", help="do not stratify the splits by the target")
    add_argument("--seed", type=int, default=0, help="for the random draws (default: 0)")
    add_argument = parser.add_argument_group("output").add_argument
    add_argument("--format", choices=["text", "json"], default="text", help="how to print the plan (default: text)")
    add_argument("--assignment", type=Path, metavar="FILE", help="write each row's split, as a new CSV file")
    add_argument(
        "--out", type=Path, metavar="DIRECTORY", help="write the split files and their spec, in a new directory"
    )
    add_argument("--durations", action="store_true", help="in those files, give other dates as days from `time`")


def run_command(arguments: Namespace) -> int:
    """Plan the split, write the requested files and print the plan."""
    spec = load_spec_from_arguments(arguments)
    if arguments.durations and not arguments.out:
        raise InputError("--durations rewrites the split files. Add --out DIRECTORY.")
    validate_output_paths(arguments.out, arguments.assignment)
    request = SplitRequest(arguments.test_size, arguments.validation_size, arguments.folds, not arguments.no_stratify)
    split = plan_split(spec, RunOptions(seed=arguments.seed), request)
    day_offsets, late_columns = compute_day_offsets(split.facts) if arguments.durations else ({}, [])
    write_outputs(split, arguments.out, arguments.assignment, day_offsets)
    if late_columns:
        _print_notice(f"not converted to days, since they are after the prediction: {format_list(late_columns)}")
    as_json = arguments.format == "json"
    sys.stdout.write(format_json(serialize_plan(split.plan)) if as_json else render_plan(split.plan))
    if written_paths := [format_path(path) for path in (arguments.out, arguments.assignment) if path]:
        _print_notice(f"wrote {format_list(written_paths)}")
    elif not as_json:
        print("\nNothing was written. Add --out DIRECTORY for the files, or --assignment FILE for a list.")
    if arguments.out:
        if omitted_keys := [f"`{key}`" for key in list_omitted_keys(spec)]:
            key_list = format_list(omitted_keys, len(omitted_keys))
            _print_notice(f"the new spec leaves out {key_list}. Add what suits the new files.")
        _print_notice(f"next, run: leakcheck audit {shlex.quote(format_path(arguments.out))}")
    return 0


def _parse_size(text: str) -> WindowExtent:
    try:
        return WindowExtent.parse_size(text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None


def _parse_fold_count(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _print_notice(message: str) -> None:
    print(f"leakcheck: {format_prose(message)}", file=sys.stderr)
