"""Runs one peer's shift tests, at their defaults, on saved splits. Run it with that peer's interpreter.

peer_shift.py PEER CASES_DIRECTORY OUTPUT_PATH
"""

import json
import sys
import warnings
from pathlib import Path

import pandas as pd

# The checks of the suite `train_test_validation` that test for distribution shift.
DEEPCHECKS_SHIFT_CHECKS = (
    "FeatureDrift",
    "LabelDrift",
    "MultivariateDrift",
    "NewCategoryTrainTest",
    "NewLabelTrainTest",
)


def run_evidently(train: pd.DataFrame, test: pd.DataFrame) -> dict[str, bool]:
    """Return whether Evidently reports drift in any column, and in the whole table."""
    from evidently import Report
    from evidently.metrics import DriftedColumnsCount

    # The headline metric of `DataDriftPreset`, which reports dataset drift if half of the columns drifted.
    drifted = Report([DriftedColumnsCount()]).run(test, train).dict()["metrics"][0]["value"]
    return {"Evidently, any column": drifted["count"] > 0, "Evidently, whole table": drifted["share"] >= 0.5}


def run_deepchecks(train: pd.DataFrame, test: pd.DataFrame) -> dict[str, bool]:
    """Return whether any shift check of Deepchecks fails."""
    from deepchecks.tabular import Dataset, Suite
    from deepchecks.tabular.suites import train_test_validation

    checks = [
        check for check in train_test_validation().checks.values() if type(check).__name__ in DEEPCHECKS_SHIFT_CHECKS
    ]
    categories = list(train.select_dtypes("object"))
    task = "binary" if train.y.nunique() == 2 else "regression"
    datasets = [Dataset(frame, label="y", cat_features=categories, label_type=task) for frame in (train, test)]
    result = Suite("shift", *checks).run(*datasets, with_display=False)
    if failed := [check.header for check in result.get_not_ran_checks() if "New Label" not in check.header]:
        raise RuntimeError(f"these checks did not run: {failed}")
    return {"Deepchecks": bool(result.get_not_passed_checks())}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    peer, cases_directory, output_path = sys.argv[1:]
    detect_shift = {"evidently": run_evidently, "deepchecks": run_deepchecks}[peer]
    alarms = {
        directory.name: detect_shift(pd.read_csv(directory / "train.csv"), pd.read_csv(directory / "test.csv"))
        for directory in Path(cases_directory).iterdir()
        if directory.is_dir()
    }
    Path(output_path).write_text(json.dumps(alarms))
