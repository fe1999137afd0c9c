"""Lossless Arrow types for columns of JSON or spreadsheet values, which have no stored type."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from types import NoneType
from typing import Any

import pyarrow as pa

from leakcheck.readers.numbers import MAX_EXACT_INTEGER
from leakcheck.readers.python_values import build_text_array

# Parquet readers limit a schema to 100 levels, and each list takes two.
MAX_NESTING_DEPTH = 32
TEXT_TYPE = pa.large_string()

_INTEGER_TYPES = (
    (range(-(2**63), 2**63), pa.int64()),
    (range(2**64), pa.uint64()),
    (range(1 - 10**38, 10**38), pa.decimal128(38, 0)),
)
_SCALAR_TYPES: dict[frozenset[type], pa.DataType] = {
    frozenset(): pa.null(),
    frozenset({bool}): pa.bool_(),
    frozenset({float}): pa.float64(),
    frozenset({str}): TEXT_TYPE,
    frozenset({date}): pa.date32(),
    frozenset({datetime}): pa.timestamp("us"),
    frozenset({date, datetime}): pa.timestamp("us"),
    frozenset({time}): pa.time64("us"),
    frozenset({timedelta}): pa.duration("us"),
}
# JSON can escape an unpaired surrogate, which UTF-8 cannot encode.
_SURROGATE = re.compile("[\ud800-\udfff]")


class TypeInference:
    """Accumulates a column's values, batch by batch, to find a type that holds all of them exactly."""

    def __init__(self, depth: int = 0) -> None:
        self._depth = depth
        self._python_types: set[type] = set()
        self._minimum = self._maximum = 0
        self._needs_text = depth > MAX_NESTING_DEPTH
        self._elements: TypeInference | None = None
        self._members: dict[str, TypeInference] = defaultdict(lambda: TypeInference(depth + 1))

    @property
    def exceeds_float_precision(self) -> bool:
        return max(-self._minimum, self._maximum) > MAX_EXACT_INTEGER

    def add_values(self, values: Sequence[Any]) -> None:
        """Update the inference with one batch of Python values."""
        if self._needs_text:
            return
        for python_type in set(map(type, values)) - {NoneType}:
            self._python_types.add(python_type)
            matching: list[Any] = [value for value in values if type(value) is python_type]
            if python_type is int:
                self._minimum, self._maximum = min(self._minimum, *matching), max(self._maximum, *matching)
            elif python_type is str:
                self._needs_text |= any(map(_SURROGATE.search, matching))
            elif python_type is list:
                self._elements = self._elements or TypeInference(self._depth + 1)
                self._elements.add_values([element for value in matching for element in value])
            elif python_type is dict:
                self._add_objects(matching)

    def infer_type(self) -> pa.DataType | None:
        """Return None if only text can hold all of the values."""
        if self._needs_text:
            return None
        if self._python_types == {int}:
            return next(
                (arrow_type for span, arrow_type in _INTEGER_TYPES if self._minimum in span and self._maximum in span),
                None,
            )
        if self._python_types == {int, float}:
            return None if self.exceeds_float_precision else pa.float64()
        if self._python_types == {list} and self._elements:
            element_type = self._elements.infer_type()
            return None if element_type is None else pa.list_(element_type)
        if self._python_types == {dict}:
            types = {key: member.infer_type() for key, member in self._members.items()}
            return None if any(member_type is None for member_type in types.values()) else pa.struct(types)
        return _SCALAR_TYPES.get(frozenset(self._python_types))

    def _add_objects(self, objects: Sequence[dict[str, Any]]) -> None:
        keys = (self._members or objects[0]).keys()
        # A struct would add a null for each absent key, and Parquet has no empty struct.
        if not keys or any(item.keys() != keys for item in objects) or any(map(_SURROGATE.search, keys)):
            self._needs_text = True
            return
        for key in list(keys):
            self._members[key].add_values([item[key] for item in objects])


def build_array(values: Sequence[Any], arrow_type: pa.DataType | None, decimal: str | None) -> pa.Array:
    """Convert `values` to the type that `infer_type` returned. `decimal` is the spec's `read.decimal`."""
    if arrow_type is None:
        values = [
            json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list | bool) else value
            for value in values
        ]
        return build_text_array(values, decimal)
    if pa.types.is_timestamp(arrow_type):
        values = [datetime.combine(value, time()) if type(value) is date else value for value in values]
    return pa.array(values, arrow_type)


def restore_integers(values: Sequence[Any]) -> list[Any]:
    """Convert integral floats to int, since a workbook stores every number as a double."""
    return [
        int(value) if type(value) is float and value.is_integer() and abs(value) <= MAX_EXACT_INTEGER else value
        for value in values
    ]
