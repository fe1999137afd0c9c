"""Print the spec's JSON Schema, for an editor to complete and check its keys."""

from argparse import ArgumentParser, Namespace

from leakcheck.core.serialization import format_json
from leakcheck.spec.schema import build_spec_schema

EXAMPLES = "  leakcheck schema > leakcheck.schema.json"


def add_arguments(parser: ArgumentParser) -> None:
    """Add nothing, since `schema` has no options."""


def run_command(arguments: Namespace) -> int:
    """Print the schema."""
    print(format_json(build_spec_schema()), end="")
    return 0
