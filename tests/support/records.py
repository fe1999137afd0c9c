"""Generators of synthetic records, and helpers that plant duplicates across splits."""

import numpy as np
import pandas as pd

import leakcheck

RULES = ["duplicate-rows", "linked-records", "group-overlap"]


def audit_overlap(train=None, test=None, **settings):
    """Audit with the overlap rules unless `settings` has `select`, and assert that no rule failed internally."""
    tables = {"train": train, "test": test} if train is not None else {}
    report = leakcheck.audit(**tables, **{"select": RULES, **settings})
    assert not report.faults
    return report


def get_finding_summaries(report):
    """Return the set of (rule, severity) pairs."""
    return {(finding.rule, finding.severity) for finding in report.findings}


def split_frame(frame):
    """Return the first 75% of the rows and the rest."""
    train_count = len(frame) * 3 // 4
    return frame[:train_count].reset_index(drop=True), frame[train_count:].reset_index(drop=True)


def shuffle_rows(rng, frame):
    """Return `frame` in random order, with a new index."""
    return frame.iloc[rng.permutation(len(frame))].reset_index(drop=True)


def split_with_duplicates(frame, duplicate_count, perturb=lambda rows: rows):
    """Return train and test, with the first `duplicate_count` rows of train perturbed and prepended to test."""
    train, test = split_frame(frame)
    return train, pd.concat([perturb(train[:duplicate_count].copy()), test], ignore_index=True)


def compute_precision_recall(report, duplicate_count):
    """Return the precision and recall of the flagged pairs, for splits from `split_with_duplicates`."""
    rows = report.rows[report.rows.rule != "group-overlap"]
    true_positive_count = ((rows.row == rows.other_row) & (rows.row <= duplicate_count)).sum()
    return true_positive_count / max(len(rows), 1), true_positive_count / duplicate_count


def generate_measurements(rng, row_count, column_count=10):
    """Return independent standard normal columns x0, x1, ..."""
    return pd.DataFrame(rng.normal(size=(row_count, column_count))).add_prefix("x")


def generate_orders(rng, row_count):
    """Return independent rows of numbers, missing values and one category."""
    return pd.DataFrame(
        {
            "amount": rng.gamma(2, 50, row_count).round(2),
            "weight": rng.normal(20, 4, row_count).round(2),
            "distance": np.where(rng.random(row_count) < 0.2, np.nan, rng.gamma(3, 90, row_count).round(1)),
            "discount": rng.random(row_count).round(3),
            "items": rng.poisson(6, row_count),
            "depot": rng.choice(["north gate", "old harbour", "city"], row_count),
        }
    )


def generate_words(rng, shape, vocabulary_size):
    """Return an array of `shape` random words with Zipf-like frequencies."""
    letters = rng.choice(list("abcdefghiklmnoprstuvw"), (vocabulary_size, 8))
    vocabulary = np.array(["".join(word[: rng.integers(6, 9)]) for word in letters])
    weights = 1 / np.arange(3, vocabulary_size + 3)
    return rng.choice(vocabulary, shape, p=weights / weights.sum())


def generate_people(rng, row_count):
    """Return independent rows of names, a birth date and a height."""
    return pd.DataFrame(
        {
            "given": generate_words(rng, row_count, 300),
            "family": generate_words(rng, row_count, 1500),
            "street": generate_words(rng, row_count, 900),
            "born": pd.Timestamp("1940-01-01") + pd.to_timedelta(rng.integers(0, 22_000, row_count), "D"),
            "height": rng.normal(170, 9, row_count).round(1),
        }
    )


def generate_texts(rng, row_count):
    """Return one text column, with 18 words per row."""
    return pd.DataFrame({"text": [" ".join(tokens) for tokens in generate_words(rng, (row_count, 18), 3000)]})


def add_typo(rng, word):
    """Delete, substitute or insert one inner character of `word`."""
    index = rng.integers(1, len(word) - 1)
    return word[:index] + rng.choice(["", "x", "x" + word[index]]) + word[index + 1 :]


def generate_visits(rng, patient_count, visits_per_patient):
    """Return visits sorted by patient. Per-patient effects dominate the features and the target."""
    patient_ids = np.repeat(np.arange(patient_count), visits_per_patient)
    patient_effects = rng.normal(size=(patient_count, 5))[patient_ids]
    frame = (
        pd.DataFrame(patient_effects[:, :4] + rng.normal(0, 0.4, (len(patient_effects), 4))).add_prefix("x").round(3)
    )
    ref = rng.choice(10**6, patient_count, replace=False)[patient_ids]
    return frame.assign(ref=ref, y=(patient_effects[:, 4] + rng.normal(0, 0.4, len(patient_effects)) > 0).astype(int))
