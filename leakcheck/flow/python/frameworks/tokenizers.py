"""Hugging Face's tokenizers: a subword vocabulary is learned from the texts that `train_from_iterator` receives."""

from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.columns import widen_columns
from leakcheck.flow.python.library_objects import LibraryObject
from leakcheck.flow.python.operands import combine_row_wise
from leakcheck.flow.python.values import NONE_VALUE, AbstractValue, create_aggregate
from leakcheck.flow.taints import FittedState


class _Tokenizer(AbstractValue, LibraryObject):
    """A tokenizer. Its `taints` are its fitted state."""

    def call_method(self, call: CallContext) -> AbstractValue | None:
        if call.name == "train_from_iterator":
            # No label is read, so the effect on a score is small.
            state = FittedState("preprocessing", "the tokenizer", call.location, call.data.rows, max_severity="warning")
            self.taints = frozenset([state])
            return NONE_VALUE
        return combine_row_wise([widen_columns(call.data), create_aggregate(self.taints)])


def interpret_call(call: CallContext) -> AbstractValue | None:
    """Interpret the constructor of a tokenizer."""
    return _Tokenizer() if call.name.endswith("Tokenizer") else None
