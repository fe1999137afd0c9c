"""The frames, arrays and splitter that were passed from Python: loading them with a spec, and their coverage."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from leakcheck.checks import load_checks
from leakcheck.checks.data._input_coverage import report_input_coverage
from leakcheck.core.errors import InputError
from leakcheck.core.facts import Facts
from leakcheck.results.result import Result
from leakcheck.spec.load import load_spec_with_frames
from leakcheck.spec.model import DATA_SOURCE_KEYS, Spec
from leakcheck.tables.table import InputFrames
lazy from leakcheck.readers.frame_arguments import is_pair, resolve_frames

# With one `(X, y)` pair, these keys may hold a value for each row, since an array has no column to put them in.
ROW_VALUE_KEYS = ("group", "id", "time", "outcome_time")


def load_inputs(path: Path | None, keys: Mapping[str, Any], cv: Any = None) -> tuple[Spec, InputFrames]:
    """Return the spec at `path`, if any, with `keys` applied, and the Python objects among `keys`."""
    data = [keys[key] for key in DATA_SOURCE_KEYS if keys.get(key) is not None]
    is_single_pair = len(data) == 1 and is_pair(data[0]) and data[0][1] is not None
    row_values = {
        key: keys[key] for key in ROW_VALUE_KEYS if is_single_pair and _has_row_values(keys.get(key), data[0][1])
    }
    # The `shape` of a DuckDB relation, which has no `__array__`, would run its query.
    shapes = [getattr(item, "shape", None) for item in data if hasattr(type(item), "__array__")]
    column_shapes = [shape[:1] for shape in shapes if isinstance(shape, tuple) and shape]
    for key in ROW_VALUE_KEYS:
        # The values would be read as column names, and an error would quote one.
        if key not in row_values and getattr(keys.get(key), "shape", None) in column_shapes:
            raise InputError(f"`{key}` takes a column's name. Put the values in the frames, as a column.")
    spec, objects = load_spec_with_frames(path, {**keys, **{key: key for key in row_values}})
    spec, frames = resolve_frames(spec, objects, row_values) if objects else (spec, {})
    return spec, InputFrames(frames, cv)


def add_input_coverage(facts: Facts, result: Result) -> Result:
    """Return `result` with what its data rules did not examine of a sparse matrix or of `cv`."""
    reported_rules = {finding.rule for finding in (*result.findings, *result.accepted)}
    reported_rules |= {report.rule for report in result.examined}
    rules = sorted(reported_rules & {check.rule for check in load_checks("data", reported_rules)})
    return replace(result, skipped=(*result.skipped, *facts.call_with_facts(report_input_coverage, rules=rules)))


def _has_row_values(value: Any, y: Any) -> bool:
    """Return whether `value` holds one value per row, as opposed to column names."""
    if isinstance(value, str) or not hasattr(value, "__len__") or not hasattr(y, "__len__"):
        return False
    return len(value) == len(y) or not (isinstance(value, list | tuple) or all(isinstance(item, str) for item in value))
