"""The findings of shifts that are confined to a subgroup, which messages and evidence call a segment."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from leakcheck.analysis.shift.sample_pairs import SamplePair
from leakcheck.analysis.shift.subgroups.marginal_shifts import FeatureSubgroupShifts, SubgroupSearch, SubgroupShift
from leakcheck.checks.data._finding_limits import MAX_CATEGORY_CHARACTERS
from leakcheck.checks.data._shift_messages import ShiftDescription, describe_marginal_shift
from leakcheck.core.facts import Lazy
from leakcheck.core.text import format_count, format_list, format_number, format_percent
from leakcheck.findings import BarChartData, Finding, Skipped
from leakcheck.stats.subgroups import Subgroup
from leakcheck.tables.column_values import CategoryColumn, ColumnValues, NumberColumn, TimestampColumn
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.redaction import Redactor

MAX_LISTED_LEVELS = 4
SUBGROUP_FIX = (
    "find what changed for those rows alone, such as their source; score them separately until it is resolved"
)


def format_subgroup(subgroup: Subgroup, values: ColumnValues, redactor: Redactor) -> str:
    """Return a condition such as "region is 'west'" or "age is at least 60". `values` has one entry per row."""
    name, inside = subgroup.column.name, values.take(np.flatnonzero(subgroup.row_mask))
    if subgroup.column.is_ordered:
        assert isinstance(inside, NumberColumn)
        if not redactor.can_show_columns(name):
            return f"{name} is in a certain range"
        low, high = (
            inside.format_value(index) if isinstance(inside, TimestampColumn) else format_number(inside.values[index])
            for index in (int(inside.values.argmin()), int(inside.values.argmax()))
        )
        bounds = f"at most {high}" if subgroup.bin_mask[0] else f"at least {low}" if subgroup.bin_mask[-2] else None
        return f"{name} is {low if low == high else bounds or f'from {low} to {high}'}"
    _, indices, counts = np.unique(inside.compute_hashes(), return_index=True, return_counts=True)
    texts = [inside.format_value(index)[:MAX_CATEGORY_CHARACTERS] for index in indices.tolist()]
    labels = {
        redactor.format_category(name, repr(text) if isinstance(inside, CategoryColumn) else text, count)
        for text, count in zip(texts, counts, strict=True)
    }
    listed = sorted(labels)[:MAX_LISTED_LEVELS] + ["others"] * (len(labels) > MAX_LISTED_LEVELS)
    return f"{name} is {' or '.join(listed)}"


def add_subgroup(finding: Finding, subgroup: Subgroup, sample_pair: SamplePair, redactor: Redactor) -> Finding:
    """Return `finding`, which describes the rows of `subgroup`, with that condition in its message and evidence."""
    name = subgroup.column.name
    condition = format_subgroup(subgroup, sample_pair.sample.columns[name].take(sample_pair.row_indices), redactor)
    fraction = float(subgroup.row_mask[sample_pair.design.is_current].mean())
    extent = f"these are {format_percent(fraction)} of the rows of {sample_pair.split_pair.current_name}"
    return replace(
        finding,
        message=f"where {condition}, {finding.message}",
        columns=tuple(dict.fromkeys((*finding.columns, name))),
        details=(f"{extent}, and the others show no such change", *finding.details),
        fix=SUBGROUP_FIX,
        evidence={**finding.evidence, "segment": {"column": name, "condition": condition, "share": fraction}},
    )


def merge_feature_subgroups(
    findings: Iterable[Finding],
    subgroup_shifts: FeatureSubgroupShifts,
    splits: tuple[str, ...],
    dated_names: Collection[str],
    dataset: Dataset,
    redactor: Lazy[Redactor],
) -> Iterable[Finding | Skipped]:
    """Like `merge_subgroup_shifts`, for the features of the comparison of `splits`.

    An incident in one of `dated_names` explains a shift of that column, or within a subgroup of it.
    """

    def describe_shift(shift: SubgroupShift) -> ShiftDescription:
        return describe_marginal_shift(shift.marginal, shift.sample_pair, redactor.get())

    if not (search := subgroup_shifts.by_splits.get(splits)):
        return findings
    shifts = [
        shift
        for shift in search.shifts
        if shift.marginal.name not in dated_names and shift.subgroup.column.name not in dated_names
    ]
    search = SubgroupSearch(search.sample_pair, tuple(shifts), search.omitted_names)
    return merge_subgroup_shifts(findings, search, describe_shift, dataset, redactor)


def merge_subgroup_shifts(
    findings: Iterable[Finding],
    search: SubgroupSearch,
    describe: Callable[[SubgroupShift], ShiftDescription],
    dataset: Dataset,
    redactor: Lazy[Redactor],
) -> Iterator[Finding | Skipped]:
    """Yield the pooled `findings`, each with its column's subgroup, then one finding for each other subgroup."""
    subgroup_findings = {
        shift.marginal.name: _build_finding(shift, describe(shift), search.sample_pair, dataset, redactor.get())
        for shift in search.shifts
    }
    confounded_names = {shift.marginal.name for shift in search.shifts if shift.is_confounded}
    for finding in findings:
        is_match = finding.severity != "note" and len(finding.columns) == 1
        located = subgroup_findings.pop(finding.columns[0], None) if is_match else None
        yield _attach_subgroup(finding, located) if located and finding.columns[0] not in confounded_names else finding
    by_condition: dict[str, list[Finding]] = {}
    for finding in subgroup_findings.values():
        by_condition.setdefault(finding.evidence["segment"]["condition"], []).append(finding)
    yield from map(_combine_findings, by_condition.values())
    yield from report_omitted_subgroups("shifts", search.omitted_names)


def report_omitted_subgroups(subject: str, names: Sequence[str]) -> Iterator[Skipped]:
    """Report the columns that defined no subgroup in the search for `subject`, a plural noun."""
    if names:
        yield Skipped(
            f"{subject} were not sought within the segments of {format_count(len(names), 'column')}; "
            "to search those, list the others under `not_features`",
            cause="search-limit",
        )


def _build_finding(
    shift: SubgroupShift, description: ShiftDescription, sample_pair: SamplePair, dataset: Dataset, redactor: Redactor
) -> Finding:
    splits, binned = sample_pair.split_pair.splits, shift.marginal.binned
    distances: dict[str, tuple[float, ...]] = {
        sample_pair.split_pair.current_name: (binned.distance, shift.outside_distance)
    }
    chart = BarChartData(f"Rows whose {shift.marginal.name} shifted", ("this segment", "other rows"), distances, True)
    finding = Finding(
        description.message,
        location=dataset.get_split_location(splits[-1]),
        splits=splits,
        columns=(shift.marginal.name,),
        details=description.details,
        evidence={"aspect": shift.marginal.aspect, **shift.test_result.build_evidence(binned)},
        exhibit=description.chart_data or chart,
    )
    return add_subgroup(finding, shift.subgroup, sample_pair, redactor)


def _attach_subgroup(pooled: Finding, located: Finding) -> Finding:
    """Return the finding on all rows, with the subgroup that explains it."""
    return replace(
        pooled,
        columns=located.columns,
        details=(located.message, located.details[0], *pooled.details),
        fix=pooled.fix or located.fix,
        evidence={**pooled.evidence, "segment": located.evidence["segment"]},
    )


def _combine_findings(findings: Sequence[Finding]) -> Finding:
    """Return one finding for several columns that shifted in the same subgroup."""
    first, *others = findings
    if not others:
        return first
    names = [finding.columns[0] for finding in others]
    details = (f"{format_list(names)} shifted in the same rows",)
    return replace(first, columns=(first.columns[0], *names, first.columns[-1]), details=first.details + details)
