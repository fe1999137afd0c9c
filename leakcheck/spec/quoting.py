"""Quotes names for use in a spec's YAML."""

import json
import re
from collections.abc import Iterable

# The spec loader keeps these as strings, but other YAML parsers do not.
_KEYWORDS = ("null", "true", "false", "yes", "no", "on", "off")


def quote_yaml(name: str) -> str:
    """Return `name` as a single-line YAML scalar, quoted only if necessary."""
    if re.fullmatch(r"(\.\./|[A-Za-z_/])[\w./-]*", name, re.ASCII) and name.lower() not in _KEYWORDS:
        return name
    text = json.dumps(name, ensure_ascii=False)
    return "".join(character if character.isprintable() else f"\\U{ord(character):08x}" for character in text)


def quote_yaml_list(names: Iterable[str]) -> str:
    """Return `names` as a YAML flow sequence."""
    return f"[{', '.join(map(quote_yaml, names))}]"
