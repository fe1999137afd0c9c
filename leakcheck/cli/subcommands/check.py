"""Check scripts, notebooks, SQL and specs, without opening any data."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from leakcheck.cli.printed_findings import PrintedFindings
from leakcheck.cli.reporting import (
    add_reporting_options,
    build_run_options,
    report_result,
    track_progress,
    validate_outputs,
)
from leakcheck.commands.check import check_paths

EXAMPLES = """\
  leakcheck check
  leakcheck check train.py notebooks/ --fail-on warning
  leakcheck check --write-baseline leakcheck-baseline.json"""


def add_arguments(parser: ArgumentParser) -> None:
    """Add the options of `check`."""
    parser.add_argument(
        "paths", nargs="*", type=Path, default=[Path()], metavar="PATH", help="files or directories (default: .)"
    )
    add_reporting_options(parser)


def run_command(arguments: Namespace) -> int:
    """Validate the outputs, then check the paths."""
    validate_outputs(arguments, arguments.paths)
    printed_findings = PrintedFindings("check")
    with track_progress() as progress:
        result = check_paths(arguments.paths, build_run_options(arguments), progress, arguments.max_process_count)
    printed_findings.save_record(status := report_result(result, arguments, printed_findings=printed_findings))
    return status
