"""Effect handlers for functions that fit and transform in one call: scalers, resamplers and binning."""

from msgspec.structs import replace

from leakcheck.flow.python.call import CallContext, register_effect
from leakcheck.flow.python.effects.models import create_estimator
from leakcheck.flow.python.operands import as_data, combine_row_wise
from leakcheck.flow.python.row_filters import with_rows
from leakcheck.flow.python.taints import get_guards
from leakcheck.flow.python.traversal import collect_data
from leakcheck.flow.python.values import AbstractValue, ConstantValue, DataValue, SequenceValue
from leakcheck.flow.row_sets import TRAIN, create_row_set, restrict_rows
from leakcheck.flow.taints import FITTED_KIND_BY_EFFECT, FittedState, FittedStateKind
lazy from leakcheck.flow.python.effects.statistics import apply_statistic


@register_effect("preprocessing", "supervised-step", "vocabulary")
def _apply_fitted_step(call: CallContext) -> AbstractValue:
    """Construct an estimator if the callee is capitalized, as a class is. Otherwise fit and transform at once."""
    if call.label[0].isupper():
        return create_estimator(call)
    return _fit_and_transform(call, FITTED_KIND_BY_EFFECT[call.effect])


def _fit_and_transform(call: CallContext, kind: FittedStateKind) -> AbstractValue:
    """Interpret a function that fits on its input and transforms it, as `zscore` does."""
    data = call.data
    if data.data_kind == "item" or (call.get_argument("axis") and call.is_across_columns):
        return combine_row_wise([data])
    if data.data_kind not in ("table", "column", "grouped", "unknown", "positions", "mask"):
        return data.detach_view()
    guards = get_guards(call.interpreter.conditions)
    fitted_state = FittedState(
        kind, call.label, call.location, data.rows, group_columns=data.group_columns, guards=guards
    )
    data_kind = data.data_kind if data.data_kind != "grouped" else data.ungrouped_kind
    return replace(
        data, data_kind=data_kind, group_columns=frozenset(), taints=data.taints | {fitted_state}, view_of=None
    )


@register_effect("resampling", "undersampling")
def _apply_resampling(call: CallContext) -> AbstractValue:
    if call.label[0].isupper():
        return create_estimator(call)
    if (
        isinstance(call.first_argument, SequenceValue)
        and call.first_argument.is_exact
        and not collect_data(call.first_argument)
    ):
        return DataValue(create_row_set("simulated"))  # Literal values, as in `choice([-1, 1], size)`.
    is_variadic = not call.name.startswith((".", "numpy"))
    tables = [as_data(arg) for arg in call.args if not isinstance(arg, ConstantValue)] if is_variadic else []
    tables = tables or [replace(call.data, data_kind="table") if call.data.data_kind == "grouped" else call.data]
    if len(tables) == 1 and tables[0].data_kind == "column":  # Values sampled for imputation, not rows.
        return apply_statistic(replace(call, args=tables, kwargs={}))
    if tables[0].data_kind in ("aggregate", "length"):
        tables = [DataValue(create_row_set(), "positions")]
    split_operation = call.interpreter.create_split("random", is_resampling=True)  # Resampling omits some rows.
    fitted_state = FittedState(
        FITTED_KIND_BY_EFFECT[call.effect],
        call.label,
        split_operation.location,
        restrict_rows(tables[0].rows, split_operation, TRAIN),
    )
    resampled: list[AbstractValue] = [
        with_rows(table, restrict_rows(table.rows, split_operation, TRAIN), frozenset([fitted_state]))
        for table in tables
    ]
    return SequenceValue(resampled) if len(resampled) > 1 else resampled[0]


@register_effect("bins")
def _apply_bins(call: CallContext) -> AbstractValue:
    """Interpret binning. Given a bin count, the edges are fitted on the range of the data."""
    bins = call.get_argument("bins", 1)
    if isinstance(bins, ConstantValue):
        return _fit_and_transform(call, "preprocessing")
    return combine_row_wise([call.data, bins or call.data])
