"""Names the period of an incident, and adds it to a finding."""

from math import inf, nextafter
from pathlib import PurePath

from msgspec import Struct
from msgspec.structs import replace

from leakcheck.analysis.shift.incidents.incident import Incident, IncidentRows, locate_incident, rename_current_rows
from leakcheck.analysis.shift.periods import FileAxis, TimeAxis
from leakcheck.analysis.shift.sample_pairs import SamplePair
from leakcheck.core.grids import SECONDS_PER_DAY, to_datetime
from leakcheck.core.text import format_count, format_list, format_percent
from leakcheck.findings import Finding, Location

# A finding cites at most this many files.
MAX_CITED_FILES = 5


class IncidentDescription(Struct, frozen=True):
    """An incident, with its rows and the text of its first and last period."""

    incident: Incident
    rows: IncidentRows
    start_text: str
    end_text: str

    @property
    def period_phrase(self) -> str:
        """A phrase such as "from 2024-03-04 to 2024-03-10", "since 2024-03-04" or "in week_07.csv"."""
        if self.start_text == self.end_text:
            is_day = isinstance(axis := self.incident.scanner.axis, TimeAxis) and axis.time_column.is_datetime
            return f"{'on' if is_day else 'in'} {self.start_text}"
        return f"since {self.start_text}" if self.incident.is_ongoing else f"from {self.start_text} to {self.end_text}"

    @property
    def sample_pair(self) -> SamplePair:
        """The sample pair of the incident's rows, whose name for them includes the period."""
        pair = self.rows.sample_pair
        return rename_current_rows(pair, f"{pair.split_pair.current_name} {self.period_phrase}")

    def build_evidence(self) -> dict[str, object]:
        """Return the `evidence` entries that locate the incident, with the bounds of its rows."""
        evidence, axis = build_period_evidence(self.incident), self.incident.scanner.axis
        if isinstance(axis, TimeAxis) and self.rows.time_range:
            dates = [text.split()[0] for text in (self.start_text, self.end_text)]
            evidence["onset"], evidence["end"] = dates if axis.time_column.is_datetime else self.rows.time_range
        return {**evidence, "files": [PurePath(file.path).name for file in self.rows.files if file.path]}

    def add_to_finding(self, finding: Finding) -> Finding:
        """Return `finding` with the incident's extent, its evidence, and the file in which it starts."""
        scanner, files = self.incident.scanner, self.rows.files
        split_pair = scanner.sample_pair.split_pair
        fraction = self.rows.row_count / scanner.dataset.size(split_pair.current_segments)
        row_count = format_count(self.rows.row_count, "row")
        detail = f"that period holds {row_count}, {format_percent(fraction)} of {split_pair.current_name}"
        if len(scanner.dataset.get_split_files(split_pair.splits[-1])) > 1 and self.rows.time_range:
            detail += f", in {format_list([PurePath(file.name).name for file in files], 3)}"
        details = [detail, *["the shift grows gradually, so its onset is approximate"] * self.incident.run.is_gradual]
        return replace(
            finding,
            location=Location(files[0].path),
            related=tuple(Location(file.path, label="continues") for file in files[1:MAX_CITED_FILES]),
            details=(*details, *finding.details),
            evidence={**finding.evidence, **self.build_evidence()},
            incident_periods=((self.incident.run.periods.start, self.incident.run.periods.stop),),
        )


def build_period_evidence(incident: Incident) -> dict[str, object]:
    """Return the `evidence` entries of `incident` that need no pass over its rows."""
    axis, run = incident.scanner.axis, incident.run
    bounds: list[str] | list[float]
    if isinstance(axis, TimeAxis):
        times = [axis.grid.edges[run.periods.start], nextafter(axis.grid.edges[run.periods.stop], -inf)]
        bounds = (
            [to_datetime(time // 1).date().isoformat() for time in times] if axis.time_column.is_datetime else times
        )
    else:
        assert isinstance(axis, FileAxis)
        files = [axis.files[list(axis.file_periods).index(run.periods[index])] for index in (0, -1)]
        bounds = [PurePath(file.name).name for file in files]
    return {
        "onset": bounds[0],
        "end": bounds[1],
        "pattern": "gradual" if run.is_gradual else "step" if incident.is_ongoing else "temporary",
        "period_rows": incident.row_count,
        "distance": incident.distance,
        "p_value": run.p_value,
        "design_effect": run.design_effect,
    }


def describe_incident(incident: Incident, seed: int) -> IncidentDescription:
    """Locate `incident`, and format its bounds no more precisely than its periods."""
    axis, rows = incident.scanner.axis, locate_incident(incident, seed)
    if not (isinstance(axis, TimeAxis) and rows.time_range):
        return IncidentDescription(incident, rows, *(PurePath(rows.files[index].name).name for index in (0, -1)))
    texts = [axis.time_column.format_time(time) for time in rows.time_range]
    if axis.time_column.is_datetime and axis.grid.step >= SECONDS_PER_DAY:
        texts = [text.split()[0] for text in texts]
    return IncidentDescription(incident, rows, *texts)
