"""Generators, whose successive reads return different rows."""

from msgspec.structs import replace

from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.values import AbstractValue, DataValue, SequenceValue
from leakcheck.flow.row_sets import restrict_rows


class GeneratorValue(SequenceValue):
    """A generator or an iterator. `items` represent what it yields."""

    read_count: int = 0


def advance_generator(interpreter: Interpreter, source: AbstractValue) -> AbstractValue:
    """Return the next part of `source` if it is a generator, with rows disjoint from those of its other parts."""
    if not isinstance(source, GeneratorValue):
        return source
    source.read_count += 1
    split_operation = interpreter.create_split("filter", source)

    def restrict_value(value: AbstractValue) -> AbstractValue:
        interpreter.charge_steps()
        if isinstance(value, SequenceValue):
            return SequenceValue(
                list(map(restrict_value, value.items)), value.is_exact, value.is_tuple, taints=value.taints
            )
        if isinstance(value, DataValue) and value.can_have_rows and value.data_kind != "positions":
            return replace(value, rows=restrict_rows(value.rows, split_operation, str(source.read_count)), view_of=None)
        return value

    return restrict_value(source)
