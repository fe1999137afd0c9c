"""The table of all rows that findings flag."""

from collections.abc import Collection, Sequence

import numpy as np
from msgspec.structs import asdict
lazy import pandas as pd

from leakcheck.findings import Finding, FlaggedRows
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.row_references import locate_rows

FLAGGED_ROW_DTYPES = {
    "rule": "string",
    "split": "string",
    "row": "Int64",
    "other_split": "string",
    "other_row": "Int64",
    "path": "string",
    "file_row": "Int64",
    "other_path": "string",
    "other_file_row": "Int64",
    "reason": "string",
    "distance": "Float64",
    "kind": "string",
    "similarity": "Float64",
}


def build_flagged_rows_frame(findings: Sequence[Finding], dataset: Dataset | None) -> pd.DataFrame:
    """Return one row per finding and flagged row, with the columns of `FLAGGED_ROW_DTYPES`."""
    frames = [
        _build_finding_frame(finding, finding.flagged, dataset) for finding in findings if finding.flagged and dataset
    ]
    return pd.concat([_apply_schema(frame) for frame in frames or [pd.DataFrame()]], ignore_index=True)


def _apply_schema(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.reindex(columns=list(FLAGGED_ROW_DTYPES)).astype(FLAGGED_ROW_DTYPES)


def _build_finding_frame(finding: Finding, flagged: FlaggedRows, dataset: Dataset) -> pd.DataFrame:
    frame = _build_reference_frame(dataset, flagged.positions)
    if flagged.partners is not None:
        frame = frame.join(_build_reference_frame(dataset, flagged.partners).add_prefix("other_"))
    frame["rule"] = finding.rule
    frame["reason"] = ", ".join(finding.columns) if flagged.reasons is None else np.asarray(flagged.reasons, object)
    if flagged.distances is not None:
        frame["distance"] = np.asarray(flagged.distances, float)
    if flagged.similarities is not None:
        frame["similarity"] = np.asarray(flagged.similarities, float)
        frame["distance"] = (1 - frame["similarity"]).round(3)
    if flagged.kinds is not None:
        frame["kind"] = np.asarray(flagged.kinds, object)
    return frame.sort_values(["split", "row"], kind="stable")


def _build_reference_frame(dataset: Dataset, positions: Collection[int]) -> pd.DataFrame:
    return pd.DataFrame(asdict(locate_rows(dataset, np.asarray(positions, np.int64))))
