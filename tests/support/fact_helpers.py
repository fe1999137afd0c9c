"""Builds facts directly from frames, to test properties that findings do not expose."""

from dataclasses import fields, is_dataclass

import numpy as np
import pyarrow as pa
from msgspec import Struct, structs

from leakcheck.commands.python_inputs import load_inputs
from leakcheck.core.limits import ExecutionLimits
from leakcheck.core.options import RunOptions
from leakcheck.engine.providers import create_facts


def create_test_facts(partition_rows=None, limits=frozendict(), **keys):
    """Return the root `Facts` of the spec `keys`, with `limits` as further `ExecutionLimits` fields."""
    spec, frames = load_inputs(None, keys)
    return create_facts(spec, RunOptions(limits=ExecutionLimits(partition_rows, **limits)), frames)


def to_comparable(value):
    """Return `value` as nested lists and dicts, in which NaN equals NaN."""
    if is_dataclass(value):
        return {field.name: to_comparable(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Struct):
        return to_comparable(structs.asdict(value))
    if isinstance(value, dict):
        return {key: to_comparable(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | pa.Array):
        return to_comparable(value.tolist())
    if isinstance(value, list | tuple):
        return [to_comparable(item) for item in value]
    return "NaN" if value != value else value
