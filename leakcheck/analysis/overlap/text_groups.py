"""Find a long text that unequal rows share, such as one passage under several questions."""

from collections.abc import Sequence

import numpy as np

from leakcheck.analysis.overlap.group_keys import MIN_GROUPS, MIN_SENTENCE_WORDS, TextKey, has_min_words
from leakcheck.analysis.overlap.record import RecordSchema
from leakcheck.stats.arrays import find_first_occurrences, subsample_evenly
from leakcheck.tables.rows import Rows

# A shorter text may be the description of a category, unless another text varies beneath it.
MIN_PASSAGE_WORDS = 20
# Shorter texts must also group this fraction of the rows that have one. Stock phrases recur in fewer.
MIN_GROUPED_FRACTION = 0.25
# A text in this many times the rows of the median repeated one is boilerplate.
MAX_SIZE_RATIO = 20
# The number of repeated texts whose length is inspected.
INSPECTED_TEXT_COUNT = 200


def find_text_group(record_schema: RecordSchema, rows: Rows) -> TextKey | None:
    """Return the key of the text feature that groups the most of `rows`, which must be distinct records."""
    fields = [
        field
        for field in record_schema.fields
        if field.column.role in ("feature", "unused") and field.column.storage_type == "label"
    ]
    text_names = [field.name for field in fields if field.column.kind == "text" and not field.is_optional]
    results = [_evaluate_column(rows, field.name, text_names) for field in fields if field.match_probability > 0]
    return max(filter(None, results), key=lambda result: result[0], default=(0, None))[1]


def _evaluate_column(rows: Rows, name: str, text_names: Sequence[str]) -> tuple[int, TextKey] | None:
    """Return the number of grouped rows and the key, if many long texts of column `name` each have a few rows."""
    column = rows.get_categories(name)
    value_counts = column.count_values()
    if np.count_nonzero(value_counts > 1) < MIN_GROUPS:
        return None
    repeated_indices = np.flatnonzero(column.map_to_rows(value_counts, 0) > 1)
    repeated = rows.select_columns({name, *text_names}).take(repeated_indices)
    hashes, is_key = TextKey((name,)).hash_texts(repeated)
    text_hashes, counts = np.unique(hashes[is_key], return_counts=True)
    if len(counts) < MIN_GROUPS:
        return None
    # Instructions are few, and each has many rows. Passages are many, and each has few.
    is_group = counts <= min(len(value_counts), MAX_SIZE_RATIO * np.median(counts))
    grouped = repeated.take(np.isin(hashes, text_hashes[is_group]))
    if is_group.sum() < max(MIN_GROUPS, len(counts) / 2):
        return None
    texts = grouped.get_categories(name)
    inspected = texts.take(subsample_evenly(find_first_occurrences(texts.compute_hashes()), INSPECTED_TEXT_COUNT))
    has_varying_text = any(
        len(other.dictionary) > 1.5 * len(texts.dictionary) and has_min_words(other, MIN_SENTENCE_WORDS).mean() > 0.5
        for other in map(grouped.get_categories, text_names)
    )
    is_query = has_varying_text and len(grouped) >= MIN_GROUPED_FRACTION * value_counts.sum()
    if not (is_query or has_min_words(inspected, MIN_PASSAGE_WORDS).mean() > 0.5):
        return None
    return len(grouped), TextKey((name,), tuple(text_hashes[~is_group].tolist()))
