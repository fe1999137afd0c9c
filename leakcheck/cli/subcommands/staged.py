"""Audit each spec that these files belong to. The pre-commit hook runs this."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from leakcheck.cli.main import UNSIZED_FORMATTER
from leakcheck.cli.printed_findings import PrintedFindings
from leakcheck.cli.reporting import (
    add_reporting_options,
    finish_result,
    locate_findings,
    render_result,
    report_exit_status,
    report_result,
    validate_outputs,
)
from leakcheck.commands.spec_discovery import find_affected_specs
from leakcheck.core.errors import InputError
from leakcheck.findings import Finding, Location, Skipped
lazy from leakcheck.cli.subcommands import audit
lazy from leakcheck.commands.offline_specs import remove_remote_inputs
lazy from leakcheck.readers.data_files import list_input_paths
lazy from leakcheck.results.merging import merge_audit_results
lazy from leakcheck.results.result import Result
lazy from leakcheck.spec.model import Spec

EXAMPLES = "  leakcheck staged data/train.csv data/test.parquet.dvc"


def add_arguments(parser: ArgumentParser) -> None:
    """Add the options of `staged`."""
    parser.add_argument("paths", nargs="*", type=Path, metavar="PATH", help="specs, data files or DVC pointers")
    parser.add_argument(
        "--connect", action="store_true", help="allow connections to object stores, database servers and the model hub"
    )
    add_reporting_options(parser)


def run_command(arguments: Namespace) -> int:
    """Audit each affected spec, with the defaults of `audit`, and return the highest exit status."""
    printed_findings = PrintedFindings("staged")
    specs, skips = find_affected_specs(arguments.paths)
    if specs and not arguments.connect:
        offline_specs = list(map(remove_remote_inputs, specs))
        specs = [spec for spec, _ in offline_specs if spec]
        skips += tuple(skip for _, spec_skips in offline_specs for skip in spec_skips)
    if arguments.html and len(specs) > 1:
        raise InputError(
            f"--html names one file, and {len(specs)} specs are affected. Set `report` in each spec instead."
        )
    if specs:
        audit.add_arguments(parser := ArgumentParser(formatter_class=UNSIZED_FORMATTER))
        arguments = Namespace(**vars(parser.parse_args([])) | vars(arguments))
        validate_outputs(
            arguments,
            [*arguments.paths, *(path for spec in specs for path in list_input_paths(spec))],
            [destination for spec in specs for destination in audit.list_destinations(spec, arguments)],
        )
    if arguments.format != "text":
        return _report_one_document(specs, skips, arguments)
    statuses = [report_result(audit.audit_spec(spec, arguments), arguments, spec, printed_findings) for spec in specs]
    if skips:
        sys.stdout.write(render_result(Result(skipped=skips), "text", {}))
    printed_findings.save_record(status := max(statuses, default=0))
    return status


def _report_one_document(specs: Sequence[Spec], skips: tuple[Skipped, ...], arguments: Namespace) -> int:
    results: list[Result] = []
    data_locations: dict[str | None, Location] = {}
    for spec in specs:
        result = finish_result(audit.audit_spec(spec, arguments), arguments, spec)
        results.append(_locate_at_spec(result, spec) if len(specs) > 1 else result)
        data_locations = locate_findings(result, spec) | data_locations
    merged = merge_audit_results([*results, Result(skipped=skips)])
    sys.stdout.write(render_result(merged, arguments.format, data_locations))
    return report_exit_status(merged, arguments.fail_on)


def _locate_at_spec(result: Result, spec: Spec) -> Result:
    """Return `result` with the spec's `data` line as the location of each finding that has no file."""

    def add_locations(findings: Sequence[Finding]) -> tuple[Finding, ...]:
        return tuple(
            finding if finding.location.path else replace(finding, location=spec.origin.locate_key("data"))
            for finding in findings
        )

    fields = ("findings", "baselined", "accepted")
    return replace(result, **{name: add_locations(getattr(result, name)) for name in fields})
