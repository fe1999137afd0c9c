"""The abstract values of the project's own modules, functions, classes and instances."""

import ast
from pathlib import Path

from msgspec import field

from leakcheck.flow.cells import ParsedCell
from leakcheck.flow.python.values import AbstractValue, EstimatorValue, NetworkValue, VariableScope


class ModuleValue(AbstractValue):
    """A module or package of the project."""

    scope: VariableScope
    name: str
    # The directory that contains its submodules.
    directory: Path


class FunctionValue(AbstractValue):
    """A function, method or lambda that the project defines, with its enclosing scope."""

    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    scope: VariableScope
    cell: ParsedCell
    defaults: dict[str, AbstractValue]
    decorators: tuple[str, ...] = ()
    owner: ClassValue | None = None
    bound_arguments: tuple[AbstractValue, ...] = ()


class ClassValue(AbstractValue):
    """A class that the project defines."""

    name: str
    bases: list[AbstractValue]
    members: dict[str, AbstractValue] = field(default_factory=dict)
    # Annotated attribute names, which are the constructor parameters of a dataclass.
    fields: tuple[str, ...] = ()


class InstanceValue(AbstractValue):
    """An instance of a project class."""

    class_value: ClassValue
    attributes: dict[str, AbstractValue] = field(default_factory=dict)
    # Set when the instance itself is used as a model.
    estimator: EstimatorValue | None = None
    network: NetworkValue | None = None
    # The model of its library base class, which receives the calls of inherited methods.
    base_object: AbstractValue | None = None
