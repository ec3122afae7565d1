import subprocess
import sys
from importlib.util import find_spec

import pytest

PROGRAM = "from rlvisitor.app.runtime.process_pool import skip_gc_at_exit; skip_gc_at_exit(); {}"


@pytest.mark.parametrize(
    "statement",
    [
        pytest.param(
            "import triton", marks=pytest.mark.skipif(not find_spec("triton"), reason="needs triton")
        ),
        "import ale_py; cycle = [ale_py.ALEInterface()]; cycle.append(cycle)",
    ],
)
def test_nanobind_extensions_report_no_leaks(statement):
    result = subprocess.run([sys.executable, "-c", PROGRAM.format(statement)], capture_output=True, text=True)
    assert result.returncode == 0 and "nanobind" not in result.stderr, result.stderr


def test_objects_are_frozen_at_exit_without_such_extensions():
    reporter = "import atexit, gc; atexit.register(lambda: print(gc.get_freeze_count())); "
    assert int(subprocess.check_output([sys.executable, "-c", reporter + PROGRAM.format("pass")])) > 10_000
