"""Visitors for import statements. Project modules are interpreted, and external ones are tracked by dotted name."""

import ast
from collections.abc import Callable
from functools import partial

from leakcheck.flow.calls import is_library
from leakcheck.flow.python.code_values import ModuleValue
from leakcheck.flow.python.frameworks import DECORATOR_LIBRARIES
from leakcheck.flow.python.interpreter import Interpreter, StackFrame, register_visitor
from leakcheck.flow.python.values import AbstractValue, ExternalValue


class DeferredImport(AbstractValue):
    """A global variable under the module screen. Its import statement runs in `frame` when it is first read."""

    frame: StackFrame
    import_value: Callable[[], AbstractValue]
    value: AbstractValue | None = None
    is_running: bool = False

    def resolve_value(self, interpreter: Interpreter) -> AbstractValue | None:
        """Return the imported value, or None if this import is circular."""
        if not (self.value or self.is_running):
            self.is_running = True
            try:
                with interpreter.restore_state_on_exit():
                    interpreter.frames.append(self.frame)
                    self.value = self.import_value()
            finally:
                self.is_running = False
        return self.value


def get_module_member(interpreter: Interpreter, module: ModuleValue | ExternalValue, name: str) -> AbstractValue:
    """Return the variable or submodule `name` of `module`, or an external value if it is not found."""
    if isinstance(module, ExternalValue):
        return ExternalValue(f"{module.name}.{name}")
    value = module.scope.variables.get(name)
    if type(value) is DeferredImport:
        value = value.resolve_value(interpreter)
    return value or interpreter.find_module(interpreter, name, module) or ExternalValue(f"{module.name}.{name}")


@register_visitor(ast.Import)
def _visit_import(interpreter: Interpreter, node: ast.Import) -> None:
    for alias in node.names:
        name = alias.name if alias.asname else alias.name.partition(".")[0]
        _bind_import(interpreter, alias.asname or name, name, None)


@register_visitor(ast.ImportFrom)
def _visit_import_from(interpreter: Interpreter, node: ast.ImportFrom) -> None:
    module_name = "." * node.level + (node.module or "")
    for alias in node.names:
        if alias.name != "*":
            _bind_import(interpreter, alias.asname or alias.name, module_name, alias.name)
        elif isinstance(module := resolve_module(interpreter, module_name), ModuleValue):
            public_variables = {name: value for name, value in module.scope.variables.items() if name[0] != "_"}
            interpreter.scope.variables.update(public_variables)
        else:
            interpreter.scope.star_imports.append(module.name)


def _bind_import(interpreter: Interpreter, variable_name: str, module_name: str, member_name: str | None) -> None:
    """Bind `variable_name` to the module `module_name`, or to its member `member_name`."""
    scope, package_name = interpreter.scope, module_name.partition(".")[0]
    # A decorator's library is recognized without a read of its name.
    if interpreter.call_cache and not (scope.parent or is_library(package_name) or package_name in DECORATOR_LIBRARIES):
        import_value = partial(_import_value, interpreter, module_name, member_name)
        scope.bind_name(variable_name, DeferredImport(interpreter.frames[-1], import_value))
    else:
        scope.bind_name(variable_name, _import_value(interpreter, module_name, member_name))


def _import_value(interpreter: Interpreter, module_name: str, member_name: str | None) -> AbstractValue:
    module = resolve_module(interpreter, module_name)
    return get_module_member(interpreter, module, member_name) if member_name else module


def resolve_module(interpreter: Interpreter, name: str) -> ModuleValue | ExternalValue:
    """Return the project module `name`, or else an external value."""
    return interpreter.find_module(interpreter, name, None) or ExternalValue(name.lstrip(".") or "_")
