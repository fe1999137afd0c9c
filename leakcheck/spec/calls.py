"""Descriptions of what a call does to data: the format of rules/calls/ and of the spec's `calls`."""

from typing import Literal

from msgspec import Struct, field

# docs/reference/calls.md documents each effect.
CallEffect = Literal[
    # Files.
    "read", "load", "bundled", "simulate", "generator", "write", "open", "path", "parent", "nothing",
    "environment",
    # SQL.
    "query", "fetch", "view", "text",
    # Row-wise operations.
    "keep", "array", "list", "combine", "compare", "root", "blanks", "dates", "cells", "each-row",
    "each-column", "fill", "locate", "transpose", "apply", "pipe", "dataset", "row-wise",
    # Columns.
    "table", "column", "select", "assign", "insert", "drop", "pop", "rename", "some-columns", "join", "names",
    "align",
    # Rows.
    "take", "pieces", "sample", "shuffle", "sort", "index", "member", "positions", "without", "distinct",
    "clean", "length", "shape", "empty", "stack",
    # Array shapes.
    "tensor", "reshape", "repeat", "new-axis",
    # Column expressions.
    "selector", "horizontal", "affix", "over", "update",
    # Splits.
    "split", "group-split", "time-split", "folds", "shuffled-folds", "group-folds", "time-folds", "backtests",
    # Fitted statistics and transforms.
    "statistic", "count", "spread", "standard-error", "extreme", "best-place", "group", "per-group",
    "regroup", "importance", "bins", "preprocessing", "supervised-step", "vocabulary", "resampling",
    "undersampling", "ranking", "cross-table",
    # Time.
    "shift", "change", "window", "centred-window", "running", "forward-fill", "backward-fill", "interpolate",
    "duration", "reorder", "forward-window", "decomposition", "period", "time-group", "lag-features",
    # Models.
    "model", "clusters", "pipeline", "column-pipeline", "search", "study", "minimise", "early-stopping",
    "checkpoint", "clone", "train", "cross-validate", "cross-predict", "metric", "curve", "scorer", "frozen",
    "forecaster",
    # Training loops.
    "loader", "random-pieces", "network", "loss", "gradients", "descent", "product", "least-squares",
]  # fmt: skip


class CallDescription(Struct, frozen=True, forbid_unknown_fields=True):
    """The effect of the calls in `names`.

    A name is dotted and may contain `*`. One that starts with a dot is a method of tables and arrays.
    """

    names: tuple[str, ...]
    does: CallEffect
    # The names of the positional parameters. They take precedence over those in rules/signatures/.
    takes: tuple[str, ...] = ()
    # Applies only if one of these parameters has one of its values. `given` stands for any value but None.
    when: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # Does not apply if one of these parameters has one of its values.
    unless: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # Default values for parameters that the call omits.
    assume: dict[str, int | str] = field(default_factory=dict)
