"""Renders the rule catalog as Markdown that is also readable in a terminal."""

from collections.abc import Sequence
from textwrap import fill

from leakcheck.spec.catalog import EvidenceKind, Rule, RuleExample

MAX_LINE_LENGTH = 100

_PREFACE = """\
# Rules

This page is the output of `leakcheck rules --format markdown`. To change it, edit the files in `rules/`.

An **error** is proven by the declarations, the code, or evidence that chance cannot explain. A **warning** is
likely, but needs a person's review. A **note** is context. Weaker evidence lowers a finding's severity.

The data examples assume `np`, `pd`, `leakcheck` and `rng = np.random.default_rng(0)`."""


def render_rule_list(rules: Sequence[Rule]) -> str:
    """Return one aligned line per rule: its name, severity and summary."""
    width = max(len(rule.name) for rule in rules)
    return "\n".join(f"{rule.name:<{width}}  {rule.severity:<7}  {rule.summary}" for rule in rules)


def render_reference_page(rules: Sequence[Rule]) -> str:
    """Return the reference page: a table of `rules`, then a section for each."""
    rows = [
        f"| [{rule.name}](#{rule.name}) | {rule.summary} | {', '.join(rule.examples)} | {rule.severity} |"
        for rule in rules
    ]
    table = "\n".join(["| Rule | Finds | Evidence | Default |", "|---|---|---|---|", *rows])
    return "\n\n".join([_PREFACE, table, *map(render_rule, rules)])


def render_rule(rule: Rule) -> str:
    """Return the rule's summary, rationale, fix, thresholds and examples."""
    paragraphs = [f"{rule.summary}. Default: {rule.severity}.", rule.why, f"Fix: {rule.fix}."]
    thresholds = "\n".join(
        _wrap_text(f"- `{name}: {threshold.value:g}`. {threshold.reason}", indent="  ")
        for name, threshold in rule.thresholds.items()
    )
    examples = [_render_example(evidence, example) for evidence, example in rule.examples.items()]
    return "\n\n".join(filter(None, [f"## {rule.name}", *map(_wrap_text, paragraphs), thresholds, *examples]))


def _wrap_text(text: str, indent: str = "") -> str:
    return fill(text, MAX_LINE_LENGTH, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False)


def _render_example(evidence: EvidenceKind, example: RuleExample) -> str:
    snippets = [example.setup, f"# Reported\n{example.bad}", f"# Passes, in place of that\n{example.good}"]
    body = "\n\n".join(snippet.strip() for snippet in snippets if snippet)
    context, language = ("a spec", "yaml") if evidence == "spec" else (evidence, "python")
    return f"In {context}:\n\n```{language}\n{body}\n```"
