"""Inferred settings, and their rendering as a commented spec."""

import re
from collections.abc import Mapping, Sequence
from textwrap import wrap

from msgspec import Struct

from leakcheck.core.text import format_list
from leakcheck.spec.key_descriptions import KEY_DESCRIPTIONS
from leakcheck.spec.model import DataSettings
from leakcheck.spec.quoting import quote_yaml, quote_yaml_list

MAX_LINE_LENGTH = 100
# More alternative columns would not fit in a setting's comment.
MAX_ALTERNATIVES = 3

_HEADER = """\
# The experiment that `leakcheck audit` checks. Paths are relative to this file.
# Each line marked GUESS was guessed from the files. Correct it, or delete the mark if it is right."""

# The keys after `data`, in order, each with the example that is written if no value was inferred.
_EXAMPLES = {
    **dict.fromkeys(("target", "group", "id", "time", "outcome_time"), "COLUMN"),
    "feature_times": "{FEATURE: COLUMN}",
    "sources": "{NAME: {path: events.csv, key: COLUMN, time: COLUMN}}",
    "predicts": "both",
    "predictions": "{MODEL: COLUMN}",
    "not_features": "[COLUMN]",
    "code": "train.py",
    "read": '{date_format: "%d/%m/%Y"}',
    "report": "leakcheck.html",
}


class InferredSetting(Struct, frozen=True):
    """The value of one spec key. An empty `reason` means that the user supplied it.

    Unless `is_likely`, it is written as a comment that the user can enable.
    """

    key: str
    value: Sequence[str] | Mapping[str, str]
    reason: str = ""
    is_likely: bool = True
    # Other candidate columns.
    alternatives: Sequence[str] = ()

    @property
    def yaml_line(self) -> str:
        if isinstance(self.value, Mapping):
            pairs = (f"{quote_yaml(key)}: {quote_yaml(value)}" for key, value in self.value.items())
            text = f"{{{', '.join(pairs)}}}"
        else:
            text = quote_yaml(self.value[0]) if len(self.value) == 1 else quote_yaml_list(self.value)
        return f"{self.key}: {text}"


class InferredSource(Struct, frozen=True):
    """One entry of `sources`."""

    name: str
    settings: Sequence[InferredSetting]

    @property
    def yaml_line(self) -> str:
        lines = (setting.yaml_line for setting in self.settings if setting.is_likely)
        return f"{quote_yaml(self.name)}: {{{', '.join(lines)}}}"


def normalize_name(name: str) -> str:
    """Return `name` without case and separators, as headers are matched."""
    return "".join(tokenize_name(name))


def tokenize_name(name: str) -> list[str]:
    """Split `name` into lowercase tokens: 'patientID_2' gives patient, id and 2."""
    return [token.casefold() for token in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+|#", name)]


def render_spec(
    settings: Sequence[InferredSetting], sources: Sequence[InferredSource], unassigned_paths: Sequence[str]
) -> str:
    """Return the YAML text of a spec with `settings`, and a commented example for each other common key."""
    by_key = {setting.key: setting for setting in settings}
    data_lines = [f"  {_format_setting(by_key[key])}" for key in DataSettings.__struct_fields__ if key in by_key]
    if data_lines and by_key.keys().isdisjoint({"validation", "test", "split_column", "fold_column"}):
        data_lines += _format_comment(
            "No rows are held out yet. Add `test`, or let `leakcheck split` plan a split.", "  "
        )
    if unassigned_paths:
        names = format_list([quote_yaml(name) for name in unassigned_paths])
        data_lines += _format_comment(f"Omitted, because no role was inferred: {names}.", "  ")
    blocks = [[_HEADER], ["data:", *data_lines] if data_lines else ["# data: {train: train.csv, test: test.csv}"]]
    lines_by_key = {key: [_format_setting(setting)] for key, setting in by_key.items()}
    for source in sources:
        source_lines = [f"    {_format_setting(setting)}" for setting in source.settings]
        lines_by_key.setdefault("sources", ["sources:"]).extend([f"  {quote_yaml(source.name)}:", *source_lines])
    for key, example in _EXAMPLES.items():
        blocks.append([*_format_comment(KEY_DESCRIPTIONS[key]), *lines_by_key.get(key, [f"# {key}: {example}"])])
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"


def _format_setting(setting: InferredSetting) -> str:
    alternatives = f"; or else {', '.join(map(quote_yaml, setting.alternatives))}" if setting.alternatives else ""
    comment = f"  # GUESS: {setting.reason}{alternatives}" if setting.reason else ""
    return f"{'' if setting.is_likely else '# '}{setting.yaml_line}{comment}"


def _format_comment(text: str, indent: str = "") -> list[str]:
    return [f"{indent}# {line}" for line in wrap(text, MAX_LINE_LENGTH - 2 - len(indent), break_on_hyphens=False)]
