"""The taints that rules read. A taint records a step that a value depends on."""

from collections.abc import Iterable
from itertools import count
from typing import Literal

from msgspec import Struct, field

from leakcheck.findings import Location, Severity
from leakcheck.flow.row_sets import RowSet

get_next_id = count().__next__


class Taint(Struct, frozen=True, eq=False):
    """A dataflow label that propagates to every value derived from the one that carries it."""


TaintSet = frozenset[Taint]
NO_TAINTS: TaintSet = frozenset()

type FittedStateKind = Literal[
    "preprocessing", "supervised-step", "vocabulary", "filter", "resampling", "undersampling"
]
# The kind of state that a described call fits, by its `does` effect.
FITTED_KIND_BY_EFFECT: dict[str, FittedStateKind] = {
    "preprocessing": "preprocessing",
    "clusters": "preprocessing",
    "supervised-step": "supervised-step",
    "vocabulary": "vocabulary",
    "resampling": "resampling",
    "undersampling": "undersampling",
}


class FittedState(Taint, frozen=True):
    """State that was fitted on `rows`, such as a mean, a vocabulary or a resampler's draw."""

    kind: FittedStateKind
    name: str
    location: Location
    rows: RowSet
    # The columns that it read. It is supervised if one of them is the target.
    columns: frozenset[str] = frozenset()
    # The group-by columns, if it was fitted per group.
    group_columns: frozenset[str] = frozenset()
    # The maximum severity of a finding about it.
    max_severity: Severity = "error"
    # For a resampling: whether the copies of each row are consecutive.
    has_adjacent_copies: bool = False
    # The enclosing conditions that may never hold, such as a test of an unknown setting.
    guards: frozenset[Location] = frozenset()


class MultivariateImputation(Taint, frozen=True):
    """An imputer that fills each column from the other columns of the same row."""

    name: str
    location: Location


class AssumedLink(Taint, frozen=True):
    """The value is linked to its origin by a guess, such as a file name that matches under an unknown directory."""


class ModelSelection(Taint, frozen=True):
    """A decision that depends on the scores of models on `rows`.

    The `method` is one of:
    - best: a comparison of scores.
    - sweep: the scores of many settings, for a person to choose from.
    - search: a tuner's cross-validation.
    - stopping: early stopping.
    - threshold: a decision threshold that is a statistic of the model's outputs, such as a percentile.
    - watched: a score that is displayed during training, and never acted on.
    """

    method: Literal["best", "sweep", "search", "stopping", "threshold", "watched"]
    name: str
    location: Location
    rows: RowSet
    train_rows: RowSet
    # Whether it used cross-validation rather than one held-out set.
    is_cross_validated: bool = False
    sequence_number: int = field(default_factory=get_next_id)
    # In a loop over epochs, the number of the fit. An earlier score of one epoch also follows the previous epoch.
    epoch_sequence_number: int | None = None


type TemporalKind = Literal["dated", "ordered", "lag", "ahead", "backward-fill", "interpolation", "smoothing", "period"]
# The pseudo-column among group-by columns that marks the groups as periods of time, such as days.
PERIOD_KEY = "\2period"


class TemporalTaint(Taint, frozen=True):
    """An operation that depends on the time order of rows, or shows that they have one."""

    # dated: parsed as dates. ordered: sorted or indexed by time. lag: reads earlier rows. ahead: reads later rows.
    # smoothing: a transform of a whole series. period: a statistic of a period that is complete only at its end.
    kind: TemporalKind
    name: str
    location: Location
    columns: frozenset[str] = frozenset()
    # False if the tainted column may have been dropped.
    is_certain: bool = True
    # Whether it is a window that includes the current row.
    is_window: bool = False
    # The length of the windows, if each becomes a row and the length is known.
    window_size: int | None = None
    # The group-by columns, if it reads only rows of the same group.
    group_columns: frozenset[str] = frozenset()
    # The rows that it read, if it affects only the scores of those rows.
    rows: RowSet | None = None
    # Whether the tainted columns were guessed, as those of a joined table with an unknown schema are.
    is_column_guessed: bool = False
    # For a negative shift, the number of rows that it reads ahead. Infinite if that is not a constant.
    lead_row_count: float = 0


def list_taints[T: Taint](taints: Iterable[Taint], taint_type: type[T]) -> list[T]:
    """Return the members of `taints` that are instances of `taint_type`."""
    return [taint for taint in taints if isinstance(taint, taint_type)]
