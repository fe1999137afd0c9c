"""Effect handlers for data sources, and for dataflow through files."""

import posixpath

from msgspec.structs import replace

from leakcheck.flow.python.call import CallContext, register_effect
from leakcheck.flow.python.columns import as_table
from leakcheck.flow.python.constants import get_equality_key, get_string, mark_as_default
from leakcheck.flow.python.model_selection import apply_conditions, record_display
from leakcheck.flow.python.strings import join_strings
from leakcheck.flow.python.traversal import collect_taints
from leakcheck.flow.python.values import (
    NONE_VALUE,
    UNKNOWN_SUBSTRING,
    AbstractValue,
    ConstantValue,
    DataValue,
    DictValue,
    EstimatorValue,
    ExternalValue,
    create_aggregate,
    create_unknown,
    has_data_kind,
    with_taint,
)
from leakcheck.flow.row_sets import create_row_set
from leakcheck.flow.taints import TemporalTaint
lazy from leakcheck.flow.python.file_keys import get_file_key, load_file, read_file, write_file
lazy from leakcheck.flow.python.generators import GeneratorValue
lazy from leakcheck.flow.python.source_aggregations import describe_written_table
lazy from leakcheck.flow.python.source_joins import mark_source_table

# With any of these parameters, two reads of one file may return different rows.
_PARTIAL_READ_PARAMETERS = ("sheet_name", "skiprows", "nrows", "key", "chunksize", "filters", "skip_rows", "n_rows")
_PATH_PARAMETERS = ("path_or_buf", "filename", "file")


@register_effect("read")
def _apply_read(call: CallContext) -> AbstractValue:
    files, key = call.interpreter.file_contents, get_file_key(call.interpreter, call.first_argument)
    if has_data_kind(call.first_argument, "table"):  # A table that the program serialized to a string.
        return call.first_argument.detach_view()
    if key is None or len(call.args) > 1 or any(parameter in call.kwargs for parameter in _PARTIAL_READ_PARAMETERS):
        stored: AbstractValue = DataValue(create_row_set(), "table")
    else:
        stored = read_file(call.interpreter, key) or files.setdefault(key, DataValue(create_row_set(), "table"))
    table = stored.detach_view() if isinstance(stored, DataValue) else stored
    if isinstance(table, DataValue) and not call.name.startswith("numpy"):
        table.container_type = "frame"
    if call.get_constant("parse_dates") or call.get_constant("try_parse_dates"):
        temporal_taint = TemporalTaint(
            "ordered" if call.get_argument("index_col") else "dated", call.label, call.location
        )
        table = with_taint(table, temporal_taint)
    if isinstance(table, DataValue) and any(name in call.kwargs for name in ("usecols", "columns", "names")):
        table.schema_id = create_unknown().schema_id
    if call.get_argument("chunksize") and isinstance(table, DataValue):
        return GeneratorValue([table], is_exact=False)
    if (
        isinstance(table, DataValue)
        and call.interpreter.spec.sources
        and (name := get_string(call.first_argument))
        and "\n" not in name
        and " from " not in name.lower()
    ):
        return mark_source_table(call, table, name)
    return table


@register_effect("load")
def _apply_load(call: CallContext) -> AbstractValue:
    if has_data_kind(call.first_argument, "table") or isinstance(call.first_argument, EstimatorValue):
        return replace(call.first_argument)  # An object that the program serialized in memory.
    return load_file(call.interpreter, call.first_argument)


@register_effect("simulate")
def _apply_simulate(call: CallContext) -> AbstractValue:
    return DataValue(create_row_set("simulated"))


@register_effect("bundled")
def _apply_bundled(call: CallContext) -> AbstractValue:
    return DataValue(create_row_set("bundled"))


@register_effect("generator")
def _apply_generator(call: CallContext) -> AbstractValue:
    """Model a random number generator as its module, whose functions match its methods."""
    return ExternalValue(call.name.rpartition(".")[0] or "numpy.random")  # A bare name has no module.


@register_effect("write")
def _apply_write(call: CallContext) -> AbstractValue:
    path = call.get_argument("path", 1) or next(filter(None, map(call.get_argument, _PATH_PARAMETERS)), None)
    if path is None and call.name.startswith("."):  # Without a path, `to_json` and `to_csv` return a string.
        return as_table(call.data).detach_view()
    if key := get_file_key(call.interpreter, path):
        entries: dict[object, AbstractValue] = dict(call.kwargs.items())
        value = apply_conditions(call.interpreter, call.get_argument("X", 0) or DictValue(entries))
        if (
            call.interpreter.spec.sources
            and isinstance(value, DataValue)
            and (table := describe_written_table(call, value))
        ):
            call.interpreter.queries.written_tables.append(table)
        is_data_method = isinstance(value, DataValue) and call.name.startswith(".")
        content = as_table(value) if isinstance(value, DataValue) and is_data_method else value
        write_file(call.interpreter, key, replace(content))
    return NONE_VALUE


@register_effect("path")
def _apply_path(call: CallContext) -> AbstractValue:
    return join_strings(call.args, "/")


@register_effect("open")
def _apply_open(call: CallContext) -> AbstractValue:
    """Represent a file object by its path."""
    return call.first_argument if get_file_key(call.interpreter, call.first_argument) else create_unknown()


@register_effect("environment")
def _apply_environment(call: CallContext) -> AbstractValue:
    """Return an environment variable: its default if it has one, and otherwise a symbol."""
    if default := call.get_argument("default", 1):
        return mark_as_default(default)
    return ConstantValue(UNKNOWN_SUBSTRING, (("environment", get_equality_key(call.first_argument)),))


@register_effect("parent")
def _apply_parent(call: CallContext) -> AbstractValue:
    if not call.args:
        return ConstantValue(".")  # The working directory.
    text = get_string(call.first_argument)
    if not text or UNKNOWN_SUBSTRING in text:
        return create_unknown()
    return ConstantValue(posixpath.normpath(f"{text}/.."))


@register_effect("nothing")
def _apply_nothing(call: CallContext) -> AbstractValue:
    if call.interpreter.selections and call.name.startswith(("builtins.", "logging.", "IPython.")):  # Not a plot.
        record_display(call.interpreter, collect_taints(*call.args))
    return create_aggregate()
