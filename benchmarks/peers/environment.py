"""The peers' virtual environment, created on first use.

It cannot use this project's interpreter: Eole needs pyonmttok, which has no build after Python
3.12, and a torch older than 2.15.
"""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from benchmarks.process import ROOT

_DIRECTORY = ROOT / ".peers"
_REQUIREMENTS = Path(__file__).with_name("requirements.txt")
_PYTHON_VERSION = "3.12"


@cache
def get_peer_executable(name: str) -> Path:
    """Return the path of the peer executable `name`, installing the peers if necessary."""
    marker, requirements = _DIRECTORY / "installed", _REQUIREMENTS.read_bytes()
    if not marker.exists() or marker.read_bytes() != requirements:
        if not (python := shutil.which(os.environ.get("PEER_PYTHON", f"python{_PYTHON_VERSION}"))):
            sys.exit(f"The peers need Python {_PYTHON_VERSION}. Install it, or set PEER_PYTHON.")
        # Without PYENV_VERSION, a pyenv shim would follow .python-version.
        environment = os.environ | {"PYENV_VERSION": _PYTHON_VERSION}
        subprocess.run([python, "-m", "venv", "--clear", _DIRECTORY], check=True, env=environment)
        subprocess.run([_DIRECTORY / "bin/pip", "install", "-q", "-r", _REQUIREMENTS], check=True)
        marker.write_bytes(requirements)
    return _DIRECTORY / "bin" / name
