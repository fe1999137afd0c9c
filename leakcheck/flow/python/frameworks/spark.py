"""PySpark ML: an estimator takes one table, `fit` returns a new object, and a model's `transform` predicts."""

from functools import reduce

from msgspec.structs import asdict, replace

from leakcheck.flow.python.attributes import call_method
from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.columns import as_table, drop_columns, get_column, widen_columns, with_column
from leakcheck.flow.python.constants import get_string
from leakcheck.flow.python.dispatch import call_described, call_value
from leakcheck.flow.python.estimator_fitting import get_hyperparameter_taints
from leakcheck.flow.python.estimators import call_estimator_method
from leakcheck.flow.python.file_keys import load_file
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.library_objects import LibraryObject
from leakcheck.flow.python.traversal import collect_strings, flatten_estimator, walk_values
from leakcheck.flow.python.values import (
    NONE_VALUE,
    AbstractValue,
    ConstantValue,
    DataValue,
    EstimatorValue,
    ExternalValue,
    create_aggregate,
)

_PREDICTION_COLUMNS = ("prediction", "probability", "rawPrediction")


class _Stage(EstimatorValue, LibraryObject):
    """An estimator, a transformer, a pipeline or a tuner."""

    def get_attribute(self, interpreter: Interpreter, name: str) -> AbstractValue | None:
        return self if name == "bestModel" else None

    def call_method(self, call: CallContext) -> AbstractValue | None:
        if call.name.startswith("set") and call.args:
            self.parameters = self.parameters | {call.name[3:4].lower() + call.name[4:]: call.args[0]}
            self.steps = [*self.steps, *(step for step in walk_values(*call.args) if isinstance(step, _Stage))]
            self.taints |= get_hyperparameter_taints(call, self.effect == "model")
            return self
        if call.name not in ("fit", "transform", "evaluate"):
            return None
        stages = [step for step in flatten_estimator(self) if isinstance(step, _Stage)]
        table = reduce(_assemble_columns, stages, as_table(call.data))
        if model := next((stage for stage in reversed(stages) if stage.effect == "model"), None):
            return self._call_model(call, model, table)
        if call.name == "transform" and self.effect == "row-wise":
            return table.detach_view()
        receiver = replace(self) if call.name == "fit" else self
        return call_estimator_method(replace(call, args=[table], kwargs={}), receiver, call_method)

    def _call_model(self, call: CallContext, model: _Stage, table: DataValue) -> AbstractValue:
        """Fit, apply or evaluate this stage, which is or ends in `model`."""
        label = get_string(model.parameters.get("labelCol")) or "label"
        features = drop_columns(table, ConstantValue(label))
        element_name = f"{get_string(model.parameters.get('featuresCol')) or 'features'}[{label}]"
        features = features if element_name in table.column_taints else widen_columns(features)
        if call.name == "fit":
            fit_call = replace(call, args=[features, get_column(table, label)], kwargs={})
            return call_estimator_method(fit_call, replace(self), call_method)
        name = "predict" if call.name == "transform" else "score"
        result = call_estimator_method(replace(call, name=name, args=[features], kwargs={}), self, call_method)
        if name == "score":
            return result
        return reduce(lambda output, column: with_column(output, column, result), _PREDICTION_COLUMNS, table)


def _assemble_columns(table: DataValue, stage: _Stage) -> DataValue:
    """Return `table` with a column `output[input]` for each element of the vector that `stage` assembles."""
    if stage.name == "VectorAssembler":
        output_name = get_string(stage.parameters.get("outputCol"))
        for name in collect_strings(stage.parameters.get("inputCols", NONE_VALUE)):
            table = with_column(table, f"{output_name}[{name}]", get_column(table, name))
    return table


class _Evaluator(AbstractValue, LibraryObject):
    """An evaluator, which scores a table of predictions."""

    def call_method(self, call: CallContext) -> AbstractValue | None:
        if call.name == "evaluate":
            return call_value(call.interpreter, ExternalValue("sklearn.metrics.accuracy_score"), [call.data], {})
        return self if call.name.startswith("set") else create_aggregate()


def interpret_call(call: CallContext) -> AbstractValue | None:
    """Interpret the constructor of a class of `pyspark.ml`, whose effect is in rules/calls/pyspark.yaml."""
    if call.name.startswith("pyspark.ml.") and call.name.endswith(".load"):
        return load_file(call.interpreter, call.first_argument)
    if call.name.endswith("Evaluator"):
        return _Evaluator()
    result = call_described(call)
    return _Stage(**asdict(result)) if isinstance(result, EstimatorValue) else result
