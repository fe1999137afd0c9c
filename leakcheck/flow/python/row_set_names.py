"""What the names of files and variables say about their rows: whether they are test or validation rows."""

from leakcheck.flow.name_heuristics import is_test_name, is_validation_name
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.values import AbstractValue, DataValue, has_data_kind
from leakcheck.flow.row_sets import RowSource, get_sources


def find_test_file_sources(interpreter: Interpreter) -> set[RowSource]:
    """Return the sources of the files whose names call them a test set."""
    return {
        source
        for path, value in interpreter.file_contents.items()
        if isinstance(path, str) and isinstance(value, DataValue) and is_test_name(path.rpartition("/")[2])
        for source in get_sources(value.rows)
    }


def record_row_set_name(interpreter: Interpreter, name: str, value: AbstractValue) -> None:
    """Record the rows of `value` as a test set or a validation set, if the variable `name` calls them one."""
    if not has_data_kind(value, "table", "column", "unknown"):
        return
    if is_test_name(name):
        interpreter.graph.named_test_rows.add(value.rows)
    elif is_validation_name(name):
        interpreter.graph.named_validation_rows.add(value.rows)
