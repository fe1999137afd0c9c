"""Installs the peers (the tools that leakcheck is compared with), each in its own virtual environment.

python benchmarks/peers.py DIRECTORY
"""

import os
import subprocess
import sys
from pathlib import Path

# Deepchecks predates the current releases of most of its dependencies. It, Evidently and NannyML need Python 3.11.
PEER_PYTHON = os.environ.get("PEER_PYTHON", "python3.11")
REQUIREMENTS = {
    "timefence": ["timefence==0.9.1"],
    "evidently": ["evidently==0.7.23", "pandas<3", "pyarrow"],
    "nannyml": ["nannyml==0.13.1", "statsmodels"],
    "deepchecks": [
        "deepchecks==0.19.1",
        "setuptools<81",
        "scikit-learn<1.6",
        "numpy<2",
        "pandas<2.2",
        "scipy<1.14",
        "plotly<6",
        "ipywidgets<8",
        "pyarrow<21",
        "category-encoders==2.7.0",
    ],
}
_NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "EVIDENTLY_DISABLE_TELEMETRY": "1",
    "DISABLE_DEEPCHECKS_ANONYMOUS_TELEMETRY": "True",
    "NML_DISABLE_USAGE_LOGGING": "1",
    "DISABLE_LATEST_VERSION_CHECK": "True",
}


def install_peer(name: str, directory: Path, base_python: str = PEER_PYTHON) -> Path:
    """Install the peer `name` under `directory` unless it is there, and return the path of its interpreter."""
    venv_directory = directory / name
    python, ready_marker = venv_directory / "bin" / "python", venv_directory / "ready"
    if not ready_marker.exists():
        print(f"installing {name} in {venv_directory}", file=sys.stderr)
        subprocess.run([base_python, "-m", "venv", "--clear", venv_directory], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *REQUIREMENTS[name]], check=True)
        ready_marker.touch()
    return python


def build_peer_environment() -> dict[str, str]:
    """Return the environment variables, with the peers' telemetry disabled."""
    return {**os.environ, **_NO_TELEMETRY}


if __name__ == "__main__":
    for peer in REQUIREMENTS:
        print(install_peer(peer, Path(sys.argv[1])))
