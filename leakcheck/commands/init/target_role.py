"""Infers the target column."""

from leakcheck.commands.init import name_patterns
from leakcheck.commands.init.spec_template import MAX_ALTERNATIVES, InferredSetting, tokenize_name
from leakcheck.commands.init.time_roles import is_withheld
from leakcheck.tables.columns import Column
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.profile import Profile

# A column with more categories is rarely a classification target.
MAX_CLASSES = 100
# With more numbers and categories than this beside its text, a table is not a corpus.
MAX_METADATA_COLUMNS = 3
_POSITION_REASON = "it is the last candidate column"


def infer_target(unassigned: dict[str, Column], dataset: Dataset, profile: Profile) -> InferredSetting | None:
    """Return the likeliest target, and remove it from `unassigned`."""
    candidates = [
        column
        for column in unassigned.values()
        if column.kind == "number" or (column.kind == "category" and column.distinct_count <= MAX_CLASSES)
    ]
    if not candidates:
        return None

    def score_evidence(column: Column) -> dict[str, int]:
        """Return the weight of each reason to infer that `column` is the target."""
        tokens = tokenize_name(column.name)
        # A `y` beside an `x` is a coordinate, and `class` is weaker evidence than a name like `survived`.
        has_target_name = " ".join(tokens) in name_patterns.TARGET_WORDS and not (
            tokens == ["y"] and {"x", "X"} & unassigned.keys()
        )
        weights = {
            "the held-out files lack it": 8 * is_withheld(column.name, dataset, profile),
            "from its name": 4
            if has_target_name and tokens != ["class"]
            else 3 * (has_target_name or name_patterns.has_target_word(tokens)),
            _POSITION_REASON: 2 * (column is candidates[-1]),
            "it has two values": int(column.distinct_count == 2),
        }
        return {reason: weight for reason, weight in weights.items() if weight}

    best, *others = sorted(candidates, key=lambda column: -sum(score_evidence(column).values()))
    alternatives = [column.name for column in others if sum(score_evidence(column).values()) > 1][:MAX_ALTERNATIVES]
    reason = "; ".join(list(score_evidence(best))[:2])
    # A number beside text is often metadata, such as a length, in a corpus that has no target.
    has_text = any(column.kind == "text" for column in unassigned.values())
    is_likely = not (
        has_text and best.kind == "number" and reason == _POSITION_REASON and len(candidates) <= MAX_METADATA_COLUMNS
    )
    return InferredSetting("target", [unassigned.pop(best.name).name], reason, is_likely, alternatives)
