"""Analysis in worker processes, whose result must equal that of one process."""

import pickle
from concurrent.futures import ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from unittest.mock import ANY

import pytest
from code_samples import LEAKY, write_files

from leakcheck.commands.check import check_paths
from leakcheck.core.options import RunOptions
from leakcheck.findings import Location
from leakcheck.flow import program_runner, worker_pool
from leakcheck.flow.graph import ModelEvaluation, ModelFit
from leakcheck.flow.graph_pickling import pickle_graph
from leakcheck.flow.python.taints import PredictionTaint
from leakcheck.flow.row_sets import create_row_set

PROJECT = {
    "a.py": "",
    "broken.py": "def f(:",
    "imports.py": "import broken, leaky",
    "ignored.py": "x = 1  # leakcheck: ignore[look-ahead]",
    "leaky.py": LEAKY,
    # A worker must import the standard library's modules, and not these.
    **dict.fromkeys(["multiprocessing.py", "signal.py"], "open(__file__ + '.imported', 'w')"),
}


@pytest.fixture(autouse=True)
def start_workers_for_any_project(monkeypatch):
    monkeypatch.setattr(program_runner, "MIN_MEASURED_SECONDS", 0)
    monkeypatch.setattr(program_runner, "MIN_WORKER_SECONDS", 1e-9)
    write_files(PROJECT)


class BlockingExecutor(ProcessPoolExecutor):
    """Finishes each task before it returns its future, so that the parent process runs none."""

    def submit(self, *arguments):
        wait([future := super().submit(*arguments)])
        return future


@pytest.mark.parametrize(
    ("executor_type", "programs_per_eager_worker", "expected_local_names"),
    [(BlockingExecutor, 100, ["a.py"]), (BlockingExecutor, 2, []), (ProcessPoolExecutor, 2, ANY)],
)
def test_workers_give_result_of_one_process(
    monkeypatch, executor_type, programs_per_eager_worker, expected_local_names
):
    monkeypatch.setattr(worker_pool, "ProcessPoolExecutor", executor_type)
    monkeypatch.setattr(program_runner, "PROGRAMS_PER_EAGER_WORKER", programs_per_eager_worker)
    expected = check_paths([Path()], RunOptions())
    local_names, interpret_program = [], program_runner.interpret_program

    def record_program(scripts, *arguments):
        local_names.append(scripts[0].path.name)
        return interpret_program(scripts, *arguments)

    monkeypatch.setattr(program_runner, "interpret_program", record_program)
    assert check_paths([Path()], RunOptions(), max_process_count=2) == expected
    assert local_names == expected_local_names
    assert {finding.rule for finding in expected.findings} >= {"unparsed-code", "preprocessing-on-held-out"}
    assert list(Path().glob("*.imported")) == []


@pytest.mark.parametrize("error_type", [BrokenProcessPool, PermissionError])
def test_programs_run_locally_if_workers_fail(monkeypatch, error_type):
    def fail_to_start(*arguments):
        raise error_type

    monkeypatch.setattr(worker_pool, "ProcessPoolExecutor", fail_to_start)
    assert check_paths([Path()], RunOptions(), max_process_count=2) == check_paths([Path()], RunOptions())


def test_pickling_keeps_cycles_and_derived_fields():
    fit = ModelFit("model", Location(), create_row_set())
    evaluation = ModelEvaluation("metric", fit, Location(), fit.rows)
    fit.taints, evaluation.split_location = frozenset([PredictionTaint(evaluation)]), Location("a.py", 3)
    copy = pickle.loads(pickle_graph(evaluation))
    assert [taint.prediction for taint in copy.fit.taints] == [copy]
    assert (copy.rows, copy.split_location) == (copy.fit.rows, Location("a.py", 3))
