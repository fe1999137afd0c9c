"""Run every rule, on the data, the pipeline and the code."""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from msgspec.structs import replace

from leakcheck.cli.reporting import (
    add_reporting_options,
    build_run_options,
    get_report_path,
    report_result,
    track_progress,
    validate_outputs,
)
from leakcheck.cli.spec_options import add_spec_options, load_spec_from_arguments
from leakcheck.core.inputs import format_path
from leakcheck.spec.model import Spec
lazy from leakcheck.commands.cached_audit import run_cached_audit
lazy from leakcheck.commands.output_paths import REPORT, Destination, OutputKind
lazy from leakcheck.core.limits import parse_limits
lazy from leakcheck.output.rows import is_rows_file
lazy from leakcheck.readers.data_files import list_input_paths
lazy from leakcheck.results.result import Result

EXAMPLES = """\
  leakcheck audit
  leakcheck audit experiments/leakcheck.yaml --html report.html
  leakcheck audit --train train.csv --test test.csv --target readmitted --group patient_id"""


def add_arguments(parser: ArgumentParser) -> None:
    """Add the options of `audit`."""
    add_spec_options(parser)
    add_reporting_options(parser)
    add_argument = parser.add_argument
    add_argument("--rows", type=Path, metavar="FILE", help="write every flagged row, and the row it matches, as CSV")
    add_argument("--show-values", action="store_true", help="let output include ids, free text and rare categories")
    add_argument("--no-cache", action="store_true", help="neither use nor store a cached result")
    add_argument("--seed", type=int, default=0, help="for samples, model fits and permutations (default: 0)")
    add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, as in tcp://host:8786")
    add_argument(
        "--limit",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="set an execution limit, as in memory_bytes=0",
    )


def run_command(arguments: Namespace) -> int:
    """Validate the outputs, then audit the spec."""
    spec = load_spec_from_arguments(arguments)
    validate_outputs(arguments, list_input_paths(spec), list_destinations(spec, arguments))
    return report_result(audit_spec(spec, arguments), arguments, spec)


def list_destinations(spec: Spec, arguments: Namespace) -> list[Destination]:
    """Return the outputs that only an audit has: the rows file and the spec's `report`."""
    destinations = []
    if arguments.rows:
        kind = OutputKind("rows file", is_rows_file, is_table=True)
        destinations.append(Destination(arguments.rows, kind, arguments.force))
    if not arguments.html and (path := get_report_path(spec)):
        # The spec may be someone else's, so --force applies only to paths on the command line.
        force_hint = f"--html {shlex.quote(format_path(path))} --force"
        destinations.append(Destination(path, REPORT, force=False, force_hint=force_hint))
    return destinations


def audit_spec(spec: Spec, arguments: Namespace) -> Result:
    """Audit `spec` with the options in `arguments`."""
    options = replace(
        build_run_options(arguments),
        seed=arguments.seed,
        show_values=arguments.show_values,
        scheduler=arguments.scheduler,
        limits=parse_limits(dict(setting.partition("=")[::2] for setting in arguments.limit)),
    )
    with track_progress() as progress:
        return run_cached_audit(spec, options, progress, use_cache=not arguments.no_cache, rows_path=arguments.rows)
