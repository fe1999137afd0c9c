"""Runs one peer's audit and writes its HTML report. Run it with that peer's interpreter.

peer_audit.py PEER TRAIN TEST REPORT
"""

import sys

import pandas as pd

peer, *paths, report_path = sys.argv[1:]
train, test = (pd.read_csv(path) if path.endswith(".csv") else pd.read_parquet(path) for path in paths)

if peer == "evidently":
    from evidently import Report
    from evidently.presets import DataDriftPreset

    Report([DataDriftPreset()]).run(test, train).save_html(report_path)
else:
    from deepchecks.tabular import Dataset
    from deepchecks.tabular.suites import train_test_validation

    categories = list(train.select_dtypes("object"))
    datasets = [Dataset(frame, label="y", cat_features=categories) for frame in (train, test)]
    train_test_validation().run(*datasets).save_as_html(report_path)
