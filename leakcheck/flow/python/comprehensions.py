"""List, set and dict comprehensions, and generator expressions."""

import ast
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from leakcheck.flow.python.assignment import assign_target
from leakcheck.flow.python.constants import get_equality_key, get_truth_value
from leakcheck.flow.python.containers import (
    MAX_ITEMS,
    create_sequence,
    exclude_names,
    merge_mapping,
    prepare_container_item,
)
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.literals import evaluate_sequence
from leakcheck.flow.python.operands import combine_row_wise
from leakcheck.flow.python.traversal import collect_taints
from leakcheck.flow.python.values import (
    AbstractValue,
    ColumnNamesValue,
    DataValue,
    DictValue,
    SequenceValue,
    VariableScope,
    has_data_kind,
)
lazy from leakcheck.flow.python.augmentation import mark_duplicated_row
lazy from leakcheck.flow.python.control_flow import build_condition, interpret_loop
lazy from leakcheck.flow.python.generators import GeneratorValue


def evaluate_sequence_comprehension(
    interpreter: Interpreter, node: ast.ListComp | ast.SetComp | ast.GeneratorExp
) -> AbstractValue:
    """Return the elements that `node` yields, or the column names that it filters."""
    items: list[AbstractValue] = []
    sequence = SequenceValue(items)
    generator = node.generators[0]
    iterable = interpreter.evaluate_expression(generator.iter)
    exact_flags = []

    def append_elements() -> None:
        if isinstance(node.elt, ast.Starred):  # `[*part for part in parts]`
            elements = evaluate_sequence(interpreter, [node.elt])
            exact_flags.append(elements.is_exact)
            items.extend(prepare_container_item(interpreter, element) for element in elements.items)
        else:
            element = mark_duplicated_row(interpreter, sequence, interpreter.evaluate_expression(node.elt))
            items.append(prepare_container_item(interpreter, element))

    is_exact = _interpret_generators(interpreter, node.generators, iterable, append_elements) and all(exact_flags)
    match iterable, node.elt, generator.target:
        case ColumnNamesValue() as names, ast.Name(id=element_name), ast.Name(id=target_name) if (
            element_name == target_name
        ):
            return _filter_column_names(interpreter, names, generator.ifs, items)
        case DataValue(data_kind="item") as cell, _, _ if all(has_data_kind(item, "item", "mask") for item in items):
            # The words of one text, or the samples of one window.
            return replace(combine_row_wise([cell, *items]), data_kind="item")
    if isinstance(node, ast.GeneratorExp) and not is_exact:
        return GeneratorValue(items[:MAX_ITEMS], is_exact=False)
    return create_sequence(items, is_exact)


def _filter_column_names(
    interpreter: Interpreter, names: ColumnNamesValue, tests: Sequence[ast.expr], items: Sequence[AbstractValue]
) -> ColumnNamesValue:
    """Interpret the filter of `[name for name in df.columns if name not in ...]`."""
    names = ColumnNamesValue(names.excluded, names.is_complete, taints=collect_taints(names, *items))
    for test in tests:
        is_conjunction = isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And)
        for conjunct in test.values if isinstance(test, ast.BoolOp) and is_conjunction else [test]:
            match conjunct:
                case ast.Compare(left=ast.Name(), ops=[ast.NotEq() | ast.NotIn()], comparators=[excluded]):
                    names = exclude_names(names, interpreter.evaluate_expression(excluded))
                case _:
                    names.is_complete = False
    return names


def evaluate_dict_comprehension(interpreter: Interpreter, node: ast.DictComp) -> AbstractValue:
    """Return the entries that `node` yields."""
    result = DictValue({})

    def add_entry() -> None:
        key = interpreter.evaluate_expression(node.key)
        if node.value:
            result.entries[get_equality_key(prepare_container_item(interpreter, key))] = (
                interpreter.evaluate_expression(node.value)
            )
        else:  # `{**mapping for ...}`
            merge_mapping(result, key)

    _interpret_generators(
        interpreter, node.generators, interpreter.evaluate_expression(node.generators[0].iter), add_entry
    )
    return result


def _interpret_generators(
    interpreter: Interpreter,
    generators: Sequence[ast.comprehension],
    iterable: AbstractValue,
    emit_element: Callable[[], None],
) -> bool:
    """Call `emit_element` for each iteration, and return whether the iterations were enumerated exactly."""
    generator, *inner_generators = generators
    frame, exact_flags = interpreter.frames[-1], []

    def interpret_iteration(element: AbstractValue) -> None:
        assign_target(interpreter, generator.target, element)
        for test in generator.ifs:
            condition_value = interpreter.evaluate_expression(test)
            if get_truth_value(condition_value) is False:
                return
            if get_truth_value(condition_value) is None:
                interpreter.conditions.append(build_condition(interpreter, test, condition_value))
                exact_flags.append(False)
        if inner_generators:
            exact_flags.append(
                _interpret_generators(
                    interpreter,
                    inner_generators,
                    interpreter.evaluate_expression(inner_generators[0].iter),
                    emit_element,
                )
            )
        else:
            emit_element()

    outer_scope = frame.scope
    frame.scope, interpreter.node = VariableScope(outer_scope), generator.iter
    try:
        return interpret_loop(interpreter, iterable, interpret_iteration) and all(exact_flags)
    finally:
        frame.scope = outer_scope
