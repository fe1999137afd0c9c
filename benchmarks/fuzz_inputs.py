"""Generates and mutates the inputs of the fuzz targets, and runs the CLI on them."""

import io
import json
import re
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import fuzz_programs
import yaml

from leakcheck.cli.main import main

SETUP = fuzz_programs.PRELUDE
LEAK = "X = X - X.mean()\n"
SCORE = "holdout(X, y)\n"

# Characters that some parser treats specially.
SPECIAL_CHARACTERS = [
    "\0",
    "\r",
    "\n",
    "\f",
    "\t",
    "\x85",
    "\u2028",
    "\ufeff",
    "\ud800",
    "é",
    "²",
    "٣",
    "\\",
    "'",
    '"',
    " ",
]
EDGE_CASE_STRINGS = ["", ".", "*", "**", "a**", "*.py", "-1", "0", "1e999", "nan", "null", "a" * 300, "model.py"]
YAML_TOKENS = [*"-:,[]{}#|>?%", "&a ", "*a", "!!int ", "<<: ", "---\n", "\n  ", '"\\0"', '"\\ud800"', '"\\x85"']
# A parser that is quadratic in the length of a repetition takes many seconds on this many characters.
REPEATED_CHARACTER_COUNT = 100_000


def run_cli(*arguments):
    """Return the exit status and stdout. An input error must name its file, and no exception may escape."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with redirect_stdout(stdout), redirect_stderr(stderr):
        status = main(list(arguments))
    if status == 2:
        assert re.fullmatch(r"leakcheck: error: (leakcheck.yaml|known.json)[:,].*\n", stderr.getvalue()), (
            stderr.getvalue()
        )
    return status, stdout.getvalue()


def run_check(rng, *arguments):
    """Run `leakcheck check` with a random output format."""
    return run_cli("check", *arguments, "--format", rng.choice(["json", "text", "sarif", "github"]))


def write_file(name, text):
    """Write `text` as UTF-8, allowing lone surrogates."""
    Path(name).write_bytes(text.encode(errors="surrogatepass"))


def generate_text(rng, tokens, max_count=8):
    """Concatenate fewer than `max_count` random `tokens` and special characters."""
    return "".join(
        rng.choice(tokens if rng.randrange(4) else SPECIAL_CHARACTERS) for _ in range(rng.randrange(max_count))
    )


def mutate_document(rng, document):
    """Return a copy of nested lists and dicts, with a few values or keys deleted, copied or replaced."""
    root = [json.loads(json.dumps(document))]
    for _ in range(rng.randrange(4)):
        slots = list(_iter_slots(root))
        (container, key), (other_container, other_key) = rng.choice(slots), rng.choice(slots)
        copied = json.loads(json.dumps(other_container[other_key]))
        replacements = [
            copied,
            [copied],
            None,
            [],
            {},
            -1,
            10**30,
            True,
            other_key,
            rng.choice(EDGE_CASE_STRINGS),
            generate_text(rng, EDGE_CASE_STRINGS, 4),
        ]
        if container is root or rng.randrange(5):
            container[key] = rng.choice(replacements)
        elif isinstance(container, dict):
            container[str(rng.choice(replacements[-3:]))] = container.pop(key)
        else:
            del container[key]
    return root[0]


def _iter_slots(container):
    for key in container if isinstance(container, dict) else range(len(container)):
        yield container, key
        if isinstance(container[key], dict | list):
            yield from _iter_slots(container[key])


def mutate_text(rng, text, tokens):
    """Insert `tokens` into `text`, or overwrite parts of it, up to three times."""
    for _ in range(rng.choice([0, 0, 1, 3])):
        index = rng.randrange(len(text) + 1)
        text = text[:index] + generate_text(rng, tokens, 3) + text[index + rng.choice([0, 0, 1, 20]) :]
    return text


def mutate_source(rng, text, tokens):
    """Mutate the lines and the characters of `text`. One time in twenty, also repeat a short part of it many times."""
    lines = text.splitlines(keepends=True)
    for _ in range(rng.randrange(4)):
        index = rng.randrange(len(lines))
        lines[index] = rng.choice(["", rng.choice(lines), lines[index] + rng.choice(lines), lines[index][:-1]])
    words = re.findall(r"\w+|\s+|.", "".join(lines)) or [""]
    for _ in range(rng.randrange(4)):
        words[rng.randrange(len(words))] = rng.choice(words if rng.randrange(2) else tokens)
    if rng.randrange(20) == 1:
        index = rng.randrange(len(words))
        part = "".join(words[index : index + rng.choice([1, 1, 2, 3, 8])])
        words.insert(index, part * (REPEATED_CHARACTER_COUNT // max(len(part), 1)))
    return mutate_text(rng, "".join(words), tokens)


def remove_path_traversal(text):
    """Any value may be read as a path, so remove whatever could lead out of the working directory."""
    return re.sub(r"/|\.{2,}", ".", text)


def to_mutated_yaml(rng, document):
    """Mutate `document`, and then its YAML text."""
    text = yaml.safe_dump(mutate_document(rng, document), default_flow_style=rng.choice([False, None]))
    return remove_path_traversal(mutate_text(rng, text, YAML_TOKENS))


def build_notebook(*sources):
    """Return a notebook with one code cell per source."""
    cells = [{"cell_type": "code", "source": source.splitlines(keepends=True)} for source in sources]
    return {"cells": cells, "metadata": {"kernelspec": {"language": "python"}, "language_info": {"name": ""}}}
