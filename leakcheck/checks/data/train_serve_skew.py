"""The `train-serve-skew` rule: rows with one id have other feature values in deployment."""

from collections.abc import Iterator, Mapping

import numpy as np

from leakcheck.checks import check
from leakcheck.checks.data._finding_limits import split_ranked_items
from leakcheck.core.facts import InapplicableError, Lazy, UnavailableError, UndeclaredError
from leakcheck.core.options import RunOptions
from leakcheck.core.text import format_count, format_list, format_percent, pluralize
from leakcheck.findings import BarChartData, CheckReport, Examined, Finding, Location, Skipped
from leakcheck.spec.model import Spec
from leakcheck.tables.columns import Columns
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.redaction import Redactor
from leakcheck.tables.rows import Rows
from leakcheck.tables.sample import Sample
lazy from leakcheck.analysis.shift.skew.comparison import PairComparison, compare_pairs, take_pair_values
lazy from leakcheck.analysis.shift.skew.differences import Difference, classify_difference
lazy from leakcheck.analysis.shift.skew.identity import infer_pair_identity
lazy from leakcheck.analysis.shift.skew.pairing import RowPairing, join_rows_by_id
lazy from leakcheck.checks.data._skew_messages import SkewFormatter
lazy from leakcheck.tables.row_references import locate_rows

# With more skewed columns than this, the last finding lists all the remaining ones.
MAX_FINDINGS = 8


@check("train-serve-skew")
def check_train_serve_skew(
    dataset: Dataset,
    spec: Spec,
    columns: Columns,
    sample: Sample,
    redactor: Lazy[Redactor],
    options: RunOptions,
    alpha: float,
    min_share: float,
) -> Iterator[CheckReport]:
    """Report the features whose values differ between a deployment row and its development row."""
    if not dataset.layout.parts_of("deploy"):
        raise UndeclaredError("there are no deployment rows; add `data.deploy`")
    if not (spec.id and all(dataset.has_column("deploy", name) for name in spec.id)):
        raise UndeclaredError("no `id` links deployment rows to development rows; declare one that both have")
    features = [column for column in columns.features() if dataset.has_column("deploy", column.name)]
    if not features:
        raise UnavailableError("the splits have no feature in common")
    # A date that is no feature can still show that a row is a later state of its entity.
    dates = [column for column in columns if column.role == "unused" and column.kind == "date"]
    compared = features + [column for column in dates if dataset.has_column("deploy", column.name)]
    pairing = join_rows_by_id(dataset, spec, sum(column.field.dimension or 1 for column in compared))
    id_names = format_list(spec.id)
    if not pairing.shared_count:
        raise InapplicableError(
            f"no deployment row has the {id_names} of a development row; replay some through serving"
        )
    if unpaired_count := pairing.shared_count - pairing.pair_count:
        yield Skipped(_describe_unpaired_rows(unpaired_count, pairing, spec))
    if not pairing.pair_count:
        return
    comparison = compare_pairs(pairing, compared, dataset, sample, options.seed)
    rows, differences = _classify_differences(comparison, dataset)
    names = [column.name for column in features if column.name in differences]
    identity = infer_pair_identity(comparison, differences, rows, pairing.has_time, alpha) if names else "same rows"
    if identity != "same rows":
        subject = f"the {format_count(pairing.pair_count, 'deployment row')} with the {id_names} of a development row"
        yield Skipped(
            f"{subject} cannot be told from unrelated rows; declare an `id` that names one row in all files"
            if identity == "unrelated"
            else f"{subject} may be later states of one entity; declare `time` to compare rows of the same time"
        )
        return
    yield Examined(pairing.pair_count, "row pair")
    if absent := [column.name for column in columns.features() if column not in features]:
        yield Skipped(
            f"{format_list(absent)} {pluralize(len(absent), 'is', 'are')} absent or of another type in deploy; "
            "export every split with the same columns and types",
            columns=tuple(absent),
        )
    if names:
        formatter = SkewFormatter(comparison, differences, rows, sample.rows, redactor.get())
        yield from _iter_findings(names, formatter, dataset, id_names, min_share)


def _describe_unpaired_rows(row_count: int, pairing: RowPairing, spec: Spec) -> str:
    subject = f"{format_count(row_count, 'deployment row')} with a known {format_list(spec.id)}"
    if pairing.has_time:
        return f"no single development row has the {spec.time} of {subject}; replay rows with their original time"
    return f"the id repeats for {subject}; declare `time`, or add a column to `id`, to tell those rows apart"


def _classify_differences(comparison: PairComparison, dataset: Dataset) -> tuple[Rows, Mapping[str, Difference]]:
    """Return the rows of the sampled pairs, and the difference of each column that has one."""
    samples = {name: pairs for name, pairs in comparison.differing_pairs.items() if pairs.count}
    positions = np.hstack([pairs.positions for pairs in (comparison.pairs, *samples.values())])
    rows = dataset.fetch(positions.ravel(), comparison.tolerances)
    return rows, {
        name: classify_difference(*take_pair_values(rows, name, pairs.positions), comparison.tolerances[name])
        for name, pairs in samples.items()
    }


def _iter_findings(
    names: list[str], formatter: SkewFormatter, dataset: Dataset, id_names: str, min_share: float
) -> Iterator[Finding]:
    """Yield the findings by descending row count. The columns that seldom differ share one note."""
    differing_pairs, pair_count = formatter.comparison.differing_pairs, formatter.comparison.pairs.count
    counts = {
        name: differing_pairs[name].count for name in sorted(names, key=lambda name: -differing_pairs[name].count)
    }
    location, splits = dataset.get_split_location("deploy"), dataset.layout.splits
    skewed = [name for name, count in counts.items() if count >= min_share * pair_count]
    separate, remaining = split_ranked_items(skewed, MAX_FINDINGS)
    extent = f"{format_count(pair_count, 'row')} that deploy and development share by {id_names}"
    for name in separate:
        references = locate_rows(dataset, differing_pairs[name].positions[:, 0])
        development_row, deploy_row = references.format_references()
        evidence = formatter.build_evidence(name)
        yield Finding(
            f"{name} {formatter.describe_difference(name)}, in {format_percent(counts[name] / pair_count)} "
            f"of the {extent}",
            location=Location(references.path[1]),
            splits=splits,
            columns=(name,),
            count=counts[name],
            details=(f"for example, {deploy_row} against {development_row}{formatter.format_example(name)}",),
            evidence={**evidence, "rows_compared": pair_count, "rows_differing": counts[name]},
            evidence_texts={"offset": formatter.format_offset(name)} if "offset" in evidence else {},
            exhibit=formatter.build_chart(name),
        )
    rare = [name for name in counts if name not in skewed]
    for group in filter(None, (remaining, rare)):
        yield Finding(
            f"{format_list(group)} {pluralize(len(group), 'differs', 'differ')} in up to {counts[group[0]]:,} "
            f"of the {extent}",
            severity="note" if group is rare else "error",
            location=location,
            splits=splits,
            columns=tuple(group),
            evidence={"rows_compared": pair_count, "by_column": {name: counts[name] for name in group}},
            exhibit=BarChartData("Rows that differ", tuple(group), {"rows": tuple(counts[name] for name in group)}),
        )
