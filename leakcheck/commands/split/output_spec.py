"""Builds the spec that audits the files of a split."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from leakcheck.commands.split.assignment import SplitScheme
from leakcheck.core.uris import is_uri, redact_uri
from leakcheck.spec.databases import serialize_location
from leakcheck.spec.model import FRAME_PLACEHOLDER, Spec
from leakcheck.spec.sources import SourceSettings

# The keys that the new spec copies unchanged.
_COPIED_KEYS = ("target", "predicts", "group", "id", "time", "outcome_time", "feature_times", "known_in_advance")
_OMITTED_KEYS = ("code", "pipeline", "calls", "predictions")
# The output files are UTF-8, with only a header and the data rows.
_OMITTED_READ_KEYS = ("encoding", "sheet", "header_row")


def build_output_spec(
    spec: Spec, scheme: SplitScheme, data: Mapping[str, str], is_delimited: bool, directory: Path
) -> dict[str, Any]:
    """Return the new spec, which will be in `directory`, as a YAML-ready dict. `data` is its `data` key."""
    stale_columns = (spec.data.split_column, spec.data.fold_column, *spec.predictions.values())
    read_options = {key: value for key, value in asdict(spec.read).items() if key not in _OMITTED_READ_KEYS}
    if is_delimited:
        # Any row may now be the first or the last, and must not be detected as a units or totals row.
        read_options |= {"header_row": spec.read.header_row and 1, "units_row": False, "totals_row": False}
    else:
        read_options |= {"units_row": None, "totals_row": None}
    document = {
        "data": dict(data),
        **{key: getattr(spec, key) for key in _COPIED_KEYS},
        "sources": {name: _serialize_source(settings, spec, directory) for name, settings in spec.sources.items()},
        "horizon": spec.horizon and str(spec.horizon),
        "not_features": [*spec.not_features, *filter(None, stale_columns)],
        "gap": scheme.gap and str(scheme.gap),
        "text_model": spec.text_model and _rebase_text_model(spec.text_model, spec, directory),
        "read": {key: value for key, value in read_options.items() if value is not None},
        "rules": {
            name: _drop_empty_values({"severity": setting.severity}) | setting.thresholds
            for name, setting in spec.rules.items()
        },
        "accept": [_drop_empty_values(asdict(entry)) for entry in spec.accept],
        "false_alarm_rate": spec.false_alarm_rate != Spec().false_alarm_rate and spec.false_alarm_rate,
    }
    return _drop_empty_values(document)


def _serialize_source(settings: SourceSettings, spec: Spec, directory: Path) -> dict[str, Any]:
    """Return `settings` with its relative paths rebased to `directory`. A frame has no path."""

    def rebase_path(path: str) -> str:
        if path.startswith("~") or Path(path).is_absolute():
            return path
        return os.path.relpath(spec.origin.directory.resolve() / path, directory.resolve())

    paths = [
        redact_uri(location)
        if isinstance(location, str) and is_uri(location)
        else serialize_location(location, rebase_path)
        for location in settings.path
        if location != FRAME_PLACEHOLDER
    ]
    key = dict(zip(settings.key.source_columns, settings.key.table_columns, strict=True))
    return _drop_empty_values({"path": paths, "key": key, "time": settings.time, "available_at": settings.available_at})


def _rebase_text_model(name: str, spec: Spec, directory: Path) -> str:
    """Return a relative model directory rebased to `directory`, and any other `name` unchanged."""
    path = spec.origin.directory.resolve() / name
    return os.path.relpath(path, directory.resolve()) if path.is_dir() and not Path(name).is_absolute() else name


def _drop_empty_values(keys: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value}


def list_omitted_keys(spec: Spec) -> list[str]:
    """Return the keys of `spec` that the new spec omits. Their rules do not run until the user sets them again."""
    keys = {"data.deploy": spec.data.deploy} | {key: getattr(spec, key) for key in _OMITTED_KEYS}
    return list(_drop_empty_values(keys))
