"""Converts messages, which are written for a terminal, to HTML with capitals and code spans."""

import re
from collections.abc import Sequence

from markupsafe import Markup, escape

from leakcheck.findings import Finding
from leakcheck.output.formatting import escape_unprintable, format_prose, isolate_right_to_left
from leakcheck.output.html.canvas import truncate_text
from leakcheck.results.overview import Overview

# No real name or message is longer, and a longer one would dominate the page.
MAX_TEXT_LENGTH = 700
MAX_CODE_NAMES = 8


def finalize_value(value: object) -> object:
    """Round a float, and truncate, escape and isolate a string. Jinja applies it to every printed expression."""
    if isinstance(value, float):
        return f"{round(value, 1):g}"
    if isinstance(value, str) and not isinstance(value, Markup):
        return format_prose(truncate_text(value, MAX_TEXT_LENGTH))
    return value


def escape_verbatim(text: str) -> Markup:
    """Escape text that a reader may copy, such as code or a name, without adding invisible isolation characters."""
    return escape(escape_unprintable(truncate_text(text, MAX_TEXT_LENGTH)))


def truncate_path(path: str, max_length: int) -> str:
    """Truncate `path` at its start, which keeps the file name and any line number after it."""
    return path if len(path) <= max_length else f"…{path[1 - max_length :]}"


def render_inline_code(text: str, names: Sequence[str] = ()) -> Markup:
    """Render each span in backticks, and the first occurrence of each of `names`, as code."""
    text = escape_unprintable(truncate_text(text, MAX_TEXT_LENGTH))
    for name in sorted(filter(None, names[:MAX_CODE_NAMES]), key=len, reverse=True):
        if "`" not in name:
            text = re.sub(rf"(?<![^\s(])({re.escape(name)})(?![^\s,;:)])", r"`\1`", text, count=1)
    fragments = re.split(r"`([^`]+)`", text)
    return Markup().join(
        _render_code(fragment) if index % 2 else _render_isolated(fragment) for index, fragment in enumerate(fragments)
    )


def render_message(text: str, finding: Finding | None, overview: Overview | None) -> Markup:
    """Render `text`, capitalized unless its first word may be a name from the user's data or code."""
    columns = finding.columns if finding else ()
    names = [*columns, (finding and finding.location.source) or ""]
    if overview:
        declared = sum(overview.roles.values(), ())
        names += [*(column.name for column in overview.columns), *declared]
        columns = tuple(dict.fromkeys((*declared, *columns))) if finding else ()
    first_word = re.split("[ ,:]", text)[0]
    can_capitalize = (
        first_word.isalpha() and first_word.islower() and first_word not in re.findall(r"\w+", " ".join(names))
    )
    return render_inline_code(_capitalize_first(text) if can_capitalize else text, columns)


def render_sentence(text: str) -> Markup:
    """Render `text` capitalized, with a final period."""
    return render_inline_code(_capitalize_first(text) + ("" if text.endswith(".") else "."))


def _render_code(text: str) -> Markup:
    """Render `text` as code. If it is right-to-left, isolate it whole, so that its digits keep their position."""
    has_right_to_left = isolate_right_to_left(text) != text
    return Markup("<code><bdi>{}</bdi></code>" if has_right_to_left else "<code>{}</code>").format(text)


def _render_isolated(text: str) -> Markup:
    """Escape `text`, and put each right-to-left phrase in `<bdi>`, which is not copied with the text."""
    return Markup(str(escape(isolate_right_to_left(text))).replace("\u2068", "<bdi>").replace("\u2069", "</bdi>"))


def _capitalize_first(text: str) -> str:
    return text[:1].upper() + text[1:]
