"""Runs one peer's drift tests on each week of saved streams. Run it with that peer's interpreter.

peer_periods.py PEER STREAMS_DIRECTORY OUTPUT_PATH

Each stream is a directory with reference.parquet and deploy.parquet. The output gives its drift scores by column and
method, one per week, with higher values for more drift.
"""

import json
import sys
import warnings
from pathlib import Path

import pandas as pd

Scores = dict[str, list[float]]


def score_nannyml(reference: pd.DataFrame, deploy: pd.DataFrame, names: list[str]) -> Scores:
    """Return the default Jensen-Shannon distances, and missing rates if any value is missing."""
    import nannyml

    options = {"column_names": names, "timestamp_column_name": "at", "chunk_period": "W"}
    drift = nannyml.UnivariateDriftCalculator(**options).fit(reference).calculate(deploy)
    table = drift.filter(period="analysis").to_df()
    scores = {f"{name}:distance": table[name, "jensen_shannon", "value"].tolist() for name in names}
    missing = nannyml.MissingValuesCalculator(**options).fit(reference).calculate(deploy)
    table = missing.filter(period="analysis").to_df()
    return scores | {f"{name}:missing": table[name, "value"].tolist() for name in names}


def score_evidently(reference: pd.DataFrame, deploy: pd.DataFrame, names: list[str]) -> Scores:
    """Return the distances of the default tests, called without the cost of a report, and missing rates."""
    from evidently.legacy.calculations.stattests import get_stattest
    from evidently.legacy.core import ColumnType

    weeks, scores = [week for _, week in deploy.groupby(deploy["at"].dt.to_period("W"))], {}
    for name in names:
        kind = ColumnType.Numerical if pd.api.types.is_numeric_dtype(reference[name]) else ColumnType.Categorical
        known = reference[name].dropna()
        test = get_stattest(known, weeks[0][name].dropna(), kind, None)
        scores[f"{name}:distance"] = [float(test(known, week[name].dropna(), kind, None).drift_score) for week in weeks]
        scores[f"{name}:missing"] = [float(week[name].isna().mean()) for week in weeks]
    return scores


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    peer, streams_directory, output_path = sys.argv[1:]
    score_stream, results = {"nannyml": score_nannyml, "evidently": score_evidently}[peer], {}
    for directory in sorted(Path(streams_directory).iterdir()):
        frames = [pd.read_parquet(directory / f"{name}.parquet") for name in ("reference", "deploy")]
        results[directory.name] = score_stream(*frames, [name for name in frames[1] if name != "at"])
    Path(output_path).write_text(json.dumps(results))
