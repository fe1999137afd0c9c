"""The `leakcheck` command."""

import argparse
import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from types import FrameType

from leakcheck.core.errors import InputError, is_debug_enabled
from leakcheck.core.file_discovery import list_file_stems
from leakcheck.core.version import VERSION
lazy from leakcheck.output.formatting import format_prose

EXIT_ERROR = 2
# A shell reports this plus the signal's number for a program that a signal ended.
SIGNAL_STATUS_BASE = 128
# Windows has no SIGHUP.
TERMINATION_SIGNALS = [member for member in signal.Signals if member.name in ("SIGTERM", "SIGHUP")]
# Allocations between two runs of the cycle collector, far above Python's default.
GC_THRESHOLD = 1_000_000
# argparse creates a formatter to validate each argument. Without a width, it imports shutil and every compressor.
UNSIZED_FORMATTER = partial(argparse.RawDescriptionHelpFormatter, width=sys.maxsize)

EPILOG = """\
example:
  leakcheck audit --train train.csv --test test.csv --target readmitted

exit status: 0 passed, 1 a finding at or above --fail-on, 2 could not run"""


class Terminated(KeyboardInterrupt):
    """Unwinds the stack as SIGINT does, so that temporary files are removed."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


def run_program() -> int:
    """Call `main` after setting process-wide options, which a library call must not change."""
    # The worker threads use every core. On matrices this small, BLAS threads would only busy-wait.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and syntax trees allocate many objects but little garbage. Collection takes a fifth of a short run.
    gc.set_threshold(GC_THRESHOLD)
    for signal_number in TERMINATION_SIGNALS:
        # Under nohup, SIGHUP stays ignored.
        if signal.getsignal(signal_number) == signal.SIG_DFL:
            signal.signal(signal_number, _raise_terminated)
    # Handlers run in reverse order, so this one follows those of every library.
    statuses: list[int] = []
    atexit.register(_exit_without_teardown, statuses)
    if is_check := sys.argv[1:2] == ["check"]:
        _import_with_lazy_imports("msgspec.json", "yaml")
    elif sys.argv[1:2] == ["staged"]:
        _import_with_lazy_imports("msgspec.json")
    statuses.append(main(max_process_count=(os.process_cpu_count() or 1) if is_check else 1))
    return statuses[0]


def _import_with_lazy_imports(*module_names: str) -> None:
    """Import `module_names` with their own imports lazy, since a hook uses few of the modules that they import."""
    original_mode = sys.get_lazy_imports()
    sys.set_lazy_imports("all")
    # Without typing_extensions, which imports inspect and takes a tenth of a short run, msgspec uses `typing`.
    is_hidden = sys.modules.setdefault("typing_extensions", None) is None  # type: ignore[arg-type]
    for name in module_names:
        import_module(name)
    if is_hidden:
        del sys.modules["typing_extensions"]
    sys.set_lazy_imports(original_mode)


def _exit_without_teardown(statuses: list[int]) -> None:
    """End the process, unless `main` raised. By now threads are joined, and the run's exit handlers are done."""
    for status in statuses:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(OSError):
                stream.flush()
        os._exit(status)


def _raise_terminated(signal_number: int, frame: FrameType | None) -> None:
    # `timeout` signals both the process and its group, and the second signal must not abort the cleanup.
    for termination_signal in TERMINATION_SIGNALS:
        signal.signal(termination_signal, lambda *_: None)
    raise Terminated(signal_number)


def main(argv: Sequence[str] | None = None, max_process_count: int = 1) -> int:
    """Run the subcommand in `argv`, and return the exit status. A worker process imports the caller's `__main__`."""
    argv = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = _build_parser(argv).parse_args(argv, argparse.Namespace(max_process_count=max_process_count))
        status: int = arguments.run_command(arguments)
        sys.stdout.flush()
    except InputError as error:
        return _report_failure(f"error: {error}")
    except Terminated as error:
        return _report_failure("terminated", SIGNAL_STATUS_BASE + error.signal_number)
    except KeyboardInterrupt:
        return _report_failure("interrupted", SIGNAL_STATUS_BASE + signal.SIGINT)
    except BrokenPipeError:
        # Redirect stdout, or the flush at interpreter exit reports the same error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_ERROR
    except OSError as error:
        return _report_failure(f"error: {error}")
    except Exception as error:  # Python's own status for a crash is 1, which would read as "findings".
        if is_debug_enabled():
            raise
        return _report_failure(f"internal error: {type(error).__name__}. Set LEAKCHECK_DEBUG=1 for a traceback.")
    return status


def _report_failure(message: str, status: int = EXIT_ERROR) -> int:
    with suppress(OSError):  # After SIGHUP, the terminal may be closed.
        print(f"leakcheck: {format_prose(message)}", file=sys.stderr)
    return status


def _build_parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="leakcheck",
        description="Tells you whether your model's test score can be believed.",
        epilog=EPILOG,
        formatter_class=UNSIZED_FORMATTER,
    )
    parser.add_argument("--version", action="version", version=f"leakcheck {VERSION}")
    subparsers = parser.add_subparsers(title="subcommands", metavar="COMMAND", required=True)
    command_names = list_file_stems(Path(__file__).parent / "subcommands", ".py")
    # Import only the named subcommand, which keeps the pre-commit hook's startup short.
    for name in [argv[0]] if argv and argv[0] in command_names else command_names:
        command = import_module(f"leakcheck.cli.subcommands.{name}")
        subparser = subparsers.add_parser(
            name,
            help=command.__doc__,
            description=command.__doc__,
            epilog=f"examples:\n{command.EXAMPLES}",
            formatter_class=UNSIZED_FORMATTER,
        )
        command.add_arguments(subparser)
        subparser.set_defaults(run_command=command.run_command)
    for completed_parser in (parser, *subparsers.choices.values()):
        completed_parser.formatter_class = argparse.RawDescriptionHelpFormatter
    return parser
