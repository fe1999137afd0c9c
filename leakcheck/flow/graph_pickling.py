"""Pickles dataflow graphs, which have cycles: the taints of a fit may refer to an evaluation of that fit."""

from io import BytesIO
from pickle import HIGHEST_PROTOCOL, Pickler
from typing import Any, override

from msgspec import Struct
from msgspec.structs import astuple

from leakcheck.findings import Location
from leakcheck.flow.graph import ModelEvaluation, ModelFit


def pickle_graph(value: object) -> bytes:
    """Return the pickle of `value`, which may contain a `FlowGraph`."""
    _GraphPickler(buffer := BytesIO(), HIGHEST_PROTOCOL).dump(value)
    return buffer.getvalue()


class _GraphPickler(Pickler):
    @override
    def reducer_override(self, value: object) -> Any:
        """Create a mutable struct before its fields. By default they are passed to its constructor."""
        if isinstance(value, Struct) and not value.__struct_config__.frozen:
            return _create_placeholder, (type(value),), astuple(value), None, None, _set_fields
        return NotImplemented


def _create_placeholder(struct_type: type[Struct]) -> Struct:
    if struct_type is ModelEvaluation:  # Its constructor reads the fit.
        return ModelEvaluation("metric", ModelFit("", Location(), frozenset()), Location(), frozenset())
    return struct_type(**dict.fromkeys(struct_type.__struct_fields__))


def _set_fields(struct: Struct, values: tuple[object, ...]) -> None:
    for name, value in zip(struct.__struct_fields__, values, strict=True):
        setattr(struct, name, value)
