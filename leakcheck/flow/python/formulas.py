"""Model formulas such as "y ~ a + log(b)", which select the target and the features from a table."""

import re

from leakcheck.flow.python.columns import drop_columns, select_columns, widen_columns
from leakcheck.flow.python.values import UNKNOWN_SUBSTRING, ConstantValue, DataValue, SequenceValue

# A quoted column, or an identifier that is not a function, a module, an attribute or a keyword argument.
_COLUMN_PATTERN = r"""Q\(["'](.*?)["']\)|`(.*?)`|(?<![\w.'"])([^\W\d]\w*)\b(?!\s*(?:[(.]|=(?!=)))"""
# The operator for every other column.
_WILDCARD_PATTERN = r"(?<![\w)])\.(?!\w)"


def select_formula_target(table: DataValue, formula: str) -> DataValue:
    """Return the column of `table` that the left side of `formula` names."""
    left_side = formula.partition("~")[0].strip()
    return select_columns(table, next(iter(_list_columns(left_side)), ConstantValue(left_side)))


def select_formula_features(table: DataValue, formula: str) -> DataValue:
    """Return the columns of `table` that the right side of `formula` names, or unknown ones if it is not literal."""
    left_side, _, right_side = formula.partition("~")
    targets = _list_columns(left_side)
    if not right_side or UNKNOWN_SUBSTRING in right_side or re.search(_WILDCARD_PATTERN, right_side):
        return widen_columns(drop_columns(table, SequenceValue([*targets])))
    target_names = [target.value for target in targets]
    features = [column for column in _list_columns(right_side) if column.value not in target_names]
    return select_columns(table, SequenceValue([*features]))


def _list_columns(text: str) -> list[ConstantValue]:
    return [ConstantValue("".join(groups)) for groups in re.findall(_COLUMN_PATTERN, text)]
