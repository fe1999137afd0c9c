"""The records that the interpreter keeps for each loop, and for each call of a network."""

from collections.abc import Sequence

from msgspec import Struct, field

from leakcheck.findings import Location
from leakcheck.flow.graph import ModelFit
from leakcheck.flow.python.values import AbstractValue, DataValue, NetworkValue
from leakcheck.flow.row_sets import RowSource, SplitOperation
from leakcheck.flow.taints import get_next_id


class ForwardPass(Struct, eq=False):
    """One call of a network."""

    network: NetworkValue
    # The fit that its predictions and evaluations are attributed to.
    fit: ModelFit
    features: DataValue
    location: Location
    # The number of enclosing branch conditions that could not be decided statically.
    condition_depth: int
    target: AbstractValue | None = None
    # Whether `features` are exactly the training rows, if this is a training pass.
    is_certain: bool = True


class LoopState(Struct, eq=False):
    """What one loop iterates over, and what its body did that a later iteration depends on."""

    # The loop created the models, lists and row sources whose numbers are at least these.
    first_id: int = field(default_factory=get_next_id)
    first_source_number: int = field(default_factory=lambda: RowSource().sequence_number)
    # None while the loop is active.
    last_id: int | None = None
    elements: Sequence[AbstractValue] = ()
    is_unrolled: bool = False
    condition_depth: int = 0
    # The splits that hold out other rows in each iteration.
    varying_splits: list[SplitOperation] = field(default_factory=list)
    # The latest fit of each model that is older than the loop, and that keeps its weights when it is fitted again.
    continued_fits: list[ModelFit] = field(default_factory=list)
    # False if the body may reinitialize a model, or may leave the loop after one iteration.
    carries_weights: bool = True
    # The rows that the current iteration appended to each list, with the enclosing conditions.
    appended_rows: dict[AbstractValue, list[tuple[DataValue, list[object]]]] = field(default_factory=dict)
