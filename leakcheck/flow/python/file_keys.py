"""Decides when two path values name the same file, and records which files a script reads and writes."""

import posixpath
import re
from collections.abc import Hashable

from msgspec.structs import replace

from leakcheck.flow.graph import SAVED_MODEL_KEY
from leakcheck.flow.python.constants import get_string, list_symbols
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.taints import SavedModelTaint
from leakcheck.flow.python.traversal import walk_values
from leakcheck.flow.python.values import UNKNOWN_SUBSTRING, AbstractValue, EstimatorValue, create_unknown, with_taint
from leakcheck.flow.taints import AssumedLink
lazy from leakcheck.flow.file_matching import find_similar_paths

# The path comparisons that take the time of one interpreter step.
_PATHS_PER_STEP = 20


def get_file_key(interpreter: Interpreter, path: AbstractValue | None) -> Hashable:
    """Return a key that is equal for two references to one file, or None if `path` is not a path.

    The project root and a leading `..` are ignored, because scripts run from different working directories.
    A path with unknown parts equals another only if those parts are the same symbols.
    """
    symbols = list_symbols(path) if path else ()
    text = UNKNOWN_SUBSTRING if symbols and get_string(path) is None else get_string(path)
    if not text:
        return None
    name = posixpath.normpath(text.replace("\\", "/")).removeprefix(f"{interpreter.display_root}/")
    name = re.sub(r"^(?:\.\./)+", "", name).removesuffix(".npy").removesuffix(".npz")
    return (name, symbols) if symbols else name


def read_file(interpreter: Interpreter, key: Hashable) -> AbstractValue | None:
    """Return the content of the file `key`, or None if the program has neither written nor read it.

    Failing that, return the content of the only written file with a similar path, marked as an assumed link.
    """
    path = _get_path(key)
    if path and path not in interpreter.script.written_files:
        interpreter.script.input_files.setdefault(path, interpreter.get_location())
    if key in interpreter.file_contents or not interpreter.written_keys:
        return interpreter.file_contents.get(key)
    interpreter.charge_steps(len(interpreter.written_keys) // _PATHS_PER_STEP)
    paths = find_similar_paths(path, interpreter.written_keys)
    if isinstance(key, tuple):  # Within one script, different symbols stand for different directories.
        paths = [
            other for other in paths if UNKNOWN_SUBSTRING not in other or other not in interpreter.script.written_files
        ]
    keys = [other_key for other in paths for other_key in interpreter.written_keys[other]]
    content = interpreter.file_contents.get(keys[0]) if len(keys) == 1 else None
    return with_taint(content, AssumedLink()) if content else None


def load_file(interpreter: Interpreter, path: AbstractValue) -> AbstractValue:
    """Return the object that is saved at `path`. If the file name is unknown, it may be the last saved model."""
    key = get_file_key(interpreter, path)
    if stored := read_file(interpreter, key):
        return replace(stored)
    file_name = _get_path(key).rpartition("/")[2]
    return create_unknown() if file_name and UNKNOWN_SUBSTRING not in file_name else load_saved_model(interpreter)


def load_saved_model(interpreter: Interpreter) -> AbstractValue:
    """Return an unknown object that stands for the last saved model if it is used to predict."""
    interpreter.script.input_files.setdefault(SAVED_MODEL_KEY, interpreter.get_location())
    model = interpreter.file_contents.get(SAVED_MODEL_KEY)
    fit = model.fit if isinstance(model, EstimatorValue) else None
    return create_unknown(frozenset([SavedModelTaint(fit)] if fit else []))


def write_file(interpreter: Interpreter, key: Hashable, content: AbstractValue) -> None:
    """Store `content` as that of the file `key`."""
    if path := _get_path(key):
        interpreter.script.written_files[path] = interpreter.get_location()
        interpreter.written_keys.setdefault(path, set()).add(key)
    interpreter.file_contents[key] = content
    interpreter.exported_values.append(content)
    for model in walk_values(content) if key != SAVED_MODEL_KEY else ():
        if isinstance(model, EstimatorValue) and model.fit:
            write_file(interpreter, SAVED_MODEL_KEY, replace(model))


def _get_path(key: Hashable) -> str:
    """Return the text of the file key `key`, without the symbols of its unknown parts."""
    path = key[0] if isinstance(key, tuple) else key
    return path if isinstance(path, str) else ""
