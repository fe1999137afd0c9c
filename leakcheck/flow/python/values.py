"""The abstract domain: the values that represent Python objects during interpretation."""

import ast
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Literal, Self, TypeGuard

from msgspec import Struct, field
from msgspec.structs import replace

from leakcheck.findings import Location
from leakcheck.flow.cells import ParsedCell
from leakcheck.flow.graph import ModelFit
from leakcheck.flow.row_sets import RowSet, SplitMethod, SplitOperation, SplitSubset, create_row_set
from leakcheck.flow.taints import NO_TAINTS, FittedState, Taint, TaintSet, get_next_id

# The placeholder for an unknown part of a string, as in f"lag_{k}".
UNKNOWN_SUBSTRING = "\0"


class AbstractValue(Struct, eq=False, kw_only=True):
    """What is statically known about a Python object. `taints` record what flowed into it."""

    taints: TaintSet = NO_TAINTS

    def copy_from(self, other: Self) -> None:
        """Overwrite the fields that `other` has too, so that all aliases see the change. A subclass keeps its own."""
        for name in self.__struct_fields__:
            setattr(self, name, getattr(other, name, getattr(self, name)))


class ConstantValue(AbstractValue):
    """A literal, or the result of constant folding. A string may contain UNKNOWN_SUBSTRING."""

    value: object
    # The identity of each unknown part of a string, in order. Equal symbols stand for equal text.
    symbols: tuple[Hashable, ...] = ()
    # The command line, the environment or an earlier iteration may override it, so it decides no branch.
    is_default: bool = False


type DataKind = Literal[
    "unknown",  # The top element. It is treated as a table where it is used as one.
    "table",
    "column",
    "item",  # One row, element or window. Computation on it involves no other row.
    "mask",
    "positions",  # Row indices or index labels.
    "keys",  # The distinct values of a column.
    "grouped",
    "window",
    "aggregate",  # A reduction over rows, or a scalar. It has no value per row.
    "empty",  # A newly allocated table or array with no contents yet.
    "length",
    "counter",  # A loop induction variable with step 1.
    "negative",
]
PER_ROW_KINDS = ("table", "column", "mask", "grouped", "window", "positions", "keys", "item")
# Whether a column has no missing value. likely: that depends on the pandas version, group keys or row labels.
type Completeness = Literal["proven", "likely", "unknown"]
# The key of `DataValue.completeness` for a single column, and for the columns of a table that have no entry.
OTHER_COLUMNS = ""


class DataValue(AbstractValue):
    """A table, an array or an unknown object. `taints` apply to all of its columns."""

    rows: RowSet
    data_kind: DataKind = "unknown"
    # The taints of each column that was written, selected or dropped. Other columns are inherited from the schema.
    column_taints: dict[str, TaintSet] = field(default_factory=dict)
    schema_id: int = field(default_factory=get_next_id)
    name: str | None = None
    # The runtime type, where it matters: iterating a frame yields column names, and `+` concatenates lists.
    container_type: Literal["frame", "list", "array", "tensor"] = "array"
    # The row set of each table that was concatenated into this one, while the row order is preserved.
    stacked_row_sets: tuple[RowSet, ...] = ()
    # For a mask, the subsets that it selects.
    mask_subsets: frozenset[SplitSubset] = frozenset()
    # The group-by keys.
    group_columns: frozenset[str] = frozenset()
    # For an aggregate of a whole table, its fitted state. Columns are attached to it when they are looked up.
    fitted_state: FittedState | None = None
    # For a dataset object, the target that it stores with its features.
    target: AbstractValue | None = None
    # The parent table and the subscript that this is a view of. In-place updates are written back to it.
    view_of: tuple[DataValue, AbstractValue] | None = None
    # The estimator that an unknown object was inferred to be, from a call such as `fit`.
    estimator: EstimatorValue | None = None
    # For a Polars expression that is not bound to a table yet.
    lazy_expression: LazyExpression | None = None
    # For a row index that is linear in a loop variable, its step and its offset. Either is None if it is unknown.
    progression: tuple[float | None, float | None] | None = None
    # By column name. The dict is shared between values, and never mutated.
    completeness: dict[str, Completeness] = field(default_factory=dict)

    def get_completeness(self, name: str = OTHER_COLUMNS) -> Completeness:
        """Return whether the column `name`, or by default every column, is known to have no missing value."""
        if not self.completeness:
            return "unknown"
        if name == OTHER_COLUMNS and len(levels := set(self.completeness.values())) > 1:
            return "likely" if OTHER_COLUMNS in self.completeness and "unknown" not in levels else "unknown"
        # `get_dummies` names each indicator after its source column, an underscore and a category.
        keys = (name, f"{name.rpartition('_')[0]}_{UNKNOWN_SUBSTRING}", OTHER_COLUMNS)
        level: Completeness = next((self.completeness[key] for key in keys if key in self.completeness), "unknown")
        return "likely" if level == "proven" and UNKNOWN_SUBSTRING in name else level

    @property
    def can_have_rows(self) -> bool:
        """Whether the value has, or may have, one entry per row."""
        return self.data_kind in PER_ROW_KINDS or self.data_kind == "unknown"

    @property
    def ungrouped_kind(self) -> DataKind:
        """The kind of a per-row result of a group or window operation."""
        return "table" if self.name is None else "column"

    def detach_view(self) -> DataValue:
        """Return a copy whose in-place updates are not written back to a parent table."""
        return replace(self, view_of=None)


class IndexerValue(AbstractValue):
    """An indexer such as `.loc` or `.iloc`, whose first subscript selects rows."""

    data: DataValue


class ColumnNamesValue(AbstractValue):
    """Column names that are not known literally. With `is_complete`, all of a table's columns except `excluded`."""

    excluded: frozenset[str] = frozenset()
    is_complete: bool = False
    # Whether it is one name, as the variable of a loop over the columns is.
    is_single: bool = False


class SliceValue(AbstractValue):
    """A slice. An omitted bound is None."""

    lower: AbstractValue | None
    upper: AbstractValue | None
    step: AbstractValue | None


class SequenceValue(AbstractValue):
    """A list, tuple or set. Unless `is_exact`, `items` are only representatives of its elements."""

    items: list[AbstractValue]
    is_exact: bool = True
    is_tuple: bool = False
    sequence_id: int = field(default_factory=get_next_id)


class DictValue(AbstractValue):
    """A dict. The keys of `entries` are results of `get_equality_key`."""

    entries: dict[object, AbstractValue]
    # A mapping from a settings file. It holds no data and may be large, so `walk_values` omits its entries.
    is_settings: bool = False
    # An unknown mapping was merged into it.
    has_unknown_keys: bool = False


class ExternalValue(AbstractValue):
    """An object imported from outside the project, identified by its dotted name."""

    name: str


class PartialValue(AbstractValue):
    """A callable with some arguments already bound: a bound method or a `functools.partial`."""

    call: Callable[[Sequence[AbstractValue], dict[str, AbstractValue]], AbstractValue]


class VariableScope(Struct, eq=False):
    """The variable bindings of a module, class body, function call or comprehension."""

    parent: VariableScope | None = None
    variables: dict[str, AbstractValue] = field(default_factory=dict)
    # Names declared global or nonlocal.
    nonlocal_names: set[str] = field(default_factory=set)
    # External modules imported with `*`.
    star_imports: list[str] = field(default_factory=list)

    def iter_scopes(self) -> Iterator[VariableScope]:
        """Yield this scope and its enclosing scopes, innermost first."""
        scope: VariableScope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def bind_name(self, name: str, value: AbstractValue) -> None:
        """Bind `name` in this scope, or in the enclosing scope that owns it if it is global or nonlocal."""
        owner_scope = self
        if name in self.nonlocal_names:
            enclosing_scopes = list(self.iter_scopes())[1:] or [self]
            owner_scope = next((scope for scope in enclosing_scopes if name in scope.variables), enclosing_scopes[-1])
        owner_scope.variables[name] = value


class LazyExpression(Struct, eq=False):
    """A closure over an expression, which is reevaluated once a context table is available."""

    node: ast.expr
    scope: VariableScope
    cell: ParsedCell


class EstimatorValue(AbstractValue):
    """A model, transformer or meta-estimator. `taints` are those of its hyperparameters."""

    effect: str
    name: str
    parameters: dict[str, AbstractValue] = field(default_factory=dict)
    steps: list[AbstractValue] = field(default_factory=list)
    fitted_taints: TaintSet = NO_TAINTS
    fit: ModelFit | None = None
    is_known_model: bool = True
    # It keeps its fitted state when it, or an estimator that contains it, is fitted.
    is_frozen: bool = False
    estimator_id: int = field(default_factory=get_next_id)


class NetworkValue(AbstractValue):
    """A neural network that is trained by an explicit loop. `taints` are the model selections applied to it."""

    name: str
    # The loop nesting depth at its construction. A deeper loop iterates over its epochs.
    loop_depth: int
    fit: ModelFit | None = None
    estimator_id: int = field(default_factory=get_next_id)
    # The Keras model that it stands for, which receives its fits.
    estimator: EstimatorValue | None = None


class SplitterValue(AbstractValue):
    """A cross-validation splitter, such as `KFold`."""

    method: SplitMethod
    location: Location
    # Equal for splitters that partition the same rows identically. None if each use draws other folds.
    key: object
    has_single_fold: bool = False
    # The split that reserves final test rows. The folds cover only its training subset.
    holdout: SplitOperation | None = None


NONE_VALUE = ConstantValue(None)


def create_unknown(taints: TaintSet = NO_TAINTS) -> DataValue:
    """Return an unknown object with a new row source."""
    return DataValue(create_row_set(), taints=taints)


def create_aggregate(taints: TaintSet = NO_TAINTS, data_kind: DataKind = "aggregate") -> DataValue:
    """Return a value with no per-row entries, such as a scalar or a statistic."""
    return DataValue(create_row_set(), data_kind, taints=taints)


def with_taints[V: AbstractValue](value: V, taints: TaintSet) -> V:
    """Return `value` if it already has `taints`, and otherwise a copy with them added."""
    return value if taints <= value.taints else replace(value, taints=value.taints | taints)


def with_taint[V: AbstractValue](value: V, taint: Taint) -> V:
    """Return `value` if it already has `taint`, and otherwise a copy with it added."""
    return value if taint in value.taints else replace(value, taints=value.taints | {taint})


def map_taints(data: DataValue, convert: Callable[[TaintSet], TaintSet]) -> DataValue:
    """Return a copy of `data` with `convert` applied to its own taints and to those of each column."""
    columns = {name: convert(taints) for name, taints in data.column_taints.items()}
    return replace(data, column_taints=columns, taints=convert(data.taints), view_of=None)


def has_data_kind(value: AbstractValue | None, *data_kinds: DataKind) -> TypeGuard[DataValue]:
    """Return whether `value` is a data value of one of `data_kinds`."""
    return isinstance(value, DataValue) and value.data_kind in data_kinds
