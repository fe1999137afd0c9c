"""List the rules, or explain one."""

from argparse import ArgumentParser, Namespace

from leakcheck.core.serialization import format_json
from leakcheck.output.rule_reference import render_reference_page, render_rule, render_rule_list
from leakcheck.spec import catalog

EXAMPLES = """\
  leakcheck rules
  leakcheck rules duplicate-rows"""


def add_arguments(parser: ArgumentParser) -> None:
    """Add the options of `rules`."""
    parser.add_argument("name", nargs="?", metavar="NAME", help="the rule to explain")
    parser.add_argument("--format", choices=["text", "json", "markdown"], default="text", help="default: text")


def run_command(arguments: Namespace) -> int:
    """Print the named rule, or all rules."""
    name = arguments.name
    names = [name] if name else catalog.list_rule_names()
    catalog.validate_rule_names(names)
    rules = [catalog.load_rule(rule_name) for rule_name in names]
    if arguments.format == "json":
        print(format_json({"rules": rules}), end="")
    elif name:
        print(render_rule(rules[0]))
    else:
        print(render_reference_page(rules) if arguments.format == "markdown" else render_rule_list(rules))
    return 0
