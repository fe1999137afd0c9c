import json
import os
import re
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import settings

from leakcheck.checks import load_checks
from leakcheck.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


def pytest_configure():
    """Set the environment of the xdist workers and of subprocesses."""
    # The workers use every core, so BLAS and OpenMP threads would only busy-wait.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    # Without cached bytecode, each subprocess compiles the whole package.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # An S3 client would otherwise ask the instance metadata service for a region and credentials.
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite the files in tests/golden")
    parser.addoption(
        "--report-browser",
        choices=("chromium", "firefox"),
        help="run the report's browser tests in this browser, and fail if it is not installed",
    )


@dataclass(frozen=True)
class CliResult:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def use_temp_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def without_score_inflation(monkeypatch):
    """Skips the estimates of score inflation, whose model fits take most of a small audit's time."""
    load_checks("data")
    for module in [module for name, module in sys.modules.items() if name.startswith("leakcheck.checks.data.")]:
        for name in filter(re.compile(r"_?estimate_(\w+_)?impact").fullmatch, dir(module)):
            monkeypatch.setattr(module, name, lambda *_: None)


@pytest.fixture
def cli(capsys):
    """Runs the command in this process: cli("audit", "--format", "json")."""

    def run_cli(*argv):
        try:
            status = main([str(argument) for argument in argv])
        except SystemExit as stop:
            status = stop.code
        return CliResult(status, *capsys.readouterr())

    return run_cli
