"""Formats the values, conditions and formulas of target leaks, for both messages and charts."""

import numpy as np
from msgspec import Struct

from leakcheck.analysis.target.development_sample import DevelopmentSample
from leakcheck.analysis.target.formulas.terms import Formula
from leakcheck.analysis.target.leaks import PureSubset, TextMarker, ValueCondition
from leakcheck.checks.data._subgroup_messages import format_subgroup
from leakcheck.stats.subgroups import Subgroup
from leakcheck.tables.redaction import PRIVATE_VALUE, Redactor
lazy from leakcheck.analysis.target.design_columns import is_sequence_column
lazy from leakcheck.stats.words import join_words

MAX_PHRASE_WORDS = 12


class SampleValueFormatter(Struct, frozen=True):
    """Formats the values of `sample`, without those that `redactor` hides."""

    sample: DevelopmentSample
    redactor: Redactor

    def can_show_values(self, *names: str) -> bool:
        """Return whether these columns and the target may be displayed. A threshold on an id is itself an id."""
        sample = self.sample
        ids = (name for name in names if sample.columns[name].kind == "number" and is_sequence_column(sample, name))
        return self.redactor.with_private_columns(ids).can_show_columns(sample.target.name, *names)

    def format_value(self, name: str, value: float) -> str:
        """Return one encoded value of the column `name`, or of the target."""
        sample = self.sample
        if name == sample.target.name:
            return self.redactor.format_target_value(sample.target, value, (sample.target_values == value).sum())
        if np.isnan(value):
            return "missing"
        if not sample.is_categorical(name):
            return f"{value:g}"
        category = str(sample.dictionaries[name][int(value)].as_py())
        return self.redactor.format_category(name, category, np.count_nonzero(sample.values[name] == value))

    def format_condition(self, condition: ValueCondition) -> str:
        """Return `condition` as a clause."""
        name, operator = condition.column, condition.operator
        if operator in ("in", "not in"):
            values = dict.fromkeys(self.format_value(name, operand) for operand in condition.operands)
            return f"{name} {'is' if operator == 'in' else 'is not'} {' or '.join(values)}"
        threshold = f"{condition.operands[0]:g}"
        if name == self.sample.target.name:
            threshold = self.sample.target.format_value(condition.operands[0])
            comparison = "above" if operator == ">" else "at most"
            return f"{name} is {comparison} {threshold if self.can_show_values() else PRIVATE_VALUE}"
        return f"{name} {operator} {threshold if self.can_show_values(name) else 'a threshold'}"

    def format_subset(self, name: str, subset: PureSubset | TextMarker) -> str:
        """Return the clause that selects the rows of `subset` by the column `name`."""
        if isinstance(subset, PureSubset):
            return self.format_condition(subset.condition)
        if not self.redactor.can_show_columns(name):
            return f"{name} contains a certain {'word' if len(subset.words) == 1 else 'phrase'}"
        ellipsis = " ..." if len(subset.words) > MAX_PHRASE_WORDS else ""
        return f"{name} contains {join_words(subset.words[:MAX_PHRASE_WORDS]) + ellipsis!r}"

    def format_subgroup(self, subgroup: Subgroup) -> str:
        """Return the condition that defines `subgroup`."""
        values = self.sample.development.rows.columns[subgroup.column.name].take(self.sample.row_indices)
        return format_subgroup(subgroup, values, self.redactor)

    def format_score(self, score: str | Formula) -> str:
        """Return a column name as it is, or the expression of a formula."""
        if isinstance(score, str):
            return score
        # A constant that is subtracted from an id is usually the first id.
        return score.format_expression(show_intercept=self.can_show_values(*score.template.columns))
