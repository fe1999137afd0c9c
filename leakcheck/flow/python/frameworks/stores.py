"""Object stores, database tables and saved models: a read returns what was written under the same key.

Clients come from many libraries and factories, so their methods are recognized by name.
"""

import re

from msgspec.structs import replace

from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.columns import as_table
from leakcheck.flow.python.constants import get_string
from leakcheck.flow.python.file_keys import get_file_key, load_file, read_file, write_file
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.library_objects import LibraryObject
from leakcheck.flow.python.strings import join_strings
from leakcheck.flow.python.values import (
    NONE_VALUE,
    UNKNOWN_SUBSTRING,
    AbstractValue,
    ConstantValue,
    DataValue,
    EstimatorValue,
    has_data_kind,
)
from leakcheck.flow.row_sets import create_row_set
from leakcheck.flow.taints import get_next_id

_KEY_PARAMETERS = ("Key", "key", "object_name", "blob_name", "blob", "name")
_CONTENT_PARAMETERS = ("Body", "data", "Filename", "Fileobj", "filename", "file_path", "string_data", "bytes_data")
# The positions of the object's key and of the local file or content, in boto3, MinIO and Airflow's S3Hook.
_UPLOAD_POSITIONS = {
    **dict.fromkeys(["put_object", "fput_object"], (1, 2)),
    **dict.fromkeys(["upload_file", "upload_fileobj"], (2, 0)),
    **dict.fromkeys(["load_file", "load_file_obj", "load_string", "load_bytes"], (1, 0)),
}
_DOWNLOAD_METHODS = ("download_file", "download_fileobj", "fget_object")
_HANDLE_POSITIONS = {"get_object": 1, "Object": -1, "get_blob_client": -1, "read_key": 0, "get_key": 0, "blob": 0}
_WHOLE_TABLE_QUERY = r"""(?i)\s*+(?:select\s++\*\s++from\s++)?(?:[\w"`]++\.)*+["`]?([\w\0]++)["`]?\s*+;?\s*+"""


class _Handle(ConstantValue, LibraryObject):
    """A buffer or a stored object, represented by its path. Its bytes and streams are the same value."""

    def get_attribute(self, interpreter: Interpreter, name: str) -> AbstractValue | None:
        return self

    def get_item(self, interpreter: Interpreter, key: AbstractValue) -> AbstractValue | None:
        return self

    def call_method(self, call: CallContext) -> AbstractValue | None:
        if call.all_arguments and call.name.startswith(("upload_", "put", "write")):
            _copy_content(call.interpreter, call.kwargs.get("Body") or call.first_argument, self)
        elif call.all_arguments and call.name.startswith(("download_to_", "download_file", "readinto")):
            _copy_content(call.interpreter, self, call.first_argument)
        return self


class _SparkWriter(AbstractValue, LibraryObject):
    """The `write` member of a Spark table or model."""

    content: AbstractValue

    def call_method(self, call: CallContext) -> AbstractValue | None:
        if call.name == "saveAsTable":
            _copy_content(call.interpreter, self.content, _get_table_path(call.first_argument))
        elif call.name in ("save", "parquet", "csv", "orc", "json"):
            _copy_content(call.interpreter, self.content, call.first_argument)
        return self


def create_spark_writer(content: AbstractValue) -> AbstractValue:
    """Return the object whose methods save `content`."""
    return _SparkWriter(content)


def interpret_call(call: CallContext) -> AbstractValue | None:
    """Interpret the constructor of an empty `BytesIO` or `StringIO`."""
    if call.name.endswith(("BytesIO", "StringIO")) and not call.all_arguments:
        return _Handle(UNKNOWN_SUBSTRING, (("buffer", get_next_id()),))
    return None


def call_store_method(call: CallContext, receiver: DataValue) -> AbstractValue | None:
    """Interpret one of `STORE_METHODS`, or return None if the arguments do not fit it."""
    interpreter, name = call.interpreter, call.name
    if name == "to_sql":
        # Appended rows join others, and `replace` is the only way to write a table again.
        if get_string(call.kwargs.get("if_exists")) != "append":
            _copy_content(interpreter, as_table(receiver), _get_table_path(_find_argument(call, _KEY_PARAMETERS, 0)))
        return NONE_VALUE
    if name == "table":
        return read_database_table(interpreter, call.first_argument)
    if name in ("csv", "parquet", "orc", "load"):
        return _read_spark_file(call) if receiver.data_kind != "table" and len(call.args) == 1 else None
    if name in _HANDLE_POSITIONS:
        return _find_object(call, _HANDLE_POSITIONS[name])
    key_position, content_position = _UPLOAD_POSITIONS.get(name, (1, 2))
    if name.startswith(("upload_", "download_")) and len(call.args) == 2 and not call.kwargs:  # A method of a bucket.
        key_position, content_position = (0, 1) if name in _DOWNLOAD_METHODS else (1, 0)
    stored, local = _find_object(call, key_position), _find_argument(call, _CONTENT_PARAMETERS, content_position)
    if not (stored and local):
        return None
    _copy_content(interpreter, *((stored, local) if name in _DOWNLOAD_METHODS else (local, stored)))
    return NONE_VALUE


def call_persistence_method(call: CallContext, model: EstimatorValue) -> AbstractValue:
    """Interpret `save_model`, `save`, `write` or `load_model` on `model`."""
    if call.name == "write":
        return _SparkWriter(model)
    if call.name != "load_model":
        _copy_content(call.interpreter, model, call.first_argument)
    elif isinstance(saved := load_file(call.interpreter, call.first_argument), EstimatorValue):
        model.copy_from(EstimatorValue(**{name: getattr(saved, name) for name in EstimatorValue.__struct_fields__}))
    else:
        model.taints |= saved.taints
    return model


def read_database_table(interpreter: Interpreter, query: AbstractValue) -> AbstractValue | None:
    """Return the rows that the program wrote to the table that `query` names or selects whole, or None."""
    stored = read_file(interpreter, get_file_key(interpreter, _get_table_path(query)))
    return stored.detach_view() if isinstance(stored, DataValue) else None


def _read_spark_file(call: CallContext) -> AbstractValue | None:
    key = get_file_key(call.interpreter, call.first_argument)
    stored = read_file(call.interpreter, key)
    if stored is None and key and call.name != "load":
        stored = call.interpreter.file_contents.setdefault(key, DataValue(create_row_set(), "table"))
    return stored.detach_view() if isinstance(stored, DataValue) else None


def _get_table_path(query: AbstractValue | None) -> AbstractValue | None:
    match = re.fullmatch(_WHOLE_TABLE_QUERY, get_string(query) or "")
    return ConstantValue(f"table:{match[1].lower()}") if match and UNKNOWN_SUBSTRING not in match[1] else None


def _find_argument(call: CallContext, names: tuple[str, ...], position: int) -> AbstractValue | None:
    positional = call.args[position] if -len(call.args) <= position < len(call.args) else None
    return next((call.kwargs[name] for name in names if name in call.kwargs), positional)


def _find_object(call: CallContext, key_position: int) -> _Handle | None:
    """Return the object whose key `call` receives. A project is assumed to use each key in one bucket."""
    if key := _find_argument(call, _KEY_PARAMETERS, key_position):
        path = join_strings([ConstantValue("store:"), key], "/")
        return _Handle(path.value, path.symbols)
    return None


def _copy_content(interpreter: Interpreter, source: AbstractValue, destination: AbstractValue | None) -> None:
    """Write `source` to the path `destination`. A source that is a path stands for the content of its file."""
    source_key = get_file_key(interpreter, source)
    is_path = isinstance(source, ConstantValue) or (has_data_kind(source, "unknown") and not source.taints)
    content = read_file(interpreter, source_key) if is_path else source
    if key := get_file_key(interpreter, destination):
        if content:
            write_file(interpreter, key, replace(content))
        else:  # A temporary file that is used again no longer has its earlier content.
            interpreter.file_contents.pop(key, None)
