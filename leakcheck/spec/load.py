"""Loads and validates a spec from a file, from Python arguments or flags, or from both."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from leakcheck.core.errors import format_suggestion
from leakcheck.spec import catalog
from leakcheck.spec.conversion import convert_struct, convert_value, require_mapping
from leakcheck.spec.databases import DataLocation, serialize_location
from leakcheck.spec.model import DATA_SOURCE_KEYS, FRAME_PLACEHOLDER, DataSettings, Spec
from leakcheck.spec.origin import KeyPath, SpecOrigin
from leakcheck.spec.pipeline import MAX_PIPELINE_STEPS
from leakcheck.spec.sources import format_frame_key
lazy from leakcheck.spec.document import read_yaml_document

DEFAULT_SPEC_NAME = "leakcheck.yaml"


def resolve_spec_path(path: Path) -> Path:
    """Return `path`, or the default spec inside it if it is a directory."""
    if not path.is_dir():
        return path
    yaml_path = path / DEFAULT_SPEC_NAME
    yml_path = yaml_path.with_suffix(".yml")
    return yml_path if yml_path.exists() and not yaml_path.exists() else yaml_path


def load_spec_with_frames(path: Path | None, keys: Mapping[str, Any]) -> tuple[Spec, dict[str, Any]]:
    """Like `load_spec`, but a data key or a source's `path` may hold a frame. Returns the spec and frames by key."""
    flat_keys = {**keys, **require_mapping(keys.get("data") or {}, ("data",), SpecOrigin())}
    overrides = {key: value for key, value in flat_keys.items() if key != "data" and value is not None}
    frames: dict[str, Any] = {}

    def convert_location(value: Any, frame_key: str) -> Any:
        if not _is_path_argument(value):
            frames[frame_key] = value
            return FRAME_PLACEHOLDER
        # A spec's paths are relative to its directory, and an argument's to the working directory.
        locations = convert_value(value, tuple[DataLocation, ...], (frame_key,), SpecOrigin())
        return [serialize_location(location, str if path is None else _to_absolute_name) for location in locations]

    overrides |= {key: convert_location(overrides[key], key) for key in DATA_SOURCE_KEYS if key in overrides}
    if isinstance(sources := overrides.get("sources"), Mapping):
        overrides["sources"] = {
            name: {**settings, "path": convert_location(settings["path"], format_frame_key(name))}
            if isinstance(settings, Mapping) and settings.get("path") is not None
            else settings
            for name, settings in sources.items()
        }
    return load_spec(path, overrides), frames


def _to_absolute_name(name: str) -> str:
    return str(Path(name).absolute())


def _is_path_argument(value: object) -> bool:
    return all(
        isinstance(item, str | os.PathLike)
        or (isinstance(item, dict) and bool({"database", "database_env"} & item.keys()))
        for item in (value if isinstance(value, list | tuple) else [value])
    )


def load_spec(path: Path | None, overrides: Mapping[str, Any] | None = None) -> Spec:
    """Return the spec at `path`, if any, with `overrides` applied. They may hold the keys of `data` directly."""
    document, origin = _read_document(path)
    for key, value in (overrides or {}).items():
        if key in DataSettings.__struct_fields__:
            document["data"] = {**require_mapping(document.get("data") or {}, ("data",), origin), key: value}
        else:
            document[key] = value
    if isinstance(predictions := document.get("predictions"), str | list | tuple):
        columns = convert_value(predictions, tuple[str, ...], ("predictions",), origin)
        document["predictions"] = {column: column for column in columns}
    rules = require_mapping(document.get("rules") or {}, ("rules",), origin)
    document["rules"] = {name: _normalize_rule_setting(name, setting, origin) for name, setting in rules.items()}
    spec = convert_struct(document, Spec, (), origin, origin=origin)
    for index, entry in enumerate(spec.accept):
        _validate_rule_name(entry.rule, ("accept", index, "rule"), origin)
    if len(spec.pipeline) > MAX_PIPELINE_STEPS:
        problem = f"`pipeline` has over {MAX_PIPELINE_STEPS} steps. List only those that learn or split."
        raise origin.build_error(("pipeline",), problem)
    _validate_layout(spec)
    _validate_target_role(spec)
    return spec


def _read_document(path: Path | None) -> tuple[dict[str, Any], SpecOrigin]:
    if path is None:
        return {}, SpecOrigin()
    document, origin = read_yaml_document(resolve_spec_path(path), repeatable_key="accept")
    return require_mapping(document, (), origin), origin


def _normalize_rule_setting(name: str, setting: Any, origin: SpecOrigin) -> dict[str, Any]:
    """Convert `setting`, a severity or a mapping with thresholds, to the fields of `RuleSetting`."""
    key_path = ("rules", name)
    _validate_rule_name(name, key_path, origin)
    thresholds = dict(setting) if isinstance(setting, Mapping) else {"severity": setting}
    severity = thresholds.pop("severity", None)
    valid_thresholds = catalog.load_rule(name).thresholds
    for key, value in thresholds.items():
        if key not in valid_thresholds:
            hint = format_suggestion(str(key), ["severity", *valid_thresholds])
            raise origin.build_error((*key_path, key), f"{name} has no threshold {key!r}. {hint}")
        if not 0 <= convert_value(value, float, (*key_path, key), origin) < float("inf"):
            raise origin.build_error((*key_path, key), f"the threshold `{key}` must be a number, 0 or more.")
    return {"severity": severity, "thresholds": thresholds}


def _validate_rule_name(name: str, key_path: KeyPath, origin: SpecOrigin) -> None:
    if name not in catalog.list_rule_names():
        raise origin.build_error(
            key_path, f"there is no rule called {name!r}. {format_suggestion(name, catalog.list_rule_names())}"
        )


def _validate_layout(spec: Spec) -> None:
    data, build_error = spec.data, spec.origin.build_error
    if data.table and (data.train or data.validation):
        raise build_error(("data", "table"), "`table` replaces `train` and `validation`. Keep one layout.")
    if data.split_column and not data.table:
        raise build_error(("data", "split_column"), "`split_column` divides one table. Name it under `data.table`.")
    if (data.validation or data.test or data.deploy or data.fold_column) and not (data.train or data.table):
        raise build_error(("data",), "there are no training rows to compare with. Add `train` or `table`.")
    if spec.backtests and not spec.time:
        raise build_error(("backtests",), "`backtests` need `time`, the column that says when each prediction is made.")
    if spec.horizon and not spec.time:
        raise build_error(("horizon",), "`horizon` needs `time`, the column that says when each prediction is made.")


def _validate_target_role(spec: Spec) -> None:
    for name, key_path, role in spec.iter_declared_columns():
        if name == spec.target and role not in ("target", "unused"):
            raise spec.origin.build_error(
                key_path, f"{name!r} is the target, so `{key_path[0]}` must name another column."
            )
