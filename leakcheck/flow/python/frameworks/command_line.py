"""argparse, click and typer: an option has its value on the script's command line, or else its default."""

from collections.abc import Sequence

from msgspec import field
from msgspec.structs import replace

from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.code_values import ClassValue, FunctionValue, InstanceValue
from leakcheck.flow.python.constants import get_string, mark_as_default
from leakcheck.flow.python.library_objects import LibraryObject
from leakcheck.flow.python.traversal import collect_strings
from leakcheck.flow.python.values import (
    NONE_VALUE,
    AbstractValue,
    ConstantValue,
    PartialValue,
    SequenceValue,
    create_unknown,
)

_SUBPARSER_METHODS = ("add_argument_group", "add_mutually_exclusive_group", "add_subparsers", "add_parser")


class _ArgumentParser(AbstractValue, LibraryObject):
    """An `ArgumentParser`. Its groups and subparsers are the same object."""

    values: dict[str, AbstractValue] = field(default_factory=dict)
    positional_count: int = 0

    def call_method(self, call: CallContext) -> AbstractValue | None:
        if call.name in _SUBPARSER_METHODS:
            return self
        if call.name == "add_argument" and (flags := collect_strings(*call.args)):
            name = get_string(call.kwargs.get("dest")) or _get_destination(flags)
            is_positional = not flags[0].startswith("-")
            value = _get_option_value(call, flags, self.positional_count if is_positional else None)
            self.positional_count += is_positional
            if (
                isinstance(value, ConstantValue)
                and value.is_default
                and value.value in [get_string(other) for other in self.values.values()]
            ):
                value = create_unknown()  # Two options exist so that they can differ, whatever their defaults.
            # Two subcommands may give one option different defaults.
            self.values[name] = create_unknown() if name in self.values else value
        elif call.name == "set_defaults":
            self.values |= {name: mark_as_default(value) for name, value in call.kwargs.items() if name in self.values}
        elif call.name.startswith("parse_"):
            namespace = InstanceValue(ClassValue("Namespace", []), self.values)
            return SequenceValue([namespace, create_unknown()], is_tuple=True) if "known" in call.name else namespace
        return NONE_VALUE


def interpret_call(call: CallContext) -> AbstractValue | None:
    """Interpret a parser's constructor, a click decorator or a typer default."""
    match call.name.split("."):
        case ["argparse", "ArgumentParser"]:
            return _ArgumentParser()
        case ["click", "option" | "argument" as kind] if flags := collect_strings(*call.args):
            return PartialValue(lambda args, _: _add_click_parameter(call, flags, args, kind == "argument"))
        case ["typer", "Option" | "Argument"]:
            return mark_as_default(call.get_argument("default", 0))
    return None


def _add_click_parameter(
    call: CallContext, flags: list[str], args: Sequence[AbstractValue], is_positional: bool
) -> AbstractValue:
    if not args or not isinstance(function := args[0], FunctionValue):
        return create_unknown()
    name = _get_destination([flag for flag in flags if not flag.startswith("-")] or flags).lower()
    position = None
    if is_positional:  # The decorators list the arguments in command-line order.
        earlier_decorators = [
            node for node in getattr(function.node, "decorator_list", []) if node.end_lineno < call.location.line
        ]
        position = sum(getattr(getattr(node, "func", None), "attr", "") == "argument" for node in earlier_decorators)
    function.defaults[name] = _get_option_value(call, flags, position)
    return function


def _get_destination(flags: list[str]) -> str:
    return next((flag for flag in flags if flag.startswith("--")), flags[0]).lstrip("-").replace("-", "_")


def _get_option_value(call: CallContext, flags: list[str], position: int | None) -> AbstractValue:
    """Return the value of the option `flags`, or of the positional argument with the index `position`."""
    if any(name in call.kwargs for name in ("action", "is_flag", "nargs", "multiple")):
        return create_unknown()
    options, positionals = _parse_command_line(call.interpreter.argv[1:])
    if position is not None:
        text = positionals[position] if position < len(positionals) else None
    else:
        text = next((options[flag] for flag in flags if flag in options), None)
    if text is None:
        return mark_as_default(call.kwargs.get("default"))
    # `type=` may convert the text, so it decides no comparison.
    return replace(ConstantValue(text), is_default="type" in call.kwargs)


def _parse_command_line(arguments: list[str]) -> tuple[dict[str, str], list[str]]:
    """Return the options and the positional arguments. An option is assumed to take the token after it."""
    options: dict[str, str] = {}
    positionals, flag = [], None
    for argument in arguments:
        if argument.startswith("-"):
            name, separator, value = argument.partition("=")
            options |= {name: value} if separator else {}
            flag = None if separator else name
        elif flag:
            options[flag], flag = argument, None
        else:
            positionals.append(argument)
    return options, positionals
