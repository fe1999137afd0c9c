"""TensorFlow's training loops: gradient tapes, optimizers, and metrics that accumulate batches."""

from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.effects import apply_effect
from leakcheck.flow.python.library_objects import LibraryObject
from leakcheck.flow.python.networks import apply_optimizer_step, record_gradients
from leakcheck.flow.python.taints import ScoreTaint, filter_taints
from leakcheck.flow.python.traversal import collect_taints
from leakcheck.flow.python.values import AbstractValue, create_aggregate


class _GradientTape(AbstractValue, LibraryObject):
    def call_method(self, call: CallContext) -> AbstractValue | None:
        if call.name == "gradient":
            call.interpreter.is_tape_recording = False
            record_gradients(call.interpreter, collect_taints(call.first_argument))
        return create_aggregate()


class _Optimizer(AbstractValue, LibraryObject):
    def call_method(self, call: CallContext) -> AbstractValue | None:
        if call.name == "minimize":
            call.interpreter.is_tape_recording = False
            record_gradients(call.interpreter, collect_taints(call.first_argument))
        if call.name in ("apply", "apply_gradients", "minimize"):
            apply_optimizer_step(call.interpreter)
        return create_aggregate()


class _Metric(AbstractValue, LibraryObject):
    """A metric object. Its `taints` are the scores of its latest update."""

    def call_method(self, call: CallContext) -> AbstractValue | None:
        if call.name in ("__call__", "update_state"):
            # `Mean` receives a score, and any other metric a target and predictions.
            scores = filter_taints(collect_taints(*call.args), ScoreTaint)
            self.taints = scores or apply_effect("metric", call).taints
        return create_aggregate(self.taints)


def interpret_call(call: CallContext) -> AbstractValue | None:
    """Interpret the constructor of a gradient tape, an optimizer or a metric."""
    *modules, name = call.name.split(".")
    if name == "GradientTape":
        call.interpreter.is_tape_recording = True
        return _GradientTape()
    if name[0].isupper() and "optimizers" in modules and "schedules" not in modules:
        return _Optimizer(taints=collect_taints(*call.all_arguments))
    return _Metric() if name[0].isupper() and "metrics" in modules else None
