"""Files, cells and statements that could not be analyzed."""

from collections.abc import Iterator

from leakcheck.checks import check
from leakcheck.checks.flow.graph_runner import mark_if_ignored, report_skipped_sources, require_code
from leakcheck.findings import SOURCE_FILE_UNIT, UNPARSED_CODE, CheckReport, Examined, Finding
from leakcheck.flow.builder import FlowAnalysis


@check(UNPARSED_CODE)
def check_unparsed_code(analysis: FlowAnalysis) -> Iterator[CheckReport]:
    """Report each analysis gap that has a severity."""
    require_code(analysis)
    for gap in analysis.gaps:
        if gap.severity:
            message = gap.cause[0].upper() + gap.cause[1:]
            finding = Finding(message, severity=gap.severity, location=gap.location, fix=gap.fix)
            yield mark_if_ignored(finding, UNPARSED_CODE, analysis)
    yield from report_skipped_sources(analysis, skips_rule=False)
    incomplete_paths = {gap.path for gap in analysis.gaps if gap.severity}
    paths = {path for script in analysis.scripts for path in script.source_paths} - incomplete_paths
    yield Examined(len(paths), SOURCE_FILE_UNIT, paths=tuple(sorted(paths)))
