"""The check reports each kind of drift. These tests need the extra `calls`, and so are not in tests/."""

import description_checks
import pytest
import signature_files
from msgspec.structs import replace

from leakcheck.flow.signatures import PARAMETER_ALIASES

find_descriptions = signature_files.find_descriptions


def list_problem_names():
    return {problem.partition(": ")[0] for problem in description_checks.iter_description_problems()}


def test_ignored_training_parameter_is_reported(monkeypatch):
    monkeypatch.setitem(PARAMETER_ALIASES, "eval_set", ("evals", "valid_sets"))
    assert list_problem_names() >= {
        "lightgbm.LGBMClassifier.fit(eval_X)",
        "sklearn.ensemble.HistGradientBoostingRegressor.fit(X_val)",
    }


def test_undescribed_calls_are_reported(monkeypatch):
    names = {"pandas.col", "polars.selectors.numeric", ".rolling_var", "sklearn.frozen.FrozenEstimator"}
    monkeypatch.setattr(
        description_checks, "find_descriptions", lambda name: [] if name in names else find_descriptions(name)
    )
    assert list_problem_names() == names


@pytest.mark.parametrize(
    ("name", "changes", "expected_suffix"),
    [
        ("lightgbm.train", {"takes": ("X",)}, "(X)"),
        ("lightgbm.cv", {"assume": {"shuffle": 0}}, "(shuffle)"),
        ("sklearn.impute.SimpleImputer", {"when": {"method": ("constant",)}}, "(method)"),
        ("sklearn.neighbors.KNeighborsTransformer", {"does": "model"}, ""),
        ("sklearn.metrics.pairwise.rbf_kernel", {"does": "metric"}, ""),
    ],
)
def test_wrong_description_is_reported(monkeypatch, name, changes, expected_suffix):
    def find_changed_descriptions(other_name):
        return [replace(entry, **changes) if other_name == name else entry for entry in find_descriptions(other_name)]

    monkeypatch.setattr(description_checks, "find_descriptions", find_changed_descriptions)
    assert list_problem_names() == {name + expected_suffix}


def test_changed_default_is_reported(monkeypatch, tmp_path):
    for stem, text in signature_files.generate_signature_files().items():
        (tmp_path / f"{stem}.txt").write_text(text.replace("\nKFold(n_splits=5", "\nKFold(n_splits=3"))
    monkeypatch.setattr(signature_files, "SIGNATURES_DIRECTORY", tmp_path)
    outdated, missing = signature_files.iter_signature_differences()
    assert "outdated: KFold(n_splits=3" in outdated
    assert "missing: KFold(n_splits=5" in missing
