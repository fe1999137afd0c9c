"""Tracks the columns that have no missing value, so that imputing them learns nothing."""

from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.column_keys import get_literal_names
from leakcheck.flow.python.constants import get_equality_key, get_string, get_string_entries
from leakcheck.flow.python.taints import MASKS_WRITTEN_FLAG, exclude_taints, limit_to_warning
from leakcheck.flow.python.traversal import collect_strings
from leakcheck.flow.python.values import (
    NONE_VALUE,
    OTHER_COLUMNS,
    UNKNOWN_SUBSTRING,
    AbstractValue,
    Completeness,
    ConstantValue,
    DataValue,
    EstimatorValue,
    ExternalValue,
    has_data_kind,
)
from leakcheck.flow.row_sets import has_source_kind
from leakcheck.flow.taints import FittedState, TaintSet

# These methods introduce no missing value and rename no column. Any other call discards what is known.
_PRESERVING_METHODS = (
    ".copy",
    ".drop",
    ".drop_duplicates",
    ".groupby",
    ".reset_index",
    ".sample",
    ".select_dtypes",
    ".set_index",
    ".sort_index",
    ".sort_values",
    ".to_numpy",
    ".values",
    "pandas.DataFrame",
)


def infer_completeness(call: CallContext, result: DataValue) -> dict[str, Completeness]:
    """Return the completeness of the columns of `result`, which the described `call` returned."""
    data = call.first_argument
    if call.effect in ("compare", "blanks", "pipe"):
        return result.completeness
    if call.effect == "per-group" and result.get_completeness() != "unknown":
        return {OTHER_COLUMNS: "likely"}  # A row whose group key is missing receives a missing value.
    if not isinstance(data, DataValue):
        return {}
    # A write in an undecided branch is applied to the table even though it may not run.
    if call.name in _PRESERVING_METHODS or (call.name in (".fillna", ".dropna") and call.interpreter.conditions):
        return data.completeness
    if call.name == "pandas.get_dummies":
        prefixes = collect_strings(call.get_argument("columns") or NONE_VALUE)
        indicators: dict[str, Completeness] = {f"{prefix}_{UNKNOWN_SUBSTRING}": "likely" for prefix in prefixes}
        return {OTHER_COLUMNS: "proven"} if data.data_kind == "column" else data.completeness | indicators
    if call.name == ".astype":
        dtype = call.get_argument("dtype", 1)
        dtype_name = dtype.name.rpartition(".")[2] if isinstance(dtype, ExternalValue) else get_string(dtype)
        if dtype_name in ("int", "int32", "int64", "bool"):  # These types cannot represent a missing value.
            return {OTHER_COLUMNS: "likely", **data.completeness}
        is_text = dtype_name == "str"
        # pandas 2 converts a missing value to the text "nan", and pandas 3 keeps it missing.
        return {OTHER_COLUMNS: "likely"} if is_text and not data.completeness else data.completeness
    if call.name not in (".fillna", ".dropna"):
        return {}
    if (
        call.name == ".fillna"
        and data.data_kind == "table"
        and has_data_kind(call.get_argument("value", 1), "aggregate")
    ):
        # The statistics of a table may omit some of its columns, as `mean(numeric_only=True)` does.
        return {OTHER_COLUMNS: "proven" if data.get_completeness() == "proven" else "likely"}
    names = _list_filled_columns(call, data) if call.name == ".fillna" else _list_required_columns(call, data)
    proven: dict[str, Completeness] = dict.fromkeys(names, "proven")
    return proven if OTHER_COLUMNS in names else data.completeness | proven


def infer_arithmetic_completeness(*operands: AbstractValue) -> dict[str, Completeness]:
    """Return the completeness of the result of a binary operator. Its operands may have different row labels."""
    is_complete = all(
        _is_scalar(operand) or (isinstance(operand, DataValue) and operand.get_completeness() != "unknown")
        for operand in operands
    )
    return {OTHER_COLUMNS: "likely"} if is_complete and not all(map(_is_scalar, operands)) else {}


def is_imputer(estimator: EstimatorValue) -> bool:
    """Return whether `estimator` replaces the NaNs of every column, and changes no other value."""
    placeholder = estimator.parameters.get("missing_values")
    fills_nan = placeholder is None or isinstance(placeholder, ExternalValue) or get_string(placeholder) == "NaN"
    return fills_nan and estimator.name in ("SimpleImputer", "KNNImputer", "IterativeImputer", "Imputer")


def limit_imputation_taints(fill_taints: TaintSet, data: DataValue) -> TaintSet:
    """Return the part of `fill_taints`, the taints of fill values, that reaches `data`."""
    if data.get_completeness() == "proven":
        return exclude_taints(fill_taints, FittedState)
    return limit_to_warning(fill_taints) if can_be_complete(data) else fill_taints


def can_be_complete(data: DataValue) -> bool:
    """Return whether the code suggests that `data` has no missing value."""
    # Simulated rows and a library's toy datasets have none, unless the code inserts some to demonstrate a method.
    is_generated = has_source_kind(data.rows, "simulated", "bundled")
    return is_generated or data.get_completeness() != "unknown" or MASKS_WRITTEN_FLAG in data.taints


def _list_filled_columns(call: CallContext, data: DataValue) -> list[str]:
    """Return the columns in which `fillna` replaces every missing value."""
    fill_value = call.get_argument("value", 1)
    if fill_value is None or call.get_argument("limit") or data.data_kind == "grouped":
        return []
    if _is_scalar(fill_value) and (data.data_kind == "column" or isinstance(fill_value, ConstantValue)):
        return [OTHER_COLUMNS]
    entries = get_string_entries(fill_value) if data.data_kind == "table" else {}
    return [name for name, entry in entries.items() if _is_scalar(entry)]


def _list_required_columns(call: CallContext, data: DataValue) -> list[str]:
    """Return the columns in which `dropna` leaves no missing value."""
    if call.get_argument("thresh") or call.get_constant("how") not in (None, "any"):
        return []
    subset = call.get_argument("subset")
    if subset is None:
        return [OTHER_COLUMNS]
    return [] if call.is_across_columns or data.data_kind != "table" else get_literal_names(subset) or []


def _is_scalar(value: AbstractValue) -> bool:
    return has_data_kind(value, "aggregate") or (
        isinstance(value, ConstantValue) and get_equality_key(value) is not None
    )
