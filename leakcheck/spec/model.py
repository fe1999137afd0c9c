"""The types of a spec, and the properties derived from its keys."""

from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from leakcheck.spec.backtests import BacktestSettings
from leakcheck.spec.calls import CallDescription
from leakcheck.spec.databases import DataLocation
from leakcheck.spec.durations import Duration
from leakcheck.spec.origin import KeyPath, SpecOrigin
from leakcheck.spec.pipeline import PipelineStep
from leakcheck.spec.read_options import ReadOptions
from leakcheck.spec.sources import SourceSettings

SPLIT_NAMES = ("train", "validation", "test", "deploy")
# The keys of `data` that name files or hold frames.
DATA_SOURCE_KEYS = ("table", *SPLIT_NAMES)
# Represents, in `DataSettings`, a frame that was passed from Python.
FRAME_PLACEHOLDER = "<frame>"
# The `reason` in the `accept` block that the report offers to copy.
REASON_PLACEHOLDER = "say why it is harmless"


class DataSettings(Struct, frozen=True):
    """The spec's `data` key: the files of each split, or one table and the columns that divide it."""

    train: tuple[DataLocation, ...] = ()
    validation: tuple[DataLocation, ...] = ()
    test: tuple[DataLocation, ...] = ()
    deploy: tuple[DataLocation, ...] = ()
    table: tuple[DataLocation, ...] = ()
    split_column: str | None = None
    fold_column: str | None = None


class RuleSetting(Struct, frozen=True):
    """The user's overrides of one rule's severity and thresholds."""

    severity: Literal["ignore", "note", "warning", "error"] | None = None
    thresholds: dict[str, float] = field(default_factory=dict)


class AcceptedFinding(Struct, frozen=True):
    """Matches reviewed findings. With no `columns` or `splits`, it matches all findings of `rule`."""

    rule: str
    columns: tuple[str, ...] = ()
    splits: tuple[str, ...] = ()
    reason: str | None = None

    @property
    def has_placeholder_reason(self) -> bool:
        return (self.reason or "").strip().rstrip(".").casefold() == REASON_PLACEHOLDER


class Spec(Struct, frozen=True):
    """A validated spec. `KEY_DESCRIPTIONS` describes each field but `origin`."""

    data: DataSettings = DataSettings()
    target: str | None = None
    predicts: Literal["new-groups", "later-period", "both", "independent-rows"] | None = None
    group: tuple[str, ...] = ()
    id: tuple[str, ...] = ()
    time: str | None = None
    outcome_time: str | None = None
    feature_times: dict[str, str] = field(default_factory=dict)
    sources: dict[str, SourceSettings] = field(default_factory=dict)
    horizon: Duration | None = None
    known_in_advance: tuple[str, ...] = ()
    not_features: tuple[str, ...] = ()
    gap: Duration | None = None
    predictions: dict[str, str] = field(default_factory=dict)
    backtests: BacktestSettings | None = None
    text_model: str | None = None
    read: ReadOptions = ReadOptions()
    code: tuple[str, ...] = ()
    pipeline: tuple[PipelineStep, ...] = ()
    calls: tuple[CallDescription, ...] = ()
    rules: dict[str, RuleSetting] = field(default_factory=dict)
    accept: tuple[AcceptedFinding, ...] = ()
    false_alarm_rate: Annotated[float, Meta(gt=0, le=0.5)] = 0.01
    report: str | None = None
    origin: SpecOrigin = field(default_factory=SpecOrigin)

    @property
    def predicts_new_groups(self) -> bool:
        return self.predicts in ("new-groups", "both") if self.predicts else bool(self.group)

    @property
    def predicts_later_period(self) -> bool:
        return self.predicts in ("later-period", "both") if self.predicts else bool(self.time)

    @property
    def time_columns(self) -> tuple[str, ...]:
        names = (self.time, self.outcome_time, *self.feature_times.values())
        return tuple(dict.fromkeys(name for name in names if name))

    def iter_data_locations(self) -> Iterator[tuple[KeyPath, DataLocation]]:
        """Yield the key path and the value of each location under `sources`, and then under `data`."""
        for name, settings in self.sources.items():
            yield from ((("sources", name, "path", index), location) for index, location in enumerate(settings.path))
        for key in DATA_SOURCE_KEYS:
            yield from ((("data", key, index), location) for index, location in enumerate(getattr(self.data, key)))

    def iter_declared_columns(self) -> Iterator[tuple[str, KeyPath, str]]:
        """Yield (column name, key path, role) for each reference to a column."""
        for key in ("target", "time", "outcome_time"):
            if name := getattr(self, key):
                yield name, (key,), key
        for key in ("split_column", "fold_column"):
            if name := getattr(self.data, key):
                yield name, ("data", key), key
        roles_by_key = {"group": "group", "id": "id", "not_features": "unused", "known_in_advance": "feature"}
        for key, role in roles_by_key.items():
            for index, name in enumerate(getattr(self, key)):
                yield name, (key, index), role
        for feature, recorded_at in self.feature_times.items():
            yield feature, ("feature_times", feature), "feature"
            yield recorded_at, ("feature_times", feature), "feature_time"
        for model, name in self.predictions.items():
            yield name, ("predictions", model), "prediction"
