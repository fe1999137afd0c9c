"""Arrays whose rows are whole sequences, each made of the rows of one group."""

from msgspec.structs import replace

from leakcheck.flow.python.taints import SortTaint, StackedSeriesTaint, UncertainTaint, exclude_taints, filter_taints
from leakcheck.flow.python.traversal import collect_data, collect_taints
from leakcheck.flow.python.values import AbstractValue, DataValue, SequenceValue, map_taints
from leakcheck.flow.taints import FittedState, Taint, TaintSet, TemporalTaint, list_taints

# The group-by pseudo-column of the windows that are cut from a single row.
ROW_KEY = "\2row"


def collapse_sequences(data: DataValue, key_columns: frozenset[str] | None = None) -> DataValue:
    """Return `data` without the dependencies between rows of one group, which now lie within one row.

    `key_columns` identify a sequence. If they are omitted, they are inferred from how the rows were sorted or lagged.
    """
    key_columns = key_columns or _infer_key_columns(collect_taints(data))

    def convert_taint(taint: Taint) -> Taint | None:
        match taint:
            case UncertainTaint():
                return (inner_taint := convert_taint(taint.taint)) and replace(taint, taint=inner_taint)
            case TemporalTaint() if taint.group_columns:
                return None
            case FittedState() if taint.group_columns and not key_columns:
                return replace(taint, max_severity="note")  # Its groups may be the sequences.
            case FittedState() if taint.group_columns and key_columns <= taint.group_columns:
                return None
        return taint

    return map_taints(data, lambda taints: frozenset(filter(None, map(convert_taint, taints))))


def stack_series(source: AbstractValue, array: DataValue) -> DataValue:
    """Return `array`, built from the list `source`, without what each listed series computed from itself alone."""
    series = [data for data in collect_data(source) if data.can_have_rows] if isinstance(source, SequenceValue) else []
    if not series or any(data.data_kind not in ("column", "table", "unknown") or data.group_columns for data in series):
        return array
    series_rows = {data.rows for data in series}
    own_states = [state for state in list_taints(array.taints, FittedState) if state.rows in series_rows]
    taints = filter_taints(array.taints, TemporalTaint).union(
        state for state in own_states if state.kind == "preprocessing"
    )
    return replace(array, taints=array.taints - taints | {StackedSeriesTaint(taints)}) if taints else array


def unstack_series(array: DataValue) -> DataValue:
    """Return `array` after a transposition, which makes each of its stacked series a column."""
    series_taints = (taint.series_taints for taint in list_taints(array.taints, StackedSeriesTaint))
    return replace(array, taints=exclude_taints(array.taints, StackedSeriesTaint).union(*series_taints))


def _infer_key_columns(taints: TaintSet) -> frozenset[str]:
    """Return the columns that identify a sequence, or an empty set if the code does not show them."""
    # The last of several sort keys orders the steps of a sequence, and the key before it names the sequence.
    sort_keys = frozenset(taint.columns[-2:][0] for taint in list_taints(taints, SortTaint))
    return sort_keys or frozenset().union(*(taint.group_columns for taint in list_taints(taints, TemporalTaint)))
