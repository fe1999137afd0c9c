"""Compare losses with a baseline in each fold or backtest, and on the test set if unlocked."""

import sys
from argparse import ArgumentParser, Namespace

from leakcheck.cli.reporting import add_fail_on_option, report_exit_status
from leakcheck.cli.spec_options import add_spec_options, load_spec_from_arguments
from leakcheck.core.inputs import format_path
from leakcheck.core.serialization import format_json
from leakcheck.output.formatting import escape_unprintable, make_paths_relative
from leakcheck.output.scorecard import render_scores, serialize_scores
from leakcheck.output.text import should_use_color
lazy from leakcheck.analysis.evaluation.evaluator import EvaluationOptions
lazy from leakcheck.commands.score import run_scoring

EXAMPLES = """\
  leakcheck score
  leakcheck score --table stays.csv --target readmitted --group patient_id --folds 10
  leakcheck score --unlock-holdout"""


def add_arguments(parser: ArgumentParser) -> None:
    """Add the options of `score`."""
    add_spec_options(parser)
    add_argument = parser.add_argument
    add_argument("--unlock-holdout", action="store_true", help="also score the test set, and record that evaluation")
    add_argument(
        "--folds", type=int, metavar="K", help="folds or backtests for the reference model, if none are declared"
    )
    add_argument("--format", choices=["text", "json"], default="text", help="what to print (default: text)")
    add_argument("--show-values", action="store_true", help="let output include the names of series")
    add_fail_on_option(add_argument)
    add_argument("--seed", type=int, default=0, help="for folds and model fits (default: 0)")


def run_command(arguments: Namespace) -> int:
    """Score the models, and print the losses and findings."""
    options = EvaluationOptions(is_score_command=True, is_test_unlocked=arguments.unlock_holdout)
    run = run_scoring(
        load_spec_from_arguments(arguments), arguments.seed, options, arguments.folds, show_values=arguments.show_values
    )
    scorecard, result = run.scorecard, make_paths_relative(run.result)
    if arguments.format == "json":
        sys.stdout.write(format_json(serialize_scores(scorecard, result)))
    else:
        sys.stdout.write(render_scores(scorecard, result, should_use_color(sys.stdout)))
    if run.holdout_record_path:
        path = escape_unprintable(format_path(run.holdout_record_path))
        print(f"leakcheck: the test set evaluation is recorded in {path}. Commit it.", file=sys.stderr)
    return report_exit_status(result, arguments.fail_on)
