"""Lightning: the `Trainer`, data modules, and the callbacks that select a checkpoint on the validation rows."""

from msgspec import field

from leakcheck.flow.name_heuristics import has_training_keyword
from leakcheck.flow.python.attributes import call_method
from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.code_values import ClassValue, InstanceValue
from leakcheck.flow.python.constants import get_string
from leakcheck.flow.python.frameworks.trainers import (
    apply_network,
    get_batches,
    get_network,
    record_training_validation,
    train_network,
)
from leakcheck.flow.python.functions import create_instance, find_class_member
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.library_objects import LibraryObject
from leakcheck.flow.python.taints import filter_taints
from leakcheck.flow.python.traversal import collect_taints, walk_values
from leakcheck.flow.python.values import (
    NONE_VALUE,
    UNKNOWN_SUBSTRING,
    AbstractValue,
    ConstantValue,
    DataValue,
    DictValue,
    create_aggregate,
    create_unknown,
)
from leakcheck.flow.taints import NO_TAINTS, ModelSelection

# The data module's hook that each method of the trainer reads.
_LOADER_HOOKS = {"validate": "val_dataloader", "test": "test_dataloader", "predict": "predict_dataloader"}


class _Callback(AbstractValue, LibraryObject):
    """`EarlyStopping` or `ModelCheckpoint`. After a fit, `taints` are those of the best checkpoint."""

    stops_training: bool
    monitors_validation: bool

    def get_attribute(self, interpreter: Interpreter, name: str) -> AbstractValue | None:
        return ConstantValue(UNKNOWN_SUBSTRING, taints=self.taints) if name == "best_model_path" else None


class _Trainer(AbstractValue, LibraryObject):
    """A `Trainer`, with the model and the data module of its last fit."""

    callbacks: list[_Callback]
    model: AbstractValue | None = None
    data_module: AbstractValue | None = None
    prepared_modules: set[InstanceValue] = field(default_factory=set)

    def get_attribute(self, interpreter: Interpreter, name: str) -> AbstractValue | None:
        if name == "checkpoint_callback":
            return next((callback for callback in self.callbacks if not callback.stops_training), None)
        return self.model if name in ("model", "lightning_module") else None

    def call_method(self, call: CallContext) -> AbstractValue | None:
        if call.name == "fit":
            self._fit_model(call)
            return NONE_VALUE
        if call.name not in _LOADER_HOOKS:
            return create_aggregate()
        model, checkpoint_path = call.get_argument("model", 0), call.get_argument("ckpt_path", 2)
        loader = call.get_argument("dataloaders", 1) or call.get_argument("test_dataloaders")
        [batches] = self._load_batches(call, model or self.model, {_LOADER_HOOKS[call.name]: loader})
        if batches is None:
            return create_aggregate()
        loads_best = get_string(checkpoint_path) == "best" or (model is None and checkpoint_path is None)
        taints = collect_taints(*self.callbacks) if loads_best else collect_taints(checkpoint_path or NONE_VALUE)
        network = get_network(call.interpreter, model or self.model)
        return apply_network(
            call.interpreter, "prediction" if call.name == "predict" else "metric", network, batches, taints
        )

    def _fit_model(self, call: CallContext) -> None:
        interpreter, self.model = call.interpreter, call.get_argument("model", 0)
        loaders = {
            "train_dataloader": call.get_argument("train_dataloaders", 1) or call.get_argument("train_dataloader"),
            "val_dataloader": call.get_argument("val_dataloaders", 2),
        }
        train_batches, validation_batches = self._load_batches(call, self.model, loaders)
        network = get_network(interpreter, self.model)
        self.model = self.model if isinstance(self.model, InstanceValue) else network
        fit = train_network(interpreter, network, train_batches or create_unknown())
        if isinstance(self.model, InstanceValue):
            interpreter.file_contents["checkpoint", self.model.class_value] = network
        if validation_batches is None:
            return
        callbacks = [callback for callback in self.callbacks if callback.monitors_validation]
        stops_early = any(callback.stops_training for callback in callbacks)
        decision = "when training stops" if stops_early else "which checkpoint is kept" if callbacks else None
        taints = record_training_validation(interpreter, fit, validation_batches, decision)
        fit.taints |= taints if stops_early else NO_TAINTS
        for callback in callbacks:
            callback.taints = taints

    def _load_batches(
        self, call: CallContext, model: AbstractValue | None, loaders: dict[str, AbstractValue | None]
    ) -> list[DataValue | None]:
        """Return the rows of each of `loaders`. A missing one comes from its hook in the data module or the model."""
        interpreter, first_loader = call.interpreter, next(iter(loaders.values()))
        if isinstance(first_loader, InstanceValue) and _has_hook(first_loader, next(iter(loaders))):
            self.data_module, loaders = first_loader, dict.fromkeys(loaders)
        elif first_loader is None:
            self.data_module = call.get_argument("datamodule") or self.data_module or model
        if isinstance(source := self.data_module, InstanceValue) and not next(iter(loaders.values())):
            if source not in self.prepared_modules and _has_hook(source, "prepare_data"):
                call_method(interpreter, source, "prepare_data", [], {})
            if _has_hook(source, "setup"):
                self._set_up_module(call, source)
            self.prepared_modules.add(source)
            loaders = {
                hook: call_method(interpreter, source, hook, [], {}) if _has_hook(source, hook) else None
                for hook in loaders
            }
        return [get_batches(interpreter, loader) if loader else None for loader in loaders.values()]

    def _set_up_module(self, call: CallContext, source: InstanceValue) -> None:
        """Call `setup` for the stage `call.name`. The datasets of earlier stages are kept.

        `setup` often splits only if it has not yet, and otherwise repeats its split under a global seed.
        """
        datasets = {
            name: value for name, value in source.attributes.items() if isinstance(value, DataValue | InstanceValue)
        }
        call_method(call.interpreter, source, "setup", [ConstantValue(call.name)], {})
        if source in self.prepared_modules:
            source.attributes |= datasets


def _has_hook(instance: InstanceValue, name: str) -> bool:
    return find_class_member(instance.class_value, name, instance) is not None


def interpret_call(call: CallContext) -> AbstractValue | None:
    """Interpret the constructor of a trainer or a callback, or a method that a project class inherits."""
    match name := call.name.rpartition(".")[2], call.args:
        case "Trainer", _:
            return _Trainer([value for value in walk_values(*call.all_arguments) if isinstance(value, _Callback)])
        case "EarlyStopping" | "ModelCheckpoint", _:
            monitor = call.get_argument("monitor", 0 if name == "EarlyStopping" else 2)
            monitors_validation = monitor is not None and not has_training_keyword(get_string(monitor) or "")
            return _Callback(name == "EarlyStopping", monitors_validation)
        case "save_hyperparameters", [InstanceValue() as instance, *_]:
            instance.attributes["hparams"] = DictValue(dict(call.interpreter.scope.variables.items()))
            return NONE_VALUE
        case "load_from_checkpoint", [ClassValue() as model_class, *_]:
            return _load_checkpoint(call, model_class)
        case "load_from_checkpoint", [InstanceValue(class_value=model_class), *_]:
            return _load_checkpoint(call, model_class)
    return None


def _load_checkpoint(call: CallContext, model_class: ClassValue) -> AbstractValue:
    """Return an instance of `model_class`. A trainer's best checkpoint has the fit of the last such model."""
    model = create_instance(call.interpreter, model_class, [], {})
    taints = filter_taints(collect_taints(*call.all_arguments), ModelSelection)
    trained_network = call.interpreter.file_contents.get(("checkpoint", model_class))
    if model.network and trained_network and taints:
        model.network.fit, model.network.taints = get_network(call.interpreter, trained_network).fit, taints
    return model
