"""Text matching finds copied text in any form, and ignores templates, system prompts and stock phrases."""

import unicodedata
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from records import audit_overlap, get_finding_summaries, shuffle_rows, split_frame

from leakcheck.analysis.overlap.text.tokens import Tokenizer
from leakcheck.stats.bloom_filter import BloomFilter
from leakcheck.stats.hashing import mix_hash

TRAIN_COUNT, TEST_COUNT, PAIR_COUNT = 450, 150, 12
ERROR, WARNING = {("linked-records", "error")}, {("linked-records", "warning")}


@cache
def build_vocabulary(script):
    rng = np.random.default_rng(0)
    if script == "han":
        return np.array([chr(0x4E00 + code) for code in rng.permutation(3000)])
    letters = {"latin": "abcdeéfghiklmnoöprstuvw", "thai": "กขคงจฉชซญดตถทนบปผพฟมยรลวสหอะาเแโไ"}[script]
    return np.array(["".join(word[: rng.integers(3, 9)]) for word in rng.choice(list(letters), (3000, 8))])


def generate_texts(rng, count, word_count, script="latin"):
    weights = 1 / np.arange(3, 3003)
    words = rng.choice(build_vocabulary(script), (count, word_count), p=weights / weights.sum())
    return [(" " if script == "latin" else "").join(row) for row in words.tolist()]


def replace_words(rng, text, count):
    words = text.split()
    for index in rng.choice(len(words), count, replace=False):
        words[index] = rng.choice(build_vocabulary("latin"))
    return " ".join(words)


def surround_text(rng, text, word_count):
    return f" {text} ".join(generate_texts(rng, 2, word_count))


def audit_texts(train, test, **settings):
    train, test = (pd.DataFrame(side if isinstance(side, dict) else {"text": side}) for side in (train, test))
    return audit_overlap(train, test, select=["linked-records"], **settings)


def audit_random_split(rng, columns, **settings):
    return audit_overlap(*split_frame(shuffle_rows(rng, pd.DataFrame(columns))), select=["linked-records"], **settings)


def assert_pairs_are_found(report, kind=None, summaries=ERROR):
    """Assert that exactly the first `PAIR_COUNT` rows of test are paired with the same rows of train."""
    assert get_finding_summaries(report) == summaries
    assert report.rows.row.tolist() == report.rows.other_row.tolist() == list(range(1, PAIR_COUNT + 1))
    assert kind is None or report.rows.kind.mode()[0] == kind


COPIES = {
    "case and punctuation": (20, "same text", lambda _, text: f"«{text.upper().replace(' ', ', ')}»!"),
    "decomposed": (20, "same text", lambda _, text: unicodedata.normalize("NFD", text).replace(" ", " — ")),
    "fullwidth": (20, "same text", lambda _, text: text.translate({code: code + 0xFEE0 for code in range(97, 123)})),
    "one edit": (14, "edited text", lambda rng, text: replace_words(rng, text, 1)),
    "a tenth edited": (200, "edited text", lambda rng, text: replace_words(rng, text, 20)),
    "excerpt": (400, "contained text", lambda _, text: " ".join(text.split()[200:220])),
    "edited excerpt": (400, "contained text", lambda rng, text: replace_words(rng, " ".join(text.split()[90:130]), 2)),
    "quoted": (25, "contained text", lambda rng, text: surround_text(rng, text, 300)),
    "next chunk": (
        200,
        "overlapping text",
        lambda rng, text: " ".join(text.split()[-20:] + generate_texts(rng, 1, 180)),
    ),
    "other frame": (200, "overlapping text", lambda rng, text: surround_text(rng, " ".join(text.split()[50:150]), 50)),
    "other answer": (
        60,
        "overlapping text",
        lambda rng, text: " ".join(text.split()[:25] + generate_texts(rng, 1, 35)),
    ),
}


@pytest.mark.parametrize("case", COPIES)
def test_copies_are_listed_with_partner_and_kind(rng, case):
    word_count, kind, transform = COPIES[case]
    train, test = generate_texts(rng, TRAIN_COUNT, word_count), generate_texts(rng, TEST_COUNT, word_count)
    test[:PAIR_COUNT] = [transform(rng, text) for text in train[:PAIR_COUNT]]
    assert_pairs_are_found(audit_texts(train, test), kind)


@pytest.mark.parametrize(("script", "word_count"), [("han", 40), ("thai", 20)])
def test_excerpts_are_found_without_spaces(rng, script, word_count):
    train, test = generate_texts(rng, TRAIN_COUNT, 150, script), generate_texts(rng, TEST_COUNT, word_count, script)
    train[:PAIR_COUNT] = [text[:71] + item + text[71:] for text, item in zip(train, test[:PAIR_COUNT], strict=False)]
    assert_pairs_are_found(audit_texts(train, test), "contained text")


@pytest.mark.parametrize(("alphabet", "length"), [("ACGT", 200), ("ACDEFGHIKLMNPQRSTVWY", 100)])
def test_mutated_sequences_are_found(rng, alphabet, length):
    sequences = rng.choice(list(alphabet), (TRAIN_COUNT + TEST_COUNT, length))
    train, test = sequences[:TRAIN_COUNT], sequences[TRAIN_COUNT:]
    test[:PAIR_COUNT] = np.roll(train[:PAIR_COUNT], 3, axis=1)
    test[:PAIR_COUNT, 30::100] = "A"
    assert_pairs_are_found(audit_texts(*(["".join(row) for row in side.tolist()] for side in (train, test))))


def test_single_copy_is_found_in_small_table(rng):
    train, test = generate_texts(rng, 30, 40), generate_texts(rng, 10, 40)
    report = audit_texts(train, [train[7] + " thanks", *test])
    assert get_finding_summaries(report) == ERROR
    assert report.rows.other_row.tolist() == [8]


def test_edited_body_is_found_inside_template(rng):
    header, footer = generate_texts(rng, 2, 80)
    train, test = generate_texts(rng, TRAIN_COUNT, 25), generate_texts(rng, TEST_COUNT, 25)
    test[:PAIR_COUNT] = [replace_words(rng, text, 1) for text in train[:PAIR_COUNT]]
    assert_pairs_are_found(audit_texts(*([f"{header} {body} {footer}" for body in side] for side in (train, test))))


def test_question_is_found_in_many_documents(rng):
    train, test = generate_texts(rng, TRAIN_COUNT, 60), generate_texts(rng, TEST_COUNT, 20)
    train[: 20 * PAIR_COUNT] = [surround_text(rng, text, 30) for text in test[:PAIR_COUNT] * 20]
    assert_pairs_are_found(audit_texts(train, test), "contained text")


@pytest.mark.parametrize(("version_count", "edit_count"), [(4, 4), (10, 4), (100, 1), (100, 4)])
def test_versions_of_one_text_count_as_one_record(rng, version_count, edit_count):
    header = generate_texts(rng, 1, 30)[0]
    originals = generate_texts(rng, 1200 // version_count, 40) * version_count
    report = audit_random_split(
        rng, {"text": [f"{header} {replace_words(rng, text, edit_count)}" for text in originals]}
    )
    assert get_finding_summaries(report) == ERROR
    assert len(report.rows) > 0.9 * 300


def test_long_versions_that_both_have_edits_are_found(rng):
    texts = [replace_words(rng, text, 15) for text in generate_texts(rng, 20, 150) * 10]
    report = audit_random_split(rng, {"text": texts})
    assert get_finding_summaries(report) == ERROR
    assert len(report.rows) > 0.9 * 50


def test_versions_with_another_suffix_count_as_one_record(rng):
    pairs = zip(generate_texts(rng, 60, 40) * 10, generate_texts(rng, 600, 2), strict=True)
    report = audit_random_split(rng, {"text": [f"{text} {suffix}" for text, suffix in pairs]})
    assert get_finding_summaries(report) == ERROR
    assert len(report.rows) > 0.9 * TEST_COUNT


def test_value_that_is_only_a_license_is_no_match(rng):
    texts = generate_instructions(rng, 60, 30)["text"]
    license_text = " ".join(texts[0].split()[:45])
    assert not audit_texts(texts[::2], [license_text, *texts[1::2]]).findings


def generate_instructions(rng, sharing_count, slot_length):
    instruction = generate_texts(rng, 1, 45)[0]
    prompts = [f"{instruction} {question}" for question in generate_texts(rng, sharing_count, slot_length)]
    return {"text": prompts + generate_texts(rng, 600 - sharing_count, 40)}


def generate_forms(rng, template_count, slot_count, value_count):
    templates = [generate_texts(rng, slot_count + 1, 7) for _ in range(template_count)]
    values = rng.choice(build_vocabulary("latin")[-value_count:], (600, slot_count + 1))
    return {
        "text": [
            " ".join(f"{fixed} {value}" for fixed, value in zip(templates[index % template_count], row, strict=True))
            for index, row in enumerate(values)
        ]
    }


def generate_chats(rng, prompt_count):
    prompts = rng.choice(generate_texts(rng, prompt_count, 50), 600)
    replies = rng.choice(["yes", "no", generate_texts(rng, 1, 25)[0]], 600)
    return {"messages": [list(turns) for turns in zip(prompts, generate_texts(rng, 600, 15), replies, strict=True)]}


UNRELATED = {
    "instruction in 8 rows": lambda rng: generate_instructions(rng, 8, 12),
    "instruction in 60 rows": lambda rng: generate_instructions(rng, 60, 10),
    "instruction with one slot": lambda rng: generate_instructions(rng, 300, 2),
    "one form": lambda rng: generate_forms(rng, 1, 3, 10),
    "many forms": lambda rng: generate_forms(rng, 30, 3, 50),
    "one system prompt": lambda rng: generate_chats(rng, 1),
    "many system prompts": lambda rng: generate_chats(rng, 40),
    "passages under questions": lambda rng: {
        "passage": generate_texts(rng, 120, 80) * 5,
        "question": generate_texts(rng, 600, 12),
    },
    "footer beside other columns": lambda rng: generate_instructions(rng, 20, 10) | {"stars": rng.integers(1, 6, 600)},
    "short replies": lambda rng: {"text": generate_texts(rng, 300, 30) + generate_texts(rng, 300, 3)},
    "repeated word": lambda rng: {"text": [f"{text} {'ha ' * 60}" for text in generate_texts(rng, 600, 12)]},
}


@pytest.mark.parametrize("case", UNRELATED)
def test_shared_boilerplate_is_no_match(rng, case):
    assert not audit_random_split(rng, UNRELATED[case](rng)).findings


def generate_questions(rng, count, word_count):
    """Return texts of which half start with the same three words, as real questions do."""
    openings = rng.choice(generate_texts(rng, 3, 3), count, p=[0.5, 0.3, 0.2])
    return list(map("{} {}".format, openings, generate_texts(rng, count, word_count - 3), strict=True))


@pytest.mark.parametrize(
    ("layout", "sharing_count", "template_length", "slot_length"),
    [
        ("{0} {1} {2}", 40, 120, 9),
        ("{0} {1} {2}", 8, 400, 40),
        ("{2} {0} {1}", 12, 100, 12),
        ("{0} {2} {1} {3}", 6, 100, 8),
        ("{0} {1} {2}", 3, 100, 12),
        ("{0} {2} {1} {3}", 4, 300, 4),
    ],
)
def test_rows_with_own_passages_are_no_versions(rng, layout, sharing_count, template_length, slot_length):
    halves = [generate_texts(rng, 240 // sharing_count, template_length // 2) * sharing_count for _ in range(2)]
    slots = [generate_questions(rng, 240, slot_length) for _ in range(2)]
    report = audit_random_split(rng, {"text": list(map(layout.format, *halves, *slots, strict=True))})
    assert get_finding_summaries(report) == (WARNING if sharing_count < 5 else set())


def test_long_slots_with_common_vocabulary_are_no_edits(rng):
    slots = rng.choice(build_vocabulary("latin")[-80:], (120, 60)).tolist()
    rows = zip(generate_texts(rng, 12, 150) * 10, slots, strict=True)
    assert not audit_random_split(rng, {"text": [" ".join([prompt, *slot]) for prompt, slot in rows]}).findings


def test_truncated_prompt_is_no_match(rng):
    prompt = generate_texts(rng, 1, 120)[0]
    train = [f"{prompt} {question}" for question in generate_texts(rng, 300, 12)]
    assert not audit_texts(train, [f"{prompt[:500]} {question}" for question in generate_texts(rng, 60, 12)]).findings


@pytest.mark.parametrize(
    ("train_count", "test_count", "word_count", "is_chat"),
    [(50, 50, 12, False), (50, 50, 60, False), (1100, 50, 12, True), (50, 1100, 12, False)],
)
def test_question_is_found_under_another_template(rng, train_count, test_count, word_count, is_chat):
    train, test = generate_texts(rng, train_count, word_count), generate_texts(rng, test_count, word_count)
    test[:PAIR_COUNT] = train[:PAIR_COUNT]
    train, test = (
        [f"{header} {question} {footer}" for question in questions]
        for questions, (header, footer) in ((train, generate_texts(rng, 2, 30)), (test, generate_texts(rng, 2, 70)))
    )
    if is_chat:
        train, test = ([["be brief", text, "yes"] for text in side] for side in (train, test))
    assert_pairs_are_found(audit_texts(train, test))


def test_short_question_is_found_by_word_order(rng):
    train, test = generate_texts(rng, TRAIN_COUNT, 60), generate_texts(rng, TEST_COUNT, 8)
    test[:PAIR_COUNT] = [
        " ".join(rng.choice(build_vocabulary("latin")[15:45], 8, replace=False)) for _ in range(PAIR_COUNT)
    ]
    train[:PAIR_COUNT] = [surround_text(rng, text, 30) for text in test[:PAIR_COUNT]]
    assert_pairs_are_found(audit_texts(train, test), "contained text", WARNING)


def test_item_that_several_held_out_documents_quote_is_warning(rng):
    train, test = generate_texts(rng, TRAIN_COUNT, 25), generate_texts(rng, TEST_COUNT, 60)
    test[:8] = [surround_text(rng, train[0], 30) for _ in range(8)]
    report = audit_texts(train, test)
    assert get_finding_summaries(report) == WARNING
    assert report.rows.other_row.tolist() == [1] * 8


def test_question_is_found_in_chats_of_another_column(rng):
    train, questions = generate_chats(rng, 1), generate_texts(rng, TEST_COUNT, 15)
    questions[:PAIR_COUNT] = [turns[1] for turns in train["messages"][:PAIR_COUNT]]
    report = audit_texts(train, {"question": questions})
    assert_pairs_are_found(report, "same text")
    assert set(report.rows.reason) == {"question against messages"}


def test_match_across_columns_of_pair_task_is_warning(rng):
    train, test = (
        {name: generate_texts(rng, count, 15) for name in ("q1", "q2")} for count in (TRAIN_COUNT, TEST_COUNT)
    )
    test["q1"][:PAIR_COUNT] = train["q2"][:PAIR_COUNT]
    assert_pairs_are_found(audit_texts(train, test), "same text", WARNING)


def test_isolated_reuse_of_problem_is_warning(rng):
    train, test = generate_texts(rng, TRAIN_COUNT, 50), generate_texts(rng, TEST_COUNT, 50)
    assert get_finding_summaries(audit_texts(train, [replace_words(rng, train[0], 7), *test])) == WARNING


def test_pairs_within_declared_group_are_left_to_group_overlap(rng):
    texts = [replace_words(rng, text, 1) for text in generate_texts(rng, 200, 30) * 2]
    assert not audit_random_split(rng, {"text": texts, "author": np.tile(np.arange(200), 2)}, group="author").findings


def test_rows_with_too_little_information_are_skipped(rng):
    stock_phrase = " ".join(build_vocabulary("latin")[:6])
    train, test = generate_texts(rng, TRAIN_COUNT, 30), generate_texts(rng, TEST_COUNT, 30)
    report = audit_texts([surround_text(rng, stock_phrase, 12), *train], [*test, "ok thanks", "?", stock_phrase])
    assert not report.findings
    assert any("3 held-out rows had too few words" in skipped.reason for skipped in report.skipped)


def test_tiny_table_is_skipped(rng):
    report = audit_texts(generate_texts(rng, 6, 30), generate_texts(rng, 2, 30))
    assert any("it takes 20 rows" in skipped.reason for skipped in report.skipped)


def generate_chunks(rng):
    """Return 20 chunks of each of 30 documents, with each chunk overlapping the next by half."""
    documents = [text.split() for text in generate_texts(rng, 30, 630)]
    texts = [" ".join(words[start : start + 60]) for words in documents for start in range(0, 600, 30)]
    return shuffle_rows(rng, pd.DataFrame({"text": texts, "source": np.repeat(np.arange(30), 20)}))


def test_matches_across_folds_do_not_depend_on_partitioning(rng):
    table = generate_chunks(rng).drop(columns="source").assign(fold=np.arange(600) % 3)
    limits = {"partition_rows": 170, "keys_per_bucket": 20_000, "memory_bytes": 0, "merge_fan_in": 2}
    whole, partitioned = (
        audit_overlap(table=table, fold_column="fold", select=["linked-records"], limits=run_limits)
        for run_limits in ({}, limits)
    )
    assert len(whole.rows) > 450
    pd.testing.assert_frame_equal(whole.rows, partitioned.rows)


def generate_quotations(rng):
    """Return 30 items, and 10 documents that quote each."""
    items = generate_texts(rng, 30, 20)
    texts = [surround_text(rng, item, 30) for item in items * 10] + items
    return shuffle_rows(rng, pd.DataFrame({"text": texts, "source": np.arange(330) % 30}))


@pytest.mark.parametrize("generate_table", [generate_chunks, generate_quotations])
def test_split_keeps_matching_texts_together(rng, cli, generate_table):
    table = generate_table(rng)
    table[["text"]].to_csv("chunks.csv", index=False)
    assert cli("split", "--table", "chunks.csv", "--out", "splits").status == 0
    train, test = (set(pd.read_csv(f"splits/{name}.csv").merge(table).source) for name in ("train", "test"))
    assert test
    assert not train & test


@given(
    st.lists(st.lists(st.sampled_from("aZ7 .\x1eéß½ж語か한\u0301😀")).map("".join), min_size=1, max_size=6),
    st.sampled_from([0, 2, 5]),
)
def test_tokens_of_text_do_not_depend_on_its_neighbors(texts, chunk_length):
    tokenizer = Tokenizer(chunk_length)
    separate = [tokenizer.tokenize_texts(pa.array([text])).tokens for text in texts]
    assert tokenizer.tokenize_texts(pa.array(texts)).tokens.tolist() == np.concatenate(separate).tolist()


def test_bloom_filter_has_few_false_positives():
    keys = mix_hash(np.arange(100_000))
    members = BloomFilter.from_sorted_keys(np.sort(keys[:30_000])).find_members(keys)
    assert members[:30_000].tolist() == list(range(30_000))
    assert len(members) < 30_700


def test_long_texts_are_matched_in_column_of_mostly_short_values(rng):
    texts = generate_texts(rng, 20, 40)
    train, test = texts + ["ok"] * 580, [f"Really, {text}" for text in texts[:6]] + ["ok"] * 194
    sides = ({"note": rng.permutation(notes), "weight": rng.normal(size=len(notes))} for notes in (train, test))
    assert [finding.count for finding in audit_texts(*sides).findings] == [6]
