"""Infers `time`, `outcome_time` and `feature_times` from the date columns."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from leakcheck.commands.init import name_patterns
from leakcheck.commands.init.spec_template import MAX_ALTERNATIVES, InferredSetting, tokenize_name
from leakcheck.core.facts import Facts
from leakcheck.spec.quoting import quote_yaml
from leakcheck.stats.arrays import select_finite
from leakcheck.tables.columns import Column
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.profile import Profile
from leakcheck.tables.rows import Rows
from leakcheck.tables.sample import Sample

# Every prediction has a time, so a column with more missing values is not `time`.
MAX_MISSING_FRACTION = 0.05
# An outcome is later than its prediction, apart from a few data errors.
MIN_LATER_FRACTION = 0.95


def infer_time_roles(
    facts: Facts, unassigned: Mapping[str, Column], target: Iterable[str]
) -> Iterator[InferredSetting]:
    """Yield the time settings that the `unassigned` columns suggest. `target` holds the target's name, if any."""
    dataset, profile, rows = facts.get(Dataset), facts.get(Profile), facts.get(Sample).rows
    dates = [
        name
        for name, column in unassigned.items()
        if column.kind == "date" and name_patterns.BIRTH_WORDS.isdisjoint(tokenize_name(name))
    ]
    features = {tuple(tokenize_name(name)): name for name, column in unassigned.items() if column.kind != "date"}
    feature_times = {features[_extract_subject(name)]: name for name in dates if _extract_subject(name) in features}
    outcome_words = name_patterns.OUTCOME_TIME_WORDS.union(*map(tokenize_name, target)) - name_patterns.TIMESTAMP_WORDS
    outcome_times = [
        name
        for name in dates
        if name not in feature_times.values()
        and (outcome_words.intersection(tokenize_name(name)) or is_withheld(name, dataset, profile))
    ]
    complete_dates = [
        name
        for name in dates
        if is_in_every_split(name, dataset) and np.mean(rows.is_missing(name)) <= MAX_MISSING_FRACTION
    ]
    candidates = [
        name for name in complete_dates if name not in (*outcome_times, *feature_times.values())
    ] or complete_dates
    candidates.sort(key=lambda name: (not is_prediction_time_name(name), bool(_extract_subject(name))))
    if not candidates:
        yield from _infer_numeric_time(unassigned, dataset)
        return
    time, *alternatives = candidates

    def is_comparable(name: str) -> bool:
        """The audit rejects a comparison of timezone-aware with naive timestamps."""
        return name != time and unassigned[name].field.has_timezone == unassigned[time].field.has_timezone

    reason = "the most likely date" if len(dates) > 1 else "the only date"
    yield InferredSetting("time", [time], reason, time not in outcome_times, alternatives[:MAX_ALTERNATIVES])
    if later_dates := [
        name for name in (*outcome_times, *alternatives) if is_comparable(name) and is_later(rows, name, time)
    ]:
        reason = f"it comes after {quote_yaml(time)}"
        yield InferredSetting("outcome_time", later_dates[:1], reason, is_likely=later_dates[0] in outcome_times)
    if feature_times := {feature: name for feature, name in feature_times.items() if is_comparable(name)}:
        yield InferredSetting("feature_times", feature_times, "from the names")


def is_later(rows: Rows, name: str, other_name: str) -> bool:
    """Return whether the date `name` follows `other_name` in some rows, and precedes it in hardly any."""
    delays = select_finite(rows.get_numbers(name) - rows.get_numbers(other_name))
    return bool((delays > 0).any() and np.mean(delays >= 0) >= MIN_LATER_FRACTION)


def is_prediction_time_name(name: str) -> bool:
    """Return True for names like 'cutoff', 'snapshot_date' and 'as_of'."""
    tokens = tokenize_name(name)
    return not name_patterns.PREDICTION_TIME_WORDS.isdisjoint([*tokens, "".join(tokens[:2])])


def is_in_every_split(name: str, dataset: Dataset) -> bool:
    """Return whether every file has the column `name`. Deployment files are exempt."""
    return all(name in file.columns for file in dataset.table.files if file.source != "deploy")


def is_withheld(name: str, dataset: Dataset, profile: Profile) -> bool:
    """Return whether `name` is missing in all test rows or all deployment rows, as is usual for a target."""
    held_out_splits = filter(None, map(dataset.layout.parts_of, ("test", "deploy")))
    return any(profile.blank(name, segments) == dataset.size(segments) for segments in held_out_splits)


def _extract_subject(name: str) -> tuple[str, ...]:
    """Return the tokens of what a date column refers to: `creatinine_measured_at` gives creatinine."""
    stop_words = name_patterns.TIMESTAMP_WORDS | {"measured", "recorded", "taken", "updated", "of"}
    return tuple(token for token in tokenize_name(name) if token not in stop_words)


def _infer_numeric_time(unassigned: Mapping[str, Column], dataset: Dataset) -> Iterator[InferredSetting]:
    """Suggest a numeric column as `time`. It is never marked as likely, since such a number is often a duration."""
    for name, column in unassigned.items():
        is_period = tokenize_name(name) in (["year"], ["period"], ["timestamp"], ["date"])
        if is_period and column.storage_type == "number" and is_in_every_split(name, dataset):
            yield InferredSetting("time", [name], "from its name, though it holds plain numbers", is_likely=False)
            return
