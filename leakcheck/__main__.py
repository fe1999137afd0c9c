import sys

# `python -m` puts the working directory first, where a project's numbers.py would be imported for the standard one.
if not sys.flags.safe_path:
    del sys.path[0]

from leakcheck.cli.main import run_program

sys.exit(run_program())
