"""The SPEC argument, and the flags that replace or override a spec's keys."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from leakcheck.spec.load import DEFAULT_SPEC_NAME, load_spec_with_frames
from leakcheck.spec.model import Spec

_FILE_OPTIONS = {
    "train": "the training set",
    "validation": "the validation set, for model selection",
    "test": "the test set, which gives the reported score",
    "deploy": "production rows; they need no target",
    "table": "all the rows in one table",
}
_COLUMN_OPTIONS = {
    "target": "the column to predict",
    "group": "what may not cross a split, such as a patient",
    "time": "when each prediction is made",
}


def add_spec_options(parser: ArgumentParser) -> None:
    """Add SPEC and the flags for data files and column roles."""
    parser.add_argument(
        "spec", nargs="?", type=Path, metavar="SPEC", help=f"a spec, or its directory (default: {DEFAULT_SPEC_NAME})"
    )
    add_argument = parser.add_argument_group("spec keys (these override SPEC)").add_argument
    for name, help_text in _FILE_OPTIONS.items():
        add_argument(f"--{name}", nargs="+", action="extend", metavar="FILE", help=help_text)
    for name, help_text in _COLUMN_OPTIONS.items():
        add_argument(f"--{name}", action="append" if name == "group" else "store", metavar="COLUMN", help=help_text)


def load_spec_from_arguments(arguments: Namespace) -> Spec:
    """Load SPEC with the flags applied. With `--train` or `--table` and no SPEC, only the flags are used."""
    flags = {name: value for name in (*_FILE_OPTIONS, *_COLUMN_OPTIONS) if (value := getattr(arguments, name))}
    uses_flags_only = arguments.spec is None and ("train" in flags or "table" in flags)
    return load_spec_with_frames(None if uses_flags_only else arguments.spec or Path(), flags)[0]
