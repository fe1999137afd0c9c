"""The `linked-records` rule."""

import numpy as np
import pandas as pd
import pytest
from records import (
    add_typo,
    audit_overlap,
    compute_precision_recall,
    generate_measurements,
    generate_orders,
    generate_people,
    generate_texts,
    generate_visits,
    generate_words,
    get_finding_summaries,
    shuffle_rows,
    split_frame,
    split_with_duplicates,
)

LINKAGE_ERROR = {("linked-records", "error")}


def add_typos(rng, rows):
    return rows.assign(**{name: [add_typo(rng, word) for word in rows[name]] for name in ("given", "street")})


def swap_names(rng, rows):
    return rows.assign(given=rows.family, family=[add_typo(rng, word) for word in rows.given])


def edit_texts(rng, rows):
    def edit_text(text):
        tokens = text.split()
        tokens[rng.integers(len(tokens))] = "really"
        return ", ".join(tokens[1:]).title() + "!"

    return rows.assign(text=rows.text.map(edit_text))


def generate_products(rng, row_count):
    brand = generate_words(rng, row_count, 40)
    models = [f"{name} K-{rng.integers(100, 9999)}" for name in generate_words(rng, row_count, 200)]
    titles = [f"{maker} {model}" for maker, model in zip(brand, models, strict=True)]
    return pd.DataFrame({"title": titles, "brand": brand, "price": rng.lognormal(4, 1, row_count).round(2)})


def rewrite_listings(rng, rows):
    titles = [" ".join(reversed(title.upper().split())) + " (new)" for title in rows.title]
    return rows.assign(title=titles, price=(rows.price * rng.uniform(0.97, 1.03, len(rows))).round(2))


def generate_chinese_texts(rng, row_count):
    return pd.DataFrame({"text": ["".join(map(chr, 0x4E00 + rng.integers(0, 900, 30))) for _ in range(row_count)]})


NEAR_DUPLICATE_CASES = {
    "typos": (generate_people, add_typos),
    "swapped names": (generate_people, swap_names),
    "missing fields": (generate_people, lambda rng, rows: rows.assign(street=None)),
    "a new address": (generate_people, lambda rng, rows: rows.assign(street=generate_words(rng, len(rows), 20))),
    "jitter": (generate_measurements, lambda rng, rows: rows + rng.normal(0, 0.03, rows.shape)),
    "rounding": (generate_measurements, lambda rng, rows: rows.round(1)),
    "one value measured again": (generate_orders, lambda rng, rows: rows.assign(discount=rng.random(len(rows)))),
    "edited text": (generate_texts, edit_texts),
    "text without spaces": (generate_chinese_texts, lambda rng, rows: rows.assign(text=rows.text.str[2:] + "了")),
    "products": (generate_products, rewrite_listings),
}


@pytest.mark.parametrize("case", NEAR_DUPLICATE_CASES)
def test_near_duplicates_are_listed_with_partners(rng, case):
    generate, perturb = NEAR_DUPLICATE_CASES[case]
    report = audit_overlap(*split_with_duplicates(generate(rng, 1600), 50, lambda rows: perturb(rng, rows)))
    assert get_finding_summaries(report) == LINKAGE_ERROR
    assert min(compute_precision_recall(report, 50)) >= 0.95


def test_linkage_finds_three_near_duplicates(rng):
    report = audit_overlap(*split_with_duplicates(generate_measurements(rng, 2000), 3, lambda rows: rows.round(2)))
    assert get_finding_summaries(report) == LINKAGE_ERROR
    assert compute_precision_recall(report, 3) == (1, 1)


def test_linkage_finds_augmentation_before_split(rng):
    rows = pd.concat([generate_measurements(rng, 300)] * 5)
    (finding,) = audit_overlap(*split_frame(shuffle_rows(rng, rows + rng.normal(0, 0.01, rows.shape)))).findings
    assert (finding.rule, finding.severity) in LINKAGE_ERROR
    assert finding.count > 0.98 * 375


def test_pairs_report_field_agreement(rng):
    tables = split_with_duplicates(
        generate_people(rng, 1200), 30, lambda rows: add_typos(rng, rows).assign(height=np.nan)
    )
    report = audit_overlap(*tables)
    assert set(report.rows.reason) == {"same: family and born; close: given and street; blank: height"}
    pair = report.findings[0].exhibit.pairs[0]
    assert (pair.row_reference, pair.other_row_reference) == ("test row 1", "train row 1")
    assert pair.agreement == ("close", "same", "close", "same", "blank")
    assert tables[0].family[0] not in str(report.to_dict())


def test_exact_duplicate_is_reported_once(rng):
    train, test = split_with_duplicates(generate_measurements(rng, 1000), 40)
    test[20:40] = test[20:40].round(2)
    report = audit_overlap(pd.concat([train, train[:20].round(2)]), test)
    assert {finding.rule: finding.count for finding in report.findings} == {"duplicate-rows": 20, "linked-records": 20}


def test_near_duplicates_within_train_pass(rng):
    train, test = split_frame(generate_people(rng, 1600))
    assert not audit_overlap(pd.concat([train, add_typos(rng, train[:300])]), test).findings


def generate_form_letters(rng, row_count):
    shops, towns = generate_words(rng, row_count, 30), generate_words(rng, row_count, 60)
    orders = zip(shops, towns, rng.integers(1, 30, row_count), strict=True)
    return pd.DataFrame(
        {"text": [f"Your order from {shop} reaches {town} in {days} days" for shop, town, days in orders]}
    )


def generate_car_occupants(rng, row_count):
    cars = pd.concat([generate_orders(rng, row_count // 2)] * 2)
    return cars.assign(seat=np.repeat(["driver", "passenger"], row_count // 2), age=rng.integers(18, 80, row_count))


DISTINCT_RECORD_CASES = {
    "people": generate_people,
    "products": generate_products,
    "form letters": generate_form_letters,
    "two columns": lambda rng, row_count: generate_measurements(rng, row_count, 2),
    "a curved surface": lambda rng, row_count: np.sin(
        generate_measurements(rng, row_count, 2).dot(rng.normal(size=(2, 16)))
    ),
    "random walks": lambda rng, row_count: generate_measurements(rng, row_count).cumsum(),
    "tight clusters": lambda rng, row_count: (
        generate_measurements(rng, row_count) / 50 + np.resize(rng.normal(size=60), (row_count, 10))
    ),
    "visits": lambda rng, row_count: generate_visits(rng, row_count // 10, 10),
    "same group": generate_car_occupants,
}


@pytest.mark.parametrize("case", DISTINCT_RECORD_CASES)
def test_similar_distinct_records_are_not_errors(rng, case):
    report = audit_overlap(
        *split_frame(shuffle_rows(rng, DISTINCT_RECORD_CASES[case](rng, 2000))), select="linked-records"
    )
    assert get_finding_summaries(report) <= ({("linked-records", "warning")} if case == "same group" else set())


@pytest.mark.parametrize("settings", [{}, {"group": "shop", "predicts": "later-period"}])
def test_forecast_allows_repeated_entities(rng, settings):
    shops = generate_orders(rng, 300).assign(shop=range(300))
    before, after = (shops.assign(day=pd.Timestamp(day)) for day in ("2024-03-01", "2024-04-01"))
    assert all(finding.severity == "note" for finding in audit_overlap(before, after, time="day", **settings).findings)


def test_oversized_blocks_are_reported_as_skipped(rng):
    rows = generate_measurements(rng, 3000)
    rows[:100] = 0.3 + rng.normal(0, 1e-6, (100, 10))
    (skipped,) = audit_overlap(*split_frame(shuffle_rows(rng, rows)), select="linked-records").skipped
    assert "rows were compared with few others" in skipped.reason


def test_more_near_duplicates_than_pair_budget_are_found(rng):
    splits = split_with_duplicates(generate_measurements(rng, 1600, 30), 1100, lambda rows: rows + 1e-5)
    assert compute_precision_recall(audit_overlap(*splits, select="linked-records"), 1100) == (1, 1)
