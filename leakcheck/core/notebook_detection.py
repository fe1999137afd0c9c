"""Distinguishes Python notebooks that are saved as Markdown from prose."""

import re
from pathlib import Path

# The info string of an executable fence in Quarto, R Markdown, MyST or marimo.
PYTHON_CHUNK = re.compile(r"\{python[\s,.}]|\{code-cell\}\s*+(?:i?python|$)|(?:python\s*+)?\{[.\w ]*?\.marimo\b")
# How much of a file is searched. It equals the limit on a script's size.
MAX_SNIFF_CHARACTERS = 2_000_000

_FRONT_MATTER = re.compile(r"---[ \t\r]*+\n(.*?)\n---", re.DOTALL)
_NOTEBOOK_KEY = re.compile(r"^[ \t]*+(?:jupytext|kernelspec|marimo-version):|^jupyter:", re.MULTILINE)
_FENCE_INFO = re.compile(r"^[ \t]*+(?:`{3,}+|~{3,}+)[ \t]*+(\S.*)", re.MULTILINE)


def get_front_matter(text: str) -> str:
    """Return the YAML header of the Markdown `text`, or an empty string."""
    return match[1] if (match := _FRONT_MATTER.match(text)) else ""


def has_plain_fence_cells(suffix: str, text: str) -> bool:
    """Return whether "```python" blocks are cells, as in jupytext's Markdown. In the other formats they are prose."""
    header = get_front_matter(text)
    return suffix == ".md" and bool(_NOTEBOOK_KEY.search(header)) and "myst" not in header and "{code-cell}" not in text


def is_markdown_notebook(path: Path) -> bool:
    """Return whether the Markdown file has a Python cell. An unreadable `.md` file is assumed to be prose."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_SNIFF_CHARACTERS)
    except OSError:
        return path.suffix != ".md"
    if path.suffix == ".md" and not _NOTEBOOK_KEY.search(get_front_matter(text)):
        return False
    has_plain_cells = has_plain_fence_cells(path.suffix, text)
    return any(
        PYTHON_CHUNK.match(info) or (has_plain_cells and info.startswith(("python", "ipython")))
        for info in _FENCE_INFO.findall(text)
    )
