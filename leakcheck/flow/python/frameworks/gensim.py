"""gensim: a model learns from the corpus that its constructor, `build_vocab` or `train` receives."""

from msgspec.structs import replace

from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.columns import widen_columns
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.library_objects import LibraryObject
from leakcheck.flow.python.operands import as_data, combine_row_wise
from leakcheck.flow.python.traversal import walk_values
from leakcheck.flow.python.values import NONE_VALUE, AbstractValue, DataValue, create_aggregate
from leakcheck.flow.taints import FittedState

_MODEL_CLASSES = ("Word2Vec", "Doc2Vec", "FastText", "LdaModel", "LdaMulticore", "LsiModel", "TfidfModel", "Phrases")
_CORPUS_PARAMETERS = ("sentences", "documents", "corpus", "corpus_iterable")


class _Model(AbstractValue, LibraryObject):
    """A model or its keyed vectors. Whatever is looked up in it depends on its fitted state, which is in `taints`."""

    name: str
    corpus: DataValue | None = None

    def get_attribute(self, interpreter: Interpreter, name: str) -> AbstractValue | None:
        if name in ("dv", "docvecs") and self.corpus:  # One vector for each document of the corpus.
            return _DocumentVectors(self.corpus.rows, "table", taints=self.corpus.taints | self.taints)
        return self if name == "wv" else create_aggregate(self.taints if name == "vectors" else frozenset())

    def get_item(self, interpreter: Interpreter, key: AbstractValue) -> AbstractValue | None:
        return combine_row_wise([widen_columns(as_data(key)), create_aggregate(self.taints)])

    def call_method(self, call: CallContext) -> AbstractValue | None:
        if call.name in ("build_vocab", "train", "update"):
            self.fit_corpus(call)
            return NONE_VALUE
        return self.get_item(call.interpreter, call.first_argument)

    def fit_corpus(self, call: CallContext) -> None:
        """Add the state that is learned from the corpus among the arguments of `call`, if there is one."""
        corpus = next(filter(None, (call.get_argument(name, 0) for name in _CORPUS_PARAMETERS)), None)
        if corpus and (data := as_data(corpus)).can_have_rows:
            self.corpus = widen_columns(data)
            # No label is read, so the effect on a score is small.
            self.taints |= {FittedState("preprocessing", self.name, call.location, data.rows, max_severity="warning")}


class _DocumentVectors(DataValue, LibraryObject):
    """The `dv` of a Doc2Vec model."""

    def get_attribute(self, interpreter: Interpreter, name: str) -> AbstractValue | None:
        return replace(self) if name in ("vectors", "vectors_docs") else None


def interpret_call(call: CallContext) -> AbstractValue | None:
    """Interpret the constructor of a model, or a function that wraps or tokenizes one document."""
    name = call.name.rpartition(".")[2]
    if name in _MODEL_CLASSES:
        model = _Model(name)
        model.fit_corpus(call)
        return model
    if name == "Phraser":
        return call.first_argument
    if name in ("TaggedDocument", "simple_preprocess", "corpus2dense", "corpus2csc"):
        return next((value for value in walk_values(call.first_argument) if isinstance(value, DataValue)), None)
    return None
