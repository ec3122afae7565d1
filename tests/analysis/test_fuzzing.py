"""For any input, the parsers return or raise `VisitorError`, within a memory cap."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "support" / "fuzzing.py"


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces RLIMIT_AS")
@pytest.mark.parametrize("target", ["pickles", "options", "configs"])
def test_parsers_raise_only_visitor_error(tmp_path, target):
    process = subprocess.run(
        [sys.executable, "-P", SCRIPT, target, tmp_path],
        capture_output=True,
        text=True,
        timeout=300,
        cwd=tmp_path,
    )
    assert process.returncode == 0, process.stderr[-3000:]
