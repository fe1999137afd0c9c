"""The spec under which one entry of `sources` is read as a table of its own."""

from collections.abc import Sequence

from msgspec.structs import replace

from leakcheck.spec.model import DataSettings, Spec
from leakcheck.spec.origin import KeyPath

# For each key of the derived spec, the key of the source that its errors point to.
_SOURCE_KEYS = {"data": "path", "time": "time", "outcome_time": "available_at", "known_in_advance": "key"}


def build_source_spec(spec: Spec, name: str, text_columns: Sequence[str] = ()) -> Spec:
    """Return a spec whose training rows are the source `name`. `text_columns` are read as strings."""
    settings = spec.sources[name]
    line_numbers: dict[KeyPath, int] = {
        (key,): line
        for key, source_key in _SOURCE_KEYS.items()
        if (line := spec.origin.locate_key("sources", name, source_key).line)
    }
    return Spec(
        data=DataSettings(train=settings.path),
        id=tuple(text_columns),
        time=settings.time,
        outcome_time=settings.available_at,
        # This key requires the columns, and leaves their types to be inferred.
        known_in_advance=settings.key.source_columns,
        # These options locate the table within the audited files.
        read=replace(spec.read, sheet=None, header_row=None, units_row=None, totals_row=None),
        origin=replace(spec.origin, line_numbers=line_numbers),
    )
