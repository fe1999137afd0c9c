"""Parsers of settings files, and the containers that hold settings: attribute dicts and dataclass fields."""

import re

from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.code_values import InstanceValue
from leakcheck.flow.python.constants import get_string
from leakcheck.flow.python.dispatch import call_value
from leakcheck.flow.python.imports import resolve_module
from leakcheck.flow.python.values import (
    NONE_VALUE,
    AbstractValue,
    ConstantValue,
    DictValue,
    ExternalValue,
    create_unknown,
)
lazy from leakcheck.flow.python.file_keys import get_file_key, write_file
lazy from leakcheck.flow.python.settings_files import convert_settings, find_settings

_ATTRIBUTE_DICT_CONSTRUCTORS = ("Box", "ConfigBox", "EasyDict", "Munch", "munchify", "Dict")


def interpret_call(call: CallContext) -> AbstractValue | None:
    """Interpret a parser, a serializer, an attribute dict, a field declaration or an import by name."""
    name = call.name.rpartition(".")[2]
    if name in ("load", "loads", "safe_load", "full_load", "unsafe_load"):
        return load_settings(call, call.first_argument)
    if name in ("dump", "safe_dump") and (key := get_file_key(call.interpreter, call.get_argument("stream", 1))):
        write_file(call.interpreter, key, call.first_argument)
        return NONE_VALUE
    if name == "dumps" or (name in _ATTRIBUTE_DICT_CONSTRUCTORS and call.args):
        return call.first_argument
    match name, call.first_argument:
        case "YAML", _:
            return ExternalValue("yaml")
        case "import_module", ConstantValue(value=str(module_name)) if re.fullmatch(r"\w+(\.\w+)*", module_name):
            return resolve_module(call.interpreter, module_name)
        case "params_show", _:
            return load_settings(call, ConstantValue("params.yaml"))
        case "asdict", InstanceValue() as instance:
            return DictValue(dict(instance.attributes.items()))
        case "field" | "Field", _:
            if factory := call.kwargs.get("default_factory"):
                return call_value(call.interpreter, factory, [], {})
            default = call.get_argument("default", 0)
            is_required = default is None or (isinstance(default, ConstantValue) and default.value is ...)
            return create_unknown() if is_required else default
    return None


def load_settings(call: CallContext, source: AbstractValue) -> AbstractValue:
    """Return the document in the file `source`. One that cannot be read is the same unknown object at each load."""
    interpreter = call.interpreter
    if (key := get_file_key(interpreter, source)) is None:
        return source  # A value that the program serialized.
    if key not in interpreter.file_contents:
        if (settings := find_settings(interpreter, get_string(source) or "")) is not None:
            return convert_settings(settings)
        interpreter.file_contents[key] = create_unknown()
    return interpreter.file_contents[key]
