"""The functions of the Python API. Each validates its arguments and calls one command."""

import os
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, Unpack

from leakcheck.api.arguments import (
    CrossValidation,
    Names,
    Size,
    SpecKeys,
    StrPath,
    convert_flag,
    convert_fold_count,
    convert_items,
    convert_models,
    expand_spec_keys,
    require_type,
    resolve_spec_argument,
    validate_cv,
)
from leakcheck.api.reports import Report, Scores, Splits
from leakcheck.commands.check import check_paths
from leakcheck.core.errors import InputError
from leakcheck.core.limits import parse_limits
from leakcheck.core.options import RunOptions
from leakcheck.spec.backtests import WindowExtent
lazy from leakcheck.analysis.evaluation.evaluator import EvaluationOptions
lazy from leakcheck.commands.audit import run_audit
lazy from leakcheck.commands.python_inputs import load_inputs
lazy from leakcheck.commands.score import run_scoring
lazy from leakcheck.commands.split.planning import SplitRequest, plan_split
lazy from leakcheck.engine.providers import create_facts


@expand_spec_keys
def audit(
    spec: StrPath | None = None,
    *,
    cv: CrossValidation | None = None,
    select: Names = (),
    ignore: Names = (),
    seed: int = 0,
    show_values: bool = False,
    scheduler: str | None = None,
    limits: Mapping[str, float] = frozendict(),
    **keys: Unpack[SpecKeys],
) -> Report:
    """Run every rule on the data, the code and the pipeline.

        leakcheck.audit(train=train, test=test, target="readmitted", group="patient_id")
        leakcheck.audit(table=(X, y), group=patient_ids, cv=KFold(5))

    Parameters
    ----------
    spec
        The path of a spec, or of its directory. With no `spec` and no `keys`, the working directory.
    cv
        A scikit-learn splitter, or pairs of training and test indices, whose folds of the training rows are audited.
    select, ignore
        The only rules to run, and the rules to leave out.
    seed
        The seed of all sampling, and of a `cv` without a `random_state`.
    show_values
        Whether the report may quote ids and rare values.
    scheduler
        The address of a Dask scheduler to run on.
    limits
        Execution limits by name, such as `memory_bytes`.
    **keys
        Spec keys, which override those of `spec`. `table`, `train`, `validation`, `test` and `deploy` each take paths,
        a pandas, Polars, Arrow, DuckDB or Hugging Face table, a dense or sparse array, or an `(X, y)` tuple.

    Returns
    -------
    Report
        The findings, the flagged rows and what was not checked. It is false if there is an error.

    Raises
    ------
    InputError
        If an argument, the spec or the data is invalid.
    """
    path = resolve_spec_argument(audit, spec, keys)
    validate_cv(cv)
    require_type("scheduler", scheduler, str | None, "an address, such as `client.scheduler.address`")
    require_type("limits", limits, Mapping, "a mapping from names to numbers")
    rules = _convert_rule_names("select", select), _convert_rule_names("ignore", ignore)
    options = RunOptions(*rules, seed, convert_flag("show_values", show_values), scheduler, parse_limits(dict(limits)))
    loaded_spec, frames = load_inputs(path, keys, cv)
    with closing(create_facts(loaded_spec, options, frames)) as facts:
        run = run_audit(facts)
        # A cluster releases the data when the audit ends, so the flagged rows must be fetched now.
        return Report(run.result, run.list_flagged_rows().copy if scheduler else run.list_flagged_rows)


def check(paths: StrPath | Iterable[StrPath], *, select: Names = (), ignore: Names = ()) -> Report:
    """Check code for leaks, without running it or reading any data.

    Parameters
    ----------
    paths
        Scripts, notebooks, SQL files, specs or directories.
    select, ignore
        The only rules to run, and the rules to leave out.

    Returns
    -------
    Report
        The findings and what was not checked. It is false if there is an error.

    Raises
    ------
    InputError
        If an argument or a spec is invalid.
    """
    path_list: tuple[StrPath, ...] = convert_items("paths", paths, str | os.PathLike, "a path or a list of paths")
    options = RunOptions(_convert_rule_names("select", select), _convert_rule_names("ignore", ignore))
    return Report(check_paths([Path(path) for path in path_list], options))


@expand_spec_keys
def score(
    spec: StrPath | None = None,
    *,
    models: Any = None,
    folds: int | None = None,
    cv: CrossValidation | None = None,
    unlock_holdout: bool = False,
    seed: int = 0,
    show_values: bool = False,
    **keys: Unpack[SpecKeys],
) -> Scores:
    """Score the spec's `predictions` and any `models`, or else the reference model, against the training mean.

        leakcheck.score(table=stays, target="readmitted", group="patient_id", models={"forest": forest})

    Parameters
    ----------
    spec
        The path of a spec, or of its directory. With no `spec` and no `keys`, the working directory.
    models
        A scikit-learn estimator, or a mapping from names to estimators. Each is cloned and refitted in every fold.
    folds
        The number of folds or backtests to generate for the task. They are generated anyway if nothing else holds
        out development rows.
    cv
        A scikit-learn splitter, or pairs of training and test indices, to use instead of `folds`.
    unlock_holdout
        Whether to score the test set too. That is recorded in leakcheck-holdout.json.
    seed
        The seed of the folds, and of each estimator or `cv` without a `random_state`.
    show_values
        Whether the result may quote ids and rare values.
    **keys
        Spec keys, which override those of `spec`. They take the same data as in `audit`.

    Returns
    -------
    Scores
        The losses with their intervals, and the findings about predictions.

    Raises
    ------
    InputError
        If an argument, the spec or the data is invalid, or nothing can be scored.
    """
    path = resolve_spec_argument(score, spec, keys)
    validate_cv(cv)
    fold_count = convert_fold_count(folds, "Pass a splitter or index pairs as `cv`.")
    options = EvaluationOptions(True, convert_flag("unlock_holdout", unlock_holdout), convert_models(models))
    can_show_values = convert_flag("show_values", show_values)
    loaded_spec, frames = load_inputs(path, keys, cv)
    return Scores(run_scoring(loaded_spec, seed, options, fold_count, frames, can_show_values))


@expand_spec_keys
def split(
    spec: StrPath | None = None,
    *,
    test_size: Size | None = None,
    validation_size: Size | None = None,
    folds: int | None = None,
    stratify: bool = True,
    seed: int = 0,
    **keys: Unpack[SpecKeys],
) -> Splits:
    """Split rows so that they pass the audit: groups and duplicates stay together, and time is respected.

        splits = leakcheck.split(table=stays, target="readmitted", group="patient_id")
        train, test = splits["train"], splits["test"]

    Parameters
    ----------
    spec
        The path of a spec, or of its directory, that declares the columns.
    test_size, validation_size
        As in 0.2, "20%", "500 rows", "P3M" or "none". The defaults are 20% and none.
    folds
        The number of folds of the training rows or, for a later period, of backtests. See `Splits.cv`.
    stratify
        Whether to keep the target's distribution in each split.
    seed
        The seed of the random draws.
    **keys
        Spec keys, which override those of `spec`. The rows are `table`, or else `train`, `validation` and `test`
        together. They take the same objects as in `audit`, but no paths.

    Returns
    -------
    Splits
        A mapping from split name to rows, in their original order and in the type that was given.

    Raises
    ------
    InputError
        If an argument, the spec or the data is invalid, or the rows cannot fill the splits.
    """
    path = resolve_spec_argument(split, spec, keys)
    request = SplitRequest(
        _convert_size("test_size", test_size),
        _convert_size("validation_size", validation_size),
        convert_fold_count(folds, "To check a splitter's folds, pass it to `audit` as `cv`."),
        convert_flag("stratify", stratify),
        is_from_python=True,
    )
    if request.fold_count is not None and request.fold_count < 1:
        raise InputError(f"`folds` is {folds}. Give a positive integer.")
    loaded_spec, frames = load_inputs(path, keys)
    for key in ("table", "train", "validation", "test"):
        if getattr(loaded_spec.data, key) and key not in frames.by_source:
            raise InputError(
                f"`{key}` names files, but `split` returns frames. Pass a frame, or run `leakcheck split --out`."
            )
    return Splits(plan_split(loaded_spec, RunOptions(seed=seed), request, frames))


def _convert_rule_names(name: str, value: Names) -> tuple[str, ...]:
    return convert_items(name, value, str, "a rule's name or a list of names")


def _convert_size(name: str, value: Size | None) -> WindowExtent | None:
    try:
        return None if value is None else WindowExtent.parse_size(value)
    except ValueError as error:
        raise InputError(f"`{name}`: {error}") from None
