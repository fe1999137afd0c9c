"""Expands the `${...}` templates, `foreach` and `matrix` of a dvc.yaml into plain stages."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice, product
from pathlib import Path
from typing import Any

from leakcheck.core.errors import InputError
from leakcheck.core.file_discovery import DependencyCallback, is_file, to_absolute_path
from leakcheck.flow.mappings import apply_merge_keys, merge_mappings, parse_settings_file
from leakcheck.spec.document import MAX_SPEC_BYTES

type Variables = dict[str, Any]

# A `matrix` multiplies stages. Real pipelines have at most a few hundred.
MAX_STAGE_COUNT = 2_000

_PLACEHOLDER = re.compile(r"(\\?)\$\{\s*+([^{}\s]++)\s*+\}")
_EXPANDED_KEYS = ("cmd", "wdir", "deps", "outs", "metrics", "plots")


class TemplateLimitError(Exception):
    """The templates expand to more than `MAX_STAGE_COUNT` stages or `MAX_SPEC_BYTES` characters."""


class StageExpander:
    """Expands the stages of one dvc.yaml in `directory`, and collects the variables that it cannot resolve."""

    def __init__(self, directory: Path, track_dependency: DependencyCallback) -> None:
        self._directory, self._track_dependency = directory, track_dependency
        self._character_count = 0
        self._read_cached_variables = cache(self._read_variables)
        self.unresolved_names: list[str] = []

    def expand_stages(self, stages: dict[str, Variables], variable_sources: list[Any]) -> list[Variables]:
        """Return one definition per stage that `stages` generate. `variable_sources` is the file's `vars`."""
        variables = self._add_variables({}, ["params.yaml", *variable_sources], self._directory)
        definitions = (definition for stage in stages.values() for definition in self._iter_stages(stage, variables))
        expanded = list(islice(definitions, MAX_STAGE_COUNT + 1))
        if len(expanded) > MAX_STAGE_COUNT:
            raise TemplateLimitError
        return expanded

    def _iter_stages(self, stage: Variables, variables: Variables) -> Iterator[Variables]:
        stage = apply_merge_keys(stage)
        body = apply_merge_keys(stage["do"]) if isinstance(stage.get("do"), dict) else stage
        for loop_variables in self._iter_loop_variables(stage, variables):
            stage_variables = variables | loop_variables
            if isinstance(sources := body.get("vars"), list):
                directory = self._directory / str(self._expand_template(body.get("wdir", "."), stage_variables))
                stage_variables = self._add_variables(stage_variables, sources, directory)
            yield {key: self._expand_template(body[key], stage_variables) for key in _EXPANDED_KEYS if body.get(key)}

    def _iter_loop_variables(self, stage: Variables, variables: Variables) -> Iterator[Variables]:
        match (
            self._expand_template(stage.get("foreach"), variables),
            self._expand_template(stage.get("matrix"), variables),
        ):
            case dict(items), _:
                yield from ({"key": key, "item": item} for key, item in items.items())
            case list(items), _:
                yield from ({"item": item} for item in items)
            case _, dict(axes) if all(isinstance(values, list) for values in axes.values()):
                for combination in product(*map(enumerate, axes.values())):
                    entries = dict(zip(axes, combination, strict=True))
                    # DVC names a list or a mapping by its axis and index.
                    key = "-".join(
                        f"{axis}{index}" if isinstance(value, list | dict) else str(value)
                        for axis, (index, value) in entries.items()
                    )
                    yield {
                        "key": self._count_characters(key),
                        "item": {axis: value for axis, (_, value) in entries.items()},
                    }
            case _:
                yield {}

    def _add_variables(self, variables: Variables, sources: list[Any], directory: Path) -> Variables:
        """Return `variables` merged with `sources`. Each is a mapping, or a file name with optional `:key,key`."""
        for source in sources:
            values = source
            if isinstance(source, str):
                file_name, _, keys = source.partition(":")
                values = self._read_cached_variables(to_absolute_path(directory / file_name))
                if keys:
                    values = {key: values[key] for key in keys.split(",") if key in values}
            if isinstance(values, dict):
                self._charge_size(len(variables) + _count_entries(values))
                variables = merge_mappings(variables, values)
        return variables

    def _read_variables(self, path: Path) -> Variables:
        """Return the mapping in a YAML, JSON or TOML file. The variables of any other file stay unresolved."""
        document = None
        with suppress(InputError, OSError, ValueError, RecursionError):
            self._track_dependency(path)
            if is_file(path) and path.stat().st_size <= MAX_SPEC_BYTES:
                document = parse_settings_file(path)
        return document if isinstance(document, dict) else {}

    def _expand_template(self, template: Any, variables: Variables) -> Any:
        """Return `template` with its placeholders replaced. A string of one placeholder takes its value's type."""
        match template:
            case list():
                return [self._expand_template(item, variables) for item in template]
            case dict():
                return {
                    str(self._expand_template(key, variables)): self._expand_template(value, variables)
                    for key, value in template.items()
                }
            case str() if (placeholder := _PLACEHOLDER.fullmatch(template)) and not placeholder[1]:
                value = self._get_value(placeholder, variables)
                self._count_characters(str(value))
                return value if isinstance(value, list | dict) else str(value)
            case str():
                return _PLACEHOLDER.sub(
                    lambda match: self._count_characters(_format_value(self._get_value(match, variables))),
                    self._count_characters(template),
                )
        return template

    def _count_characters(self, text: str) -> str:
        """Add `text` to the expansion's size, and return it."""
        self._charge_size(len(text))
        return text

    def _charge_size(self, size: int) -> None:
        """Add `size` characters, or as many merged variables, to the expansion's size."""
        self._character_count += size
        if self._character_count > MAX_SPEC_BYTES:
            raise TemplateLimitError

    def _get_value(self, placeholder: re.Match[str], variables: Variables) -> Any:
        if placeholder[1]:  # Escaped with a backslash.
            return placeholder[0][1:]
        value: Any = variables
        try:
            for key in re.findall(r"[^.\[\]]+", placeholder[2]):
                value = value[int(key)] if isinstance(value, list) else apply_merge_keys(value)[key]
        except LookupError, ValueError, TypeError:
            self.unresolved_names.append(placeholder[2])
            return placeholder[0]
        return value


def _count_entries(mapping: Variables) -> int:
    return len(mapping) + sum(_count_entries(value) for value in mapping.values() if isinstance(value, dict))


def _format_value(value: Any) -> str:
    """Return `value` as part of a string. As in DVC, a mapping becomes command-line options."""
    return shlex.join(_iter_options(value, "--")) if isinstance(value, dict) else str(value)


def _iter_options(mapping: Variables, prefix: str) -> Iterator[str]:
    for key, value in apply_merge_keys(mapping).items():
        if isinstance(value, dict):
            yield from _iter_options(value, f"{prefix}{key}.")
        elif str(value).lower() != "false":
            yield f"{prefix}{key}"
            if str(value).lower() != "true":
                yield from map(str, value if isinstance(value, list) else [value])
