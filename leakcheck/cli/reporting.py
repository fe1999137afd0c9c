"""The options and the output that `audit` and `check` share."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from leakcheck.core.errors import InputError
from leakcheck.core.inputs import format_path
from leakcheck.core.options import RunOptions
from leakcheck.findings import SEVERITY_RANKS, SKIPPED_SOURCE_RULE, InternalError, Location, Severity
lazy from leakcheck.cli.printed_findings import PrintedFindings
lazy from leakcheck.cli.progress_bar import show_progress_bar
lazy from leakcheck.commands.output_paths import REPORT, Destination, OutputKind, validate_destinations
lazy from leakcheck.commands.spec_discovery import locate_data_paths
lazy from leakcheck.core.atomic_write import is_stream, save_text
lazy from leakcheck.core.progress import Progress
lazy from leakcheck.engine.baseline import apply_baseline, is_baseline, validate_baseline, write_baseline
lazy from leakcheck.output.formatting import escape_unprintable, make_paths_relative
lazy from leakcheck.output.github import render_github
lazy from leakcheck.output.html import render_html
lazy from leakcheck.output.json import render_json
lazy from leakcheck.output.sarif import render_sarif
lazy from leakcheck.output.text import render_text, should_use_color
lazy from leakcheck.results.result import Result
lazy from leakcheck.spec.model import Spec


def add_reporting_options(parser: ArgumentParser) -> None:
    """Add the options for output formats, rule selection and baselines."""
    add_argument = parser.add_argument_group("reporting").add_argument
    add_argument(
        "--format", choices=["text", "json", "sarif", "github"], default="text", help="what to print (default: text)"
    )
    add_argument(
        "-v", "--verbose", action="store_true", help="also print routine notes, every skip and accepted findings"
    )
    add_argument("--html", type=Path, metavar="FILE", help="also write the report, as a self-contained HTML file")
    for name, verb in (("select", "run only"), ("ignore", "skip")):
        help_text = f"{verb} these rules (comma-separated)"
        add_argument(f"--{name}", type=parse_rule_names, action="extend", default=[], metavar="RULES", help=help_text)
    add_fail_on_option(add_argument)
    add_argument("--baseline", type=Path, metavar="FILE", help="report only the findings that are not in this baseline")
    add_argument(
        "--write-baseline", type=Path, metavar="FILE", help="record the current findings as a baseline, and pass"
    )
    add_argument("--force", action="store_true", help="let an output named here replace any file but an input")


def add_fail_on_option(add_argument: Callable[..., object]) -> None:
    """Add `--fail-on`, given the `add_argument` method of a parser or a group."""
    help_text = "the minimum severity that exits 1 (default: error)"
    add_argument("--fail-on", choices=list(SEVERITY_RANKS), default="error", help=help_text)


def parse_rule_names(text: str) -> list[str]:
    """Split a comma-separated list of rule names."""
    return [name.strip() for name in text.split(",") if name.strip()]


def build_run_options(arguments: Namespace) -> RunOptions:
    """Return the options that `--select` and `--ignore` set."""
    return RunOptions(select=tuple(arguments.select), ignore=tuple(arguments.ignore))


def track_progress() -> AbstractContextManager[Progress]:
    """Return a context whose `Progress` is displayed if stderr is a terminal."""
    return show_progress_bar() if sys.stderr.isatty() else nullcontext(Progress())


def get_report_path(spec: Spec) -> Path | None:
    """Return the path that the spec's `report` key names, if any."""
    return spec.origin.directory / spec.report if spec.report else None


def validate_outputs(
    arguments: Namespace, input_paths: Collection[Path], extra_destinations: Sequence[Destination] = ()
) -> None:
    """Raise InputError if an output in `arguments` or `extra_destinations` would overwrite a protected file."""
    destinations = list(extra_destinations)
    if arguments.html:
        destinations.append(Destination(arguments.html, REPORT, arguments.force))
    if path := arguments.write_baseline:
        if is_stream(path):
            raise InputError(f"{format_path(path)}: --write-baseline needs a regular file, which it reads back.")
        destinations.append(Destination(path, OutputKind("baseline", is_baseline), arguments.force))
    validate_destinations(destinations, [*input_paths, *filter(None, [arguments.baseline])])
    if path and is_baseline(path):
        validate_baseline(path)
    elif not path and arguments.baseline and not is_stream(arguments.baseline):
        validate_baseline(arguments.baseline)


def report_result(
    result: Result, arguments: Namespace, spec: Spec | None = None, printed_findings: PrintedFindings | None = None
) -> int:
    """Write the requested outputs and return the exit status. Text omits `printed_findings`, and adds to them."""
    result = _apply_baseline_options(result, arguments)
    if arguments.format == "text":
        repeats = printed_findings.select_repeats(result.findings) if printed_findings else []
        is_verbose = arguments.verbose or arguments.fail_on == "note"  # A note that fails the run must be printed.
        sys.stdout.write(render_text(result, should_use_color(sys.stdout), repeats, is_verbose=is_verbose))
    else:
        sys.stdout.write(render_result(result, arguments.format, locate_findings(result, spec) if spec else {}))
    _save_report(result, arguments, spec)
    return report_exit_status(result, arguments.fail_on)


def finish_result(result: Result, arguments: Namespace, spec: Spec) -> Result:
    """Do all that `report_result` does except to print, and return the result to print."""
    _save_report(result := _apply_baseline_options(result, arguments), arguments, spec)
    return result


def _apply_baseline_options(result: Result, arguments: Namespace) -> Result:
    """Write and apply the baseline, and return the result with display paths. Call `validate_outputs` first."""
    if baseline := arguments.write_baseline or arguments.baseline:
        if arguments.write_baseline:
            write_baseline(result, baseline)
        result = apply_baseline(result, baseline)
    return make_paths_relative(result)


def _save_report(result: Result, arguments: Namespace, spec: Spec | None) -> None:
    if report_path := arguments.html or (spec and get_report_path(spec)):
        save_text(report_path, render_html(result))


def report_exit_status(result: Result, fail_on: Severity) -> int:
    """Print each internal error to stderr, and return the exit status."""
    for internal_error in dict.fromkeys(result.internal_errors):
        print(f"leakcheck: {escape_unprintable(_describe_internal_error(internal_error))}", file=sys.stderr)
    return 2 if result.internal_errors else int(result.has_failures(fail_on))


def _describe_internal_error(internal_error: InternalError) -> str:
    if internal_error.rule == SKIPPED_SOURCE_RULE:
        return f"some code could not be analyzed ({internal_error.error}). This is an internal error in leakcheck."
    return (
        f"the rule {internal_error.rule} failed ({internal_error.error}). This is an internal error in leakcheck; "
        f"`--ignore {internal_error.rule}` runs the others."
    )


def locate_findings(result: Result, spec: Spec) -> dict[str | None, Location]:
    """Map the file of each finding in `result` to the line of `spec` that names it."""
    return locate_data_paths(spec, [finding.location.path for finding in result.all_findings])


def render_result(result: Result, output_format: str, data_locations: Mapping[str | None, Location]) -> str:
    """Return `result` in `output_format`, which is a choice of `--format`."""
    if output_format == "text":
        return render_text(result, should_use_color(sys.stdout))
    if output_format == "json":
        return render_json(result)
    return (render_sarif if output_format == "sarif" else render_github)(result, data_locations)
