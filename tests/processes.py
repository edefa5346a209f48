import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CAN_FORK = sys.platform == "linux"
needs_fork = pytest.mark.skipif(not CAN_FORK, reason="Windows has no fork, and macOS no safe one")


def run_python(*arguments, cwd=ROOT, **environment):
    """Run a fresh interpreter to a clean exit."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    result = subprocess.run(
        [sys.executable, *arguments],
        cwd=cwd,
        env=environment,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=600,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result
