"""Dagster assets: each is named after its function, and its parameters name the assets that it reads."""

from collections.abc import Sequence

from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.code_values import FunctionValue
from leakcheck.flow.python.constants import get_string, get_string_entries
from leakcheck.flow.python.frameworks.tasks import DatasetTask
from leakcheck.flow.python.traversal import collect_strings
from leakcheck.flow.python.values import NONE_VALUE, AbstractValue, ConstantValue, DictValue, PartialValue


def interpret_call(call: CallContext) -> AbstractValue | None:
    """Interpret `asset` and `multi_asset`, with or without options. Ops and jobs are ordinary calls."""
    name = call.name.rpartition(".")[2]
    if name in ("Output", "MaterializeResult"):
        return call.get_argument("value", 0)
    if name in ("AssetIn", "AssetKey"):  # The last component of a key is the asset's name.
        components = collect_strings(call.get_argument("key", 0) or call.get_argument("path") or NONE_VALUE)
        return ConstantValue(components[-1]) if components else None
    if name not in ("asset", "multi_asset"):
        return None
    return _declare_asset(call, call.args) if call.args else PartialValue(lambda args, _: _declare_asset(call, args))


def _declare_asset(call: CallContext, args: Sequence[AbstractValue]) -> AbstractValue:
    interpreter, function = call.interpreter, next(iter(args), call.first_argument)
    if isinstance(function, FunctionValue):
        outs, renamed_inputs = call.kwargs.get("outs"), get_string_entries(call.kwargs.get("ins"))
        name = get_string(call.kwargs.get("name")) or getattr(function.node, "name", "")
        output_names = list(map(str, outs.entries)) if isinstance(outs, DictValue) else [name]
        task = DatasetTask(
            frame=interpreter.frames[-1],
            node=function.node,
            function=function,
            inputs={
                parameter.arg: get_string(renamed_inputs.get(parameter.arg)) or parameter.arg
                for parameter in (*function.node.args.args, *function.node.args.kwonlyargs)
            },
            outputs=dict(enumerate(output_names)),
            is_unpacked=outs is not None,
        )
        interpreter.pending_tasks.append(task)
    return function
