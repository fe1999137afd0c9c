"""Shares programs with worker processes, and returns their results in order."""

import gc
import os
import pickle
import signal
import sys
import sysconfig
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import chdir, suppress
from itertools import batched
from multiprocessing import get_context, parent_process
from pathlib import Path
from threading import Thread

from msgspec.structs import replace

from leakcheck.core.file_discovery import skip_tracking
from leakcheck.flow.documents import Script, SourceReader
from leakcheck.flow.graph_pickling import pickle_graph
lazy from leakcheck.flow.program_runner import ProgramResult, ProgramRunner

# A task is a run of adjacent files, which import the same modules. Small tasks let the processes finish together.
TASKS_PER_WORKER = 32
# The executor's threads wait this long for the GIL at each read of a pipe, and a worker waits for them.
SWITCH_INTERVAL_SECONDS = 0.0005

# The runner of this worker process.
_runner: ProgramRunner


def iter_worker_results(
    runner: ProgramRunner, programs: Sequence[list[Script]], worker_count: int
) -> Generator[ProgramResult | None]:
    """Yield the result of each of `programs` if a worker has it ready, and otherwise None. The caller then runs it.

    The workers start from the last programs, and the caller from the first, so it never waits. That also covers a
    worker that could not start or was killed. The files that a result read are added to the records of
    `runner.reader`, and are not tracked as dependencies. Closing the generator stops the workers.
    """
    worker_arguments = replace(runner, reader=SourceReader(skip_tracking), screen=None), Path.cwd()
    tasks = list(batched(programs, 1 + len(programs) // (TASKS_PER_WORKER * worker_count), strict=False))
    futures: dict[int, Future[bytes]] = {}
    executor, switch_interval = None, sys.getswitchinterval()
    try:
        sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)
        # A worker starts as `python -c`, which would import a project's signal.py or pickle.py from the working
        # directory in place of the standard library's. RuntimeError includes BrokenProcessPool.
        with suppress(OSError, RuntimeError), chdir(sysconfig.get_path("stdlib")):
            executor = ProcessPoolExecutor(worker_count, get_context("spawn"), _start_worker, worker_arguments)
            futures = {index: executor.submit(_run_task, tasks[index]) for index in reversed(range(len(tasks)))}
        for index, task in enumerate(tasks):
            future = futures.pop(index, None)
            for position, scripts in enumerate(task):
                if future and not future.cancel() and future.done() and not future.exception():
                    results, file_records = pickle.loads(future.result())
                    runner.reader.file_records |= file_records
                    yield from results[position:]
                    break
                _parse_and_freeze(runner, scripts)
                yield None
    finally:
        gc.unfreeze()
        sys.setswitchinterval(switch_interval)
        if executor:
            executor.terminate_workers()


def _start_worker(runner: ProgramRunner, working_directory: Path) -> None:
    global _runner
    _runner = runner
    os.chdir(working_directory)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles it, and terminates the workers.
    Thread(target=_exit_with_parent, daemon=True).start()
    gc.disable()


def _exit_with_parent() -> None:
    if parent := parent_process():
        parent.join()
        os._exit(1)


def _run_task(programs: Sequence[list[Script]]) -> bytes:
    """Return the pickled results and file records. After an exception, the parent runs `programs` and reproduces it."""
    _runner.reader.file_records.clear()
    results = []
    for scripts in programs:
        _parse_and_freeze(_runner, scripts)
        results.append(_runner.run_program(scripts))
    return pickle_graph((results, _runner.reader.file_records))


def _parse_and_freeze(runner: ProgramRunner, scripts: list[Script]) -> None:
    """Parse the first of `scripts`, and exempt its tree from cycle collection, which would take a sixth of the time."""
    gc.collect()
    runner.reader.read_cells(scripts[0].path)
    gc.freeze()
