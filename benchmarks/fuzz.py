"""Fuzzes the inputs that leakcheck parses, with one generated input per seed. Needs a POSIX system.

    python benchmarks/fuzz.py DIRECTORY [TARGET...] [--seconds N] [--first-seed N]

DIRECTORY receives the input and the traceback of each distinct crash or timeout.
"""

import argparse
import os
import random
import shutil
import signal
import sys
import time
import traceback
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from fuzz_targets import TARGETS

import leakcheck

# In CPU time. The largest input has 100,000 characters, on which a linear parser takes far less.
TIMEOUT_SECONDS = 5
PACKAGE_DIRECTORY = Path(leakcheck.__file__).parent


class InputTimeout(BaseException):
    """Not an `Exception`, which leakcheck would handle."""


def raise_timeout(signal_number, frame):
    raise InputTimeout


def run_seed(name, seed, output_directory):
    """Run the target `name` once in the working directory, and return whether it passed. Save a new kind of failure."""
    try:
        signal.setitimer(signal.ITIMER_PROF, TIMEOUT_SECONDS)
        try:
            TARGETS[name](random.Random(seed))
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    except (Exception, InputTimeout) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own_frames = [frame for frame in frames if Path(frame.filename).is_relative_to(PACKAGE_DIRECTORY)]
        frame = (own_frames or frames)[-1]
        directory = output_directory / f"{name}-{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
        if not directory.exists():
            shutil.copytree(Path(), directory)
            (directory / "traceback.txt").write_text(traceback.format_exc(), errors="replace")
            print(f"seed {seed}: {directory}", flush=True)
        return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("targets", nargs="*", choices=list(TARGETS), help="default: all")
    parser.add_argument("--seconds", type=float, default=60, help="CPU time per target")
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    os.environ["LEAKCHECK_DEBUG"] = "1"
    signal.signal(signal.SIGPROF, raise_timeout)
    output_directory, has_failure = arguments.directory.absolute(), False
    for name in arguments.targets or TARGETS:
        deadline, outcomes = time.process_time() + arguments.seconds, []
        while time.process_time() < deadline:
            with TemporaryDirectory() as directory, chdir(directory):
                outcomes.append(run_seed(name, arguments.first_seed + len(outcomes), output_directory))
        print(f"{name}: {outcomes.count(False)} of {len(outcomes)} inputs failed", flush=True)
        has_failure |= not all(outcomes)
    return int(has_failure)


if __name__ == "__main__":
    sys.exit(main())
