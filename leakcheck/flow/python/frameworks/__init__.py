"""Models of libraries that call the project's code or hold state. Each module is imported on its library's first call.

A module defines `interpret_call(call)`, which returns None for a call that it does not model.
"""

from importlib import import_module

lazy from leakcheck.flow.python.call import CallContext
lazy from leakcheck.flow.python.values import AbstractValue

MODULE_BY_LIBRARY = {
    **dict.fromkeys(["argparse", "click", "typer"], "command_line"),
    **dict.fromkeys(["yaml", "ruamel", "json", "tomllib", "tomli", "toml", "dvc"], "settings"),
    **dict.fromkeys(["box", "easydict", "munch", "addict", "dataclasses", "pydantic"], "settings"),
    **dict.fromkeys(["hydra", "omegaconf"], "hydra"),
    **dict.fromkeys(["lightning", "pytorch_lightning"], "lightning"),
    **dict.fromkeys(["datasets", "transformers"], "hugging_face"),
    **dict.fromkeys(["keras", "tensorflow", "tf_keras"], "tensorflow"),
    "airflow": "airflow",
    "autogluon": "autogluon",
    "dagster": "dagster",
    "io": "stores",
    "gensim": "gensim",
    "importlib": "settings",
    "kedro": "kedro",
    "metaflow": "metaflow",
    "mlflow": "mlflow",
    "pyspark": "spark",
    "zenml": "zenml",
    "tokenizers": "tokenizers",
}
# The methods of an unknown client or a table that `stores.call_store_method` interprets.
STORE_METHODS = frozenset([
    *("put_object", "fput_object", "upload_file", "upload_fileobj", "load_file", "load_file_obj", "load_string"),
    *("load_bytes", "download_file", "download_fileobj", "fget_object", "get_object", "Object", "get_blob_client"),
    *("read_key", "get_key", "blob", "to_sql", "table", "csv", "parquet", "orc", "load"),
])  # fmt: skip
# The libraries whose decorators change how a function is called.
DECORATOR_LIBRARIES = ("airflow", "click", "dagster", "hydra", "zenml")


def call_framework(call: CallContext) -> AbstractValue | None:
    """Interpret `call` by the model of its library, or return None if that does not cover it."""
    module_name = MODULE_BY_LIBRARY.get(call.name.partition(".")[0])
    if module_name is None:
        return None
    result: AbstractValue | None = import_module(f"{__name__}.{module_name}").interpret_call(call)
    return result
