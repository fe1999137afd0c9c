"""Heuristics on identifiers and strings, used only where the analysis of values is inconclusive."""

import re
from functools import lru_cache

# Every assignment tests its name, and a module has a few hundred names.
MAX_CACHED_MATCHES = 2048


def is_split_name(name: str) -> bool:
    """Return whether `name` refers to a training, validation or test set."""
    return _contains_pattern(r"train|test|valid|(?<![a-z])(val|dev)(?![a-z])", name)


def has_training_keyword(text: str) -> bool:
    """Return whether `text` refers to training or in-sample data."""
    return _contains_pattern(r"train|in.?sample|resubstitution", text)


def is_test_name(name: str) -> bool:
    """Return whether `name` refers to a test set. `latest` does not."""
    return _contains_pattern(r"(?<![a-z])(test|holdout)", name)


def is_validation_name(name: str) -> bool:
    """Return whether `name` refers to a validation set. `value` and `device` do not."""
    return _contains_pattern(r"(?<![a-z])[xy]?(val|valid|validation|dev)(?![a-z])", name)


def is_calendar_name(name: str) -> bool:
    """Return whether the column `name` is a property of the date alone, which is known in advance."""
    pattern = r"(is_?)?(\w+_)?(holiday|weekend|weekday|workday|workingday|day_?type|day_?of_?(week|month|year))s?"
    return bool(re.fullmatch(pattern + r"(_flag)?|dow|month|quarter|season", name, re.IGNORECASE))


def is_calendar_field_name(name: str) -> bool:
    """Return whether the column `name` is a field of a date or a time, whose range the calendar fixes."""
    pattern = r"(\w+_)?(year|yr|month|week|day|hour|minute|week_?of_?year)|time([ _]?(idx|index|step|elapsed))"
    return is_calendar_name(name) or (bool(re.fullmatch(pattern, name, re.IGNORECASE)) and "_per_" not in name.lower())


def is_size_name(name: str) -> bool:
    """Return whether the variable `name` holds the size of an array or a layer, such as a padded length."""
    return _contains_pattern(r"^(n|num|nb)_|(len|length|_size|_dim)$", name)


def is_identifier_name(name: str) -> bool:
    """Return whether the column `name` identifies an entity or a recording, rather than a category."""
    return bool(re.search(r"(?i:(?<![a-z])(id|batch|session)$)|[a-z]I[dD]$", name))


def is_regressor_name(name: str) -> bool:
    """Return whether the model class `name` needs a numeric target."""
    return _contains_pattern(r"Regressor$|^(LinearRegression|(Ridge|Lasso|ElasticNet)(CV)?|(Linear)?SVR)$", name)


def is_reinitializer_name(name: str) -> bool:
    """Return whether a call that involves `name` may give a model other weights."""
    return _contains_pattern(r"reset(?!_index|_state)|^(?!__).*init|(load|set)_(weights|state)|restore|clone", name)


def is_time_like_name(name: str) -> bool:
    """Return whether `name` may be a time column. This loose test is for a sort key."""
    return _contains_pattern(r"date|time|(?<![a-z])(ds|ts|day|week|month|period)(?![a-z])|_at$", name)


def is_date_name(name: str) -> bool:
    """Return whether `name` is a date column. This test is strict: `time_spent` and `days_since_date` are not."""
    return _contains_pattern(r"^((?!.*(since|until|from|to)_)\w+_)?(date|datetime|timestamp)$|^ds$", name)


@lru_cache(MAX_CACHED_MATCHES)
def _contains_pattern(pattern: str, text: str) -> bool:
    return bool(re.search(pattern, text, re.IGNORECASE))
