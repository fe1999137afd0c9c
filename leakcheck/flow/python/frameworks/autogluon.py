"""AutoGluon's `TabularPredictor`, whose methods take one table that includes the label column."""

from msgspec.structs import replace

from leakcheck.flow.python.attributes import call_method
from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.columns import as_table, drop_columns, select_columns
from leakcheck.flow.python.estimators import call_estimator_method
from leakcheck.flow.python.file_keys import get_file_key, load_file, write_file
from leakcheck.flow.python.library_objects import LibraryObject
from leakcheck.flow.python.values import AbstractValue, EstimatorValue, create_unknown, has_data_kind


class _Predictor(EstimatorValue, LibraryObject):
    """A predictor. It saves itself under its `path` when it is fitted."""

    def call_method(self, call: CallContext) -> AbstractValue | None:
        if call.name not in ("fit", "evaluate", "leaderboard") or not call.all_arguments:
            return None
        data = call.get_argument("train_data", 0) or call.first_argument
        if not has_data_kind(data, "table", "unknown"):
            return None
        table, label = as_table(data), self.parameters["label"]
        arguments: list[AbstractValue] = [drop_columns(table, label), select_columns(table, label)]
        name = "fit" if call.name == "fit" else "score"
        result = call_estimator_method(replace(call, name=name, args=arguments, kwargs={}), self, call_method)
        if name == "fit" and (key := get_file_key(call.interpreter, self.parameters.get("path"))):
            write_file(call.interpreter, key, replace(self))
        return result


def interpret_call(call: CallContext) -> AbstractValue | None:
    """Interpret `TabularPredictor`, its `load` or `TabularDataset`."""
    if call.name.endswith("TabularPredictor"):
        label = call.get_argument("label", 0) or create_unknown()
        return _Predictor("model", call.label, call.kwargs | {"label": label})
    if call.name.endswith("TabularPredictor.load"):
        return load_file(call.interpreter, call.first_argument)
    if call.name.endswith("TabularDataset") and has_data_kind(call.first_argument, "table"):
        return call.first_argument
    return None
