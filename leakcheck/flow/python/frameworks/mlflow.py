"""MLflow: a logged model can be loaded from `runs:/RUN_ID/NAME`, and perhaps from the registry."""

from leakcheck.flow.graph import SAVED_MODEL_KEY
from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.constants import get_string
from leakcheck.flow.python.file_keys import load_saved_model, read_file, write_file
from leakcheck.flow.python.frameworks.tasks import copy_artifact
from leakcheck.flow.python.values import UNKNOWN_SUBSTRING, AbstractValue


def interpret_call(call: CallContext) -> AbstractValue | None:
    """Interpret `log_model` and `load_model`. A registered model may come from another run, so its link is assumed."""
    interpreter = call.interpreter
    match call.name.rpartition(".")[2]:
        case "log_model":
            name = get_string(call.get_argument("artifact_path", 1) or call.kwargs.get("name"))
            models = [*call.args[:1], *(value for key, value in call.kwargs.items() if key.endswith("model"))]
            if models:
                key = f"mlflow:{name}" if name and UNKNOWN_SUBSTRING not in name else SAVED_MODEL_KEY
                write_file(interpreter, key, copy_artifact(models[0]))
        case "load_model" if (uri := get_string(call.first_argument) or "").startswith(("runs:/", "models:/")):
            logged = read_file(interpreter, f"mlflow:{uri.rpartition('/')[2]}") if uri.startswith("runs") else None
            return copy_artifact(logged) if logged else load_saved_model(interpreter)
    return None
