"""Detects augmentation in a loop: several versions of each row are appended to one list."""

from msgspec.structs import replace

from leakcheck.findings import Severity
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.loop_state import LoopState
from leakcheck.flow.python.loops import is_repetition
from leakcheck.flow.python.taints import LoopVariableTaint
from leakcheck.flow.python.traversal import collect_data
from leakcheck.flow.python.values import AbstractValue, DataValue, DictValue, SequenceValue, has_data_kind, with_taint
from leakcheck.flow.row_sets import get_sources, get_subsets, merge_row_sets, remove_subsets_by_method
from leakcheck.flow.taints import FittedState


def mark_duplicated_row(interpreter: Interpreter, sequence: SequenceValue, value: AbstractValue) -> AbstractValue:
    """Return `value`, which is being appended to `sequence`, with a resampling state if its row is appended again."""
    if not interpreter.loops:
        return value
    # A list that the loop's body creates holds the fields of one row.
    loops = [loop for loop in interpreter.loops if interpreter.loop_states[loop].first_id > sequence.sequence_id]
    data = next(iter(collect_data(value)), None)  # Also the first field of a record, such as `(image, label)`.
    if not has_data_kind(data, "item", "unknown"):
        return value
    row_loops = [loop for loop in loops if _is_row_loop(loop, interpreter.loop_states[loop], data)]
    if not row_loops or any(
        _is_row_loop(loop, interpreter.loop_states[loop], data)
        and collect_data(*interpreter.loop_states[loop].elements)
        for loop in interpreter.loops
        if loop not in loops
    ):
        return value  # No loop selects the row, or the list was created for this row alone.
    versions = interpreter.loop_states[row_loops[-1]].appended_rows.setdefault(sequence, [])
    conditions: list[object] = list(interpreter.conditions)
    # The two branches of an `if` have different conditions, and only one of them runs.
    duplicates = [
        other
        for other, other_conditions in versions
        if _is_same_row(other, data) and conditions[: len(other_conditions)] == other_conditions
    ]
    versions.append((data, conditions))
    is_repeated = not conditions and any(
        loop not in row_loops and is_repetition(interpreter.loop_states[loop]) for loop in loops
    )
    if not (duplicates or is_repeated):
        return value
    # Unknown code that receives a file and an index may return disjoint parts of the file.
    max_severity: Severity = "error" if duplicates or data.data_kind == "item" else "warning"
    rows = merge_row_sets(version.rows for version in (data, *duplicates))
    state = FittedState(
        "resampling",
        "the loop",
        interpreter.get_location(),
        rows,
        max_severity=max_severity,
        has_adjacent_copies=loops[0] in row_loops,
    )
    if isinstance(value, DictValue):
        return replace(value, entries={key: with_taint(entry, state) for key, entry in value.entries.items()})
    return with_taint(value, state)


def _is_row_loop(loop: LoopVariableTaint, state: LoopState, data: DataValue) -> bool:
    """Return whether each iteration of `loop` yields, indexes or loads another row of `data`."""
    if state.is_unrolled and collect_data(*state.elements):  # It yields the versions that a function made of one row.
        return False
    sources = get_sources(data.rows)
    return (
        any(
            element.data_kind == "item" and get_sources(element.rows) & sources
            for element in collect_data(*state.elements)
        )
        or any(loop in subset.split_operation.index_taints for subset in get_subsets(data.rows))
        or all(source.sequence_number > state.first_source_number and source.kind == "data" for source in sources)
    )


def _is_same_row(first: DataValue, second: DataValue) -> bool:
    """Return whether both derive from one row, and not from two of its named fields."""
    return remove_subsets_by_method(first.rows, "unknown") == remove_subsets_by_method(second.rows, "unknown") and (
        first.name == second.name or None in (first.name, second.name)
    )
