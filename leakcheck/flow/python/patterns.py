"""Structural pattern matching: binds a pattern's names, and decides whether it matches."""

import ast
from collections.abc import Iterable

from leakcheck.flow.python.assignment import assign_target, unpack_value
from leakcheck.flow.python.attributes import get_attribute
from leakcheck.flow.python.code_values import ClassValue, InstanceValue
from leakcheck.flow.python.constants import get_equality_key, get_truth_value
from leakcheck.flow.python.containers import get_known_elements
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.subscripts import read_subscript
from leakcheck.flow.python.values import AbstractValue, ConstantValue, DictValue, SequenceValue, create_unknown


def match_pattern(interpreter: Interpreter, pattern: ast.pattern, value: AbstractValue) -> bool | None:
    """Bind the names of `pattern` to the parts of `value`. Return whether it matches, or None if that is unknown."""
    match pattern:
        case ast.MatchAs() | ast.MatchStar():
            inner_pattern = getattr(pattern, "pattern", None)
            _bind_name(interpreter, pattern.name, value)
            return match_pattern(interpreter, inner_pattern, value) if inner_pattern else True
        case ast.MatchValue():
            return _compare_constants(interpreter.evaluate_expression(pattern.value), value)
        case ast.MatchSingleton():
            return _compare_constants(ConstantValue(pattern.value), value)
        case ast.MatchOr():
            outcomes = []
            for alternative in pattern.patterns:
                outcomes.append(match_pattern(interpreter, alternative, value))
                if outcomes[-1]:
                    return True
            return None if None in outcomes else False
        case ast.MatchSequence():
            return _match_sequence(interpreter, pattern, value)
        case ast.MatchMapping():
            return _match_mapping(interpreter, pattern, value)
        case ast.MatchClass():
            return _match_class(interpreter, pattern, value)
    return None


def _bind_name(interpreter: Interpreter, name: str | None, value: AbstractValue) -> None:
    if name:
        assign_target(interpreter, ast.Name(name), value)


def _compare_constants(expected: AbstractValue, actual: AbstractValue) -> bool | None:
    if get_truth_value(expected) is None or get_truth_value(actual) is None:
        return None
    return get_equality_key(expected) == get_equality_key(actual)


def _match_all(
    interpreter: Interpreter, pairs: Iterable[tuple[ast.pattern, AbstractValue]], is_shape_known: bool
) -> bool | None:
    outcomes = [match_pattern(interpreter, pattern, value) for pattern, value in pairs]
    return False if False in outcomes else True if is_shape_known and all(outcomes) else None


def _match_sequence(interpreter: Interpreter, pattern: ast.MatchSequence, value: AbstractValue) -> bool | None:
    patterns = pattern.patterns
    star_index = next((index for index, item in enumerate(patterns) if isinstance(item, ast.MatchStar)), None)
    elements = get_known_elements(value) if isinstance(value, SequenceValue) else None
    if get_truth_value(value) is not None or isinstance(value, DictValue):
        return False
    if elements is not None and (
        len(elements) != len(patterns) if star_index is None else len(elements) < len(patterns) - 1
    ):
        return False
    items = unpack_value(interpreter, value, len(patterns), star_index)
    return _match_all(interpreter, zip(patterns, items, strict=True), elements is not None)


def _match_mapping(interpreter: Interpreter, pattern: ast.MatchMapping, value: AbstractValue) -> bool | None:
    if isinstance(value, SequenceValue) or get_truth_value(value) is not None:
        return False
    keys = [interpreter.evaluate_expression(key) for key in pattern.keys]
    # A missing key proves nothing, since unknown code may have added it.
    has_keys = isinstance(value, DictValue) and all(get_equality_key(key) in value.entries for key in keys)
    _bind_name(interpreter, pattern.rest, value)
    items = [read_subscript(interpreter, value, key) for key in keys]
    return _match_all(interpreter, zip(pattern.patterns, items, strict=True), has_keys)


def _match_class(interpreter: Interpreter, pattern: ast.MatchClass, value: AbstractValue) -> bool | None:
    class_value = interpreter.evaluate_expression(pattern.cls)
    if isinstance(class_value, ClassValue):
        items = [get_attribute(interpreter, value, name) for name in class_value.fields[: len(pattern.patterns)]]
    else:  # A builtin class matches its one positional pattern against the subject itself.
        items = [value] if len(pattern.patterns) == 1 else []
    items += [create_unknown() for _ in pattern.patterns[len(items) :]]
    items += [get_attribute(interpreter, value, name) for name in pattern.kwd_attrs]
    is_instance = isinstance(value, InstanceValue) and value.class_value is class_value
    return _match_all(interpreter, zip([*pattern.patterns, *pattern.kwd_patterns], items, strict=True), is_instance)
