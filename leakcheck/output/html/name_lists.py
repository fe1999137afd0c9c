"""The collapsed lists that complete what a message, a table or a diagram abbreviates."""

import re
from collections.abc import Iterable, Sequence

from leakcheck.core.text import format_count
from leakcheck.findings import Finding, PipelineDiagram, RowPairTable, Skipped
from leakcheck.output.html.canvas import truncate_text
from leakcheck.output.html.cards import MAX_PAIR_COLUMNS
from leakcheck.output.html.markup import MAX_TEXT_LENGTH
from leakcheck.results.overview import JointLeakImpact

# A label, and the names that it opens.
type NameList = tuple[str, Sequence[str]]

# A pipeline diagram draws this many steps in full, wherever the highlighted one is.
MAX_DRAWN_STEPS = 15
MAX_LABEL_NAME_LENGTH = 30
# The caption of a score is truncated to this length.
MAX_CAPTION_LENGTH = 80


def label_full_lists(full_lists: Iterable[Sequence[str]]) -> list[NameList]:
    """Label each distinct list with its length and first item, which tell a reader what it completes."""
    return [
        (f"All {len(names):,}, starting with {truncate_text(names[0], MAX_LABEL_NAME_LENGTH)}", names)
        for names in dict.fromkeys(map(tuple, full_lists))
    ]


def build_finding_lists(finding: Finding, is_brief: bool) -> list[NameList]:
    """Return the lists for a finding's card. With `is_brief`, the card shows only the message."""
    texts = [finding.message, *(() if is_brief else finding.details)]
    shown_text = "\n".join(text[:MAX_TEXT_LENGTH] for text in texts)
    columns = set(finding.columns)
    name_lists = label_full_lists(
        names for names in finding.full_lists if set(names) != columns and (not is_brief or names[0] in shown_text)
    )
    if not all(_contains_name(shown_text, name) for name in finding.columns):
        label = f"All {len(finding.columns):,} columns" if finding.columns[1:] else "Column"
        name_lists.insert(0, (label, finding.columns))
    match None if is_brief else finding.exhibit:
        case RowPairTable(columns=names) if len(names) > MAX_PAIR_COLUMNS:
            name_lists.append((f"All {format_count(len(names), 'compared column')}", names))
        case PipelineDiagram(steps=steps) if len(steps) > MAX_DRAWN_STEPS:
            name_lists.append((f"All {format_count(len(steps), 'step')}", steps))
    return name_lists


def build_skip_lists(skips: Iterable[Skipped]) -> list[NameList]:
    """Return the lists that the reasons of `skips` abbreviate."""
    return label_full_lists(names for skip in skips for names in skip.full_lists)


def build_joint_impact_lists(joint_impact: JointLeakImpact) -> list[NameList]:
    """Return the removed features, unless the caption of the score names them all."""
    names, caption = joint_impact.removed_features, joint_impact.impact.removed[: MAX_CAPTION_LENGTH - 1]
    is_complete = all(_contains_name(caption, name) for name in names)
    return [] if is_complete else [(format_count(len(names), "removed feature"), names)]


def _contains_name(text: str, name: str) -> bool:
    return name in text and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text) is not None
