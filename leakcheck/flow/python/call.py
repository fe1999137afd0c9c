"""The arguments of a described call, and the registry of effect handlers."""

from collections.abc import Callable, Sequence
from itertools import starmap

from msgspec import Struct
from msgspec.structs import replace

from leakcheck.findings import Location
from leakcheck.flow.calls import is_pattern_match
from leakcheck.flow.python.columns import get_column
from leakcheck.flow.python.constants import get_equality_key, get_string
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.operands import as_data
from leakcheck.flow.python.traversal import collect_data, collect_strings
from leakcheck.flow.python.values import (
    NONE_VALUE,
    AbstractValue,
    ConstantValue,
    DataValue,
    SequenceValue,
    create_aggregate,
)
from leakcheck.flow.signatures import PARAMETER_ALIASES, ArgumentBinding, bind_arguments
from leakcheck.spec.calls import CallDescription, CallEffect

# A batch of videos has five axes. A larger integer in the position of an axis is some other parameter.
MAX_AXIS = 4


class CallContext(Struct):
    """One call and its evaluated arguments. In a call of a table method, the receiver is `args[0]`."""

    interpreter: Interpreter
    name: str
    args: Sequence[AbstractValue]
    kwargs: dict[str, AbstractValue]
    parameter_names: tuple[str, ...] = ()
    effect: str = ""
    # The keys of `kwargs` that come from the description's `assume`, and not from the code.
    assumed_names: frozenset[str] = frozenset()

    @property
    def binding(self) -> ArgumentBinding:
        """The parameters of the callee's real signature. It is empty if the signature is unknown."""
        keywords = (
            [name for name in self.kwargs if name not in self.assumed_names] if self.assumed_names else self.kwargs
        )
        return bind_arguments(self.name, len(self.args), tuple(keywords))

    def get_argument(self, name: str, position: int | None = None) -> AbstractValue | None:
        """Return the argument `name`, passed by keyword or by position. None if it is omitted or is the constant None.

        `position` identifies the parameter if neither the description's `takes` nor the signature has that name.
        """
        if not (self.args or self.kwargs):
            return None
        binding, names = self.binding, (name, *PARAMETER_ALIASES.get(name, ()))
        if name in self.parameter_names:
            position = self.parameter_names.index(name)
        elif position is None or name in binding.parameter_names:
            positions = [binding.positions[key] for key in names if key in binding.positions]
            position = positions[0] if positions else None
        elif self.parameter_names:
            position = None
        if position is not None and position < len(self.args):
            value: AbstractValue | None = self.args[position]
        elif not self.kwargs:
            return None
        else:
            keywords = (*names, *(key for key in self.kwargs if binding.positions.get(key, -1) == position))
            value = next((self.kwargs[key] for key in keywords if key in self.kwargs), None)
        return None if isinstance(value, ConstantValue) and value.value is None else value

    def get_constant(self, name: str, position: int | None = None) -> object:
        """Return the equality key of the argument `name`, which for a constant is its value, or else its default."""
        if value := self.get_argument(name, position):
            return get_equality_key(value)
        return None if name in self.named_arguments else self.binding.defaults.get(name)

    @property
    def named_arguments(self) -> dict[str, AbstractValue]:
        """The passed arguments by parameter name, positional ones included."""
        positions = self.binding.positions | {name: index for index, name in enumerate(self.parameter_names)}
        return {name: self.args[index] for name, index in positions.items() if index < len(self.args)} | self.kwargs

    def get_key_names(self, parameter: str) -> list[str]:
        """Return the names of a join's keys in `parameter`, which is `left_on` or `right_on`, or else in `on`."""
        return collect_strings(self.get_argument(parameter) or self.get_argument("on") or NONE_VALUE)

    @property
    def location(self) -> Location:
        return self.interpreter.get_location()

    @property
    def all_arguments(self) -> list[AbstractValue]:
        return [*self.args, *self.kwargs.values()]

    @property
    def first_argument(self) -> AbstractValue:
        """The primary argument: `X`, or else the first that is passed."""
        return self.get_argument("X", 0) or next(iter(self.all_arguments), None) or create_aggregate()

    @property
    def data(self) -> DataValue:
        """The primary argument as data. A string names a column of the context table, if there is one."""
        first_argument = self.first_argument
        name = get_string(first_argument)
        if name and self.interpreter.context_table:
            return get_column(self.interpreter.context_table, name)
        data = as_data(first_argument)
        if self.interpreter.is_per_row and _is_list_of_cells(first_argument):
            return replace(data, data_kind="item")
        return data

    @property
    def other_arguments(self) -> list[AbstractValue]:
        """Every argument except the primary one."""
        first_argument = self.first_argument
        return [value for value in self.all_arguments if value is not first_argument]

    @property
    def label(self) -> str:
        """The callee's name for messages, such as 'StandardScaler' or 'mean()'."""
        short_name = self.name.rpartition(".")[2]
        return short_name if short_name[:1].isupper() else f"{short_name}()"

    @property
    def is_across_columns(self) -> bool:
        """Whether the passed `axis` makes the operation work within each row."""
        axis = self.get_argument("axis", None if self.binding.parameter_names else 1)
        axes = axis.items if isinstance(axis, SequenceValue) else [axis] if axis else []
        return bool(axes) and all(is_feature_axis(get_equality_key(index)) for index in axes)

    def is_described_by(self, description: CallDescription) -> bool:
        """Return whether the arguments satisfy the `when` and `unless` conditions of `description`."""
        if description.unless and any(starmap(self._has_value, description.unless.items())):
            return False
        return not description.when or any(starmap(self._has_value, description.when.items()))

    def _has_value(self, name: str, accepted_values: tuple[str, ...]) -> bool:
        """Return whether the argument `name`, or its default, matches one of `accepted_values`."""
        argument = self.get_argument(name)
        if argument and "given" in accepted_values:
            return True
        value = get_string(argument) or self.get_constant(name)
        return isinstance(value, (int, float, str)) and any(
            is_pattern_match(str(value).lower(), pattern) for pattern in accepted_values
        )


def is_feature_axis(axis: object) -> bool:
    """Return whether the constant `axis` is not that of the rows. A negative one is assumed not to be the first."""
    return axis == "columns" or (type(axis) is int and axis != 0 and abs(axis) <= MAX_AXIS)


def _is_list_of_cells(value: AbstractValue) -> bool:
    """Return whether `value` lists several values of one row, as `[row.a, row.b]` does."""
    cells = collect_data(value) if isinstance(value, SequenceValue) else []
    return len(cells) > 1 and all(cell.data_kind == "item" and cell.rows == cells[0].rows for cell in cells)


EffectHandler = Callable[[CallContext], AbstractValue]
EFFECT_HANDLERS: dict[str, EffectHandler] = {}


def register_effect(*effects: CallEffect) -> Callable[[EffectHandler], EffectHandler]:
    """Return a decorator that registers a function as the handler of `effects`."""

    def register_handler(handler: EffectHandler) -> EffectHandler:
        EFFECT_HANDLERS.update(dict.fromkeys(effects, handler))
        return handler

    return register_handler
