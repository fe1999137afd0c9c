"""Matches the names of tables and files to the spec's `sources`, and names the columns that are not features."""

import re

from leakcheck.spec.databases import DataLocation
from leakcheck.spec.model import Spec


def get_table_name(text: str) -> str:
    """Return the name of the table in a file, a directory or a glob, such as `orders` for `data/orders/*.csv`."""
    stems = [component.partition(".")[0] for component in re.split(r"[/\\]", text.lower())]
    return next((stem for stem in reversed(stems) if stem and "*" not in stem), "")


def find_source(spec: Spec, text: str, qualified_name: str = "") -> str | None:
    """Return the name of the source that the table or path `text` refers to, by that name or by its `path`."""
    table_name = get_table_name(text)
    by_name = [name for name in spec.sources if name.lower() in (table_name, qualified_name.lower())]
    by_path = [
        name for name, source in spec.sources.items() if table_name in map(_get_location_table_name, source.path)
    ]
    return next(iter(by_name + by_path), None) if table_name else None


def _get_location_table_name(location: DataLocation) -> str:
    return get_table_name(location) if isinstance(location, str) else location.identifiers[-1].lower()


def list_label_names(spec: Spec) -> frozenset[str]:
    """Return the lowercase names of the audited table's keys, times and target."""
    keys = [name for source in spec.sources.values() for name in source.key.table_columns]
    names = [spec.target, spec.time, spec.outcome_time, *spec.group, *spec.id, *keys]
    return frozenset(name.lower() for name in names if name)


def list_exempt_names(spec: Spec) -> frozenset[str]:
    """Return the lowercase names of the columns that may read the future."""
    names = [*spec.not_features, *spec.known_in_advance, spec.data.split_column, spec.data.fold_column]
    names += [*spec.feature_times.values(), *spec.predictions.values()]
    return list_label_names(spec).union(name.lower() for name in names if name)
