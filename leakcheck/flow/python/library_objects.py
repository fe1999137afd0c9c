"""The base class of library objects whose behavior a call description cannot express."""

import ast

from leakcheck.flow.python.values import AbstractValue
lazy from leakcheck.flow.python.call import CallContext
lazy from leakcheck.flow.python.interpreter import Interpreter


class LibraryObject:
    """A mixin for abstract values. A hook that returns None leaves the operation to the value's other base class."""

    __slots__ = ()

    def get_attribute(self, interpreter: Interpreter, name: str) -> AbstractValue | None:
        """Return the value of `self.name`."""
        return None

    def call_method(self, call: CallContext) -> AbstractValue | None:
        """Interpret the method `call.name`, which is `__call__` for a call of the object itself."""
        return None

    def get_item(self, interpreter: Interpreter, key: AbstractValue) -> AbstractValue | None:
        """Return the value of `self[key]`."""
        return None

    def apply_operator(self, op: ast.operator, left: AbstractValue, right: AbstractValue) -> AbstractValue | None:
        """Return the value of `left op right`, where this object is one of the operands."""
        return None
