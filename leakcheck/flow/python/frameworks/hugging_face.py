"""Hugging Face: the `Dataset` and `DatasetDict` of `datasets`, and the `Trainer` of `transformers`."""

from msgspec.structs import asdict, replace

from leakcheck.flow.name_heuristics import is_split_name, is_test_name
from leakcheck.flow.python.attributes import call_method
from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.columns import as_table, widen_columns
from leakcheck.flow.python.constants import get_equality_key, get_string
from leakcheck.flow.python.dispatch import call_value
from leakcheck.flow.python.file_keys import get_file_key, read_file, write_file
from leakcheck.flow.python.frameworks.trainers import (
    apply_network,
    get_batches,
    get_network,
    record_training_validation,
    train_network,
)
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.library_objects import LibraryObject
from leakcheck.flow.python.operands import as_data
from leakcheck.flow.python.row_filters import create_opaque_filter, restrict_to_subsets, with_rows
from leakcheck.flow.python.row_selection import select_rows
from leakcheck.flow.python.subscripts import read_subscript
from leakcheck.flow.python.taints import filter_taints
from leakcheck.flow.python.traversal import collect_taints, walk_values
from leakcheck.flow.python.values import (
    NONE_VALUE,
    AbstractValue,
    ConstantValue,
    DataValue,
    DictValue,
    ExternalValue,
    NetworkValue,
    SequenceValue,
    create_aggregate,
    create_unknown,
    has_data_kind,
)
from leakcheck.flow.row_sets import create_row_set, get_sources
from leakcheck.flow.taints import FittedState

_ROW_PRESERVING_METHODS = (
    *("with_format", "set_format", "with_transform", "set_transform", "cast", "cast_column", "class_encode_column"),
    *("rename_column", "rename_columns", "remove_columns", "select_columns", "flatten", "flatten_indices"),
    *("shuffle", "to_tf_dataset"),
)
_EARLY_STOPPING_CALLBACK = ExternalValue("transformers.EarlyStoppingCallback")


class _Dataset(DataValue, LibraryObject):
    """A `Dataset`. A column or a row that is taken from it has the methods of any other data."""

    def call_method(self, call: CallContext) -> AbstractValue | None:
        interpreter = call.interpreter
        if self.data_kind != "table":
            return None
        match call.name:
            case "train_test_split":
                options = {"shuffle": call.get_argument("shuffle"), "random_state": call.get_argument("seed")}
                kwargs = {name: value for name, value in options.items() if value}
                parts = call_value(interpreter, ExternalValue("sklearn.train_test_split"), [self], kwargs)
                return _DatasetDict(dict(zip(["train", "test"], getattr(parts, "items", []), strict=False)))
            case "map":
                row = DataValue(**asdict(replace(self, data_kind="item", view_of=None)))
                result = call_value(interpreter, call.get_argument("function", 0) or create_unknown(), [row], {})
                data = widen_columns(self)
                return replace(data, taints=data.taints | filter_taints(collect_taints(result), FittedState))
            case "select" if has_data_kind(call.first_argument, "positions"):
                return select_rows(interpreter, self, call.first_argument)
            case "select" | "filter" | "shard" | "skip" | "take":
                return with_rows(self, restrict_to_subsets(self.rows, create_opaque_filter(interpreter)))
            case "to_pandas":
                return DataValue(**asdict(replace(self, container_type="frame", view_of=None)))
            case "save_to_disk":
                return _save_to_disk(call, self)
        return widen_columns(self) if call.name in _ROW_PRESERVING_METHODS else None


class _DatasetDict(DictValue, LibraryObject):
    """A `DatasetDict`. `template` holds the transforms that apply to a split that has not been looked up yet."""

    template: DataValue | None = None
    # The splits of the loaded dataset, which all dicts that derive from it share.
    sources: dict[str, DataValue] | None = None
    # `load_from_disk` returns either class.
    may_be_dataset: bool = False

    def get_item(self, interpreter: Interpreter, key: AbstractValue) -> AbstractValue | None:
        if (name := get_string(key)) and name not in self.entries and self.template and self.sources is not None:
            if self.may_be_dataset and not is_split_name(name):
                return read_subscript(interpreter, self.template, key)
            source = self.sources.setdefault(name, DataValue(create_row_set(), "table"))
            if is_test_name(name):
                interpreter.graph.test_split_sources |= get_sources(source.rows)
            self.entries[name] = replace(self.template, rows=source.rows)
        return None

    def call_method(self, call: CallContext) -> AbstractValue | None:
        if call.name == "save_to_disk":
            return _save_to_disk(call, self)
        if call.name in ("train_test_split", "to_pandas", "select") and self.template:
            return call_method(call.interpreter, self.template, call.name, call.args, call.kwargs)
        if call.name not in (*_ROW_PRESERVING_METHODS, "map", "filter"):
            return None

        def transform_split(split: AbstractValue) -> DataValue:
            return as_data(call_method(call.interpreter, _as_dataset(split), call.name, call.args, call.kwargs))

        entries: dict[object, AbstractValue] = {name: transform_split(split) for name, split in self.entries.items()}
        return replace(self, entries=entries, template=self.template and transform_split(self.template))


class _Trainer(AbstractValue, LibraryObject):
    """A `Trainer`, with the arguments of its constructor."""

    network: NetworkValue
    train_dataset: AbstractValue | None
    eval_dataset: AbstractValue | None
    # What the score on `eval_dataset` decides, if anything.
    decision: str | None

    def get_attribute(self, interpreter: Interpreter, name: str) -> AbstractValue | None:
        return self.network if name == "model" else None

    def call_method(self, call: CallContext) -> AbstractValue | None:
        interpreter = call.interpreter
        if call.name == "train":
            batches = get_batches(interpreter, self.train_dataset or create_unknown())
            fit = train_network(interpreter, self.network, batches)
            if self.eval_dataset:
                fit.taints |= record_training_validation(
                    interpreter, fit, get_batches(interpreter, self.eval_dataset), self.decision
                )
        elif call.name in ("evaluate", "predict"):
            dataset = call.get_argument("eval_dataset", 0) or call.get_argument("test_dataset") or self.eval_dataset
            batches = get_batches(interpreter, dataset or create_unknown())
            if call.name == "evaluate":
                return apply_network(interpreter, "metric", self.network, batches, self.taints)
            predictions = apply_network(interpreter, "prediction", self.network, batches, self.taints)
            items: list[AbstractValue] = [predictions, DataValue(batches.rows, "column"), create_aggregate()]
            return _PredictionOutput(items, is_tuple=True, network=self.network, batches=batches)
        return create_aggregate()


class _PredictionOutput(SequenceValue, LibraryObject, kw_only=True):
    """The named tuple that `Trainer.predict` returns. It counts as a score only if `metrics` is read."""

    network: NetworkValue
    batches: DataValue

    def get_attribute(self, interpreter: Interpreter, name: str) -> AbstractValue | None:
        if name == "metrics":
            return apply_network(interpreter, "metric", self.network, self.batches, self.taints)
        return dict(zip(["predictions", "label_ids"], self.items, strict=False)).get(name)


def _save_to_disk(call: CallContext, dataset: AbstractValue) -> AbstractValue:
    if key := get_file_key(call.interpreter, call.first_argument):
        write_file(call.interpreter, key, dataset)
    return NONE_VALUE


def _as_dataset(value: AbstractValue) -> DataValue:
    return value if isinstance(value, _Dataset) else _Dataset(**asdict(as_table(as_data(value)).detach_view()))


def interpret_call(call: CallContext) -> AbstractValue | None:
    """Interpret a loader or constructor of `datasets`, or a model, trainer or callback of `transformers`."""
    interpreter, name = call.interpreter, call.name.rpartition(".")[2]
    if call.name.startswith("transformers"):
        return _call_transformers(call, name)
    match name:
        case "load_dataset":
            return _load_dataset(call)
        case "load_from_disk":
            return read_file(interpreter, get_file_key(interpreter, call.first_argument)) or _load_dataset(call)
        case "from_pandas" | "from_dict" | "from_list" | "from_polars":
            return _as_dataset(call.first_argument)
        case "DatasetDict":
            return _DatasetDict(dict(getattr(call.first_argument, "entries", call.kwargs)))
        case "concatenate_datasets":
            return _as_dataset(call_value(interpreter, ExternalValue("pandas.concat"), [call.first_argument], {}))
    return None


def _load_dataset(call: CallContext) -> AbstractValue:
    """Return one split or all splits of a dataset. Calls with the same arguments return the same rows."""
    interpreter, files, split = call.interpreter, call.get_argument("data_files"), call.get_argument("split")
    options = [*call.args, *(value for name, value in call.kwargs.items() if name != "split")]
    key = ("hub", *map(get_equality_key, options))
    dataset = interpreter.file_contents.setdefault(
        key, _DatasetDict({}, template=_as_dataset(create_unknown()), sources={})
    )
    assert isinstance(dataset, _DatasetDict)
    dataset = replace(dataset, entries={}, may_be_dataset=call.name.endswith("disk"))
    if files:
        for name, path in (files.entries if isinstance(files, DictValue) else {"train": files}).items():
            dataset.entries[name] = _as_dataset(call_value(interpreter, ExternalValue("pandas.read_csv"), [path], {}))
    if split is None:
        return dataset

    def get_split(name: AbstractValue) -> AbstractValue:
        dataset.get_item(interpreter, name)
        return dataset.entries.get(get_equality_key(name)) or _as_dataset(create_unknown())

    return SequenceValue(list(map(get_split, split.items))) if isinstance(split, SequenceValue) else get_split(split)


def _call_transformers(call: CallContext, name: str) -> AbstractValue | None:
    if name.endswith("TrainingArguments"):
        return DictValue(dict(call.kwargs.items()))
    if name == "EarlyStoppingCallback":
        return _EARLY_STOPPING_CALLBACK
    if not name.endswith("Trainer"):
        return None
    arguments = call.get_argument("args", 1)
    settings = arguments.entries if isinstance(arguments, DictValue) else {}
    decision = None
    if _EARLY_STOPPING_CALLBACK in walk_values(*call.all_arguments):
        decision = "when training stops"
    elif get_equality_key(settings.get("load_best_model_at_end", ConstantValue(False))) is True:
        decision = "which checkpoint is kept"
    network = get_network(call.interpreter, call.get_argument("model", 0))
    return _Trainer(network, call.get_argument("train_dataset", 3), call.get_argument("eval_dataset", 4), decision)
