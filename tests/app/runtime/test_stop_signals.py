import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

from rlvisitor.app.runtime.process_pool import PersistentWorker, is_running
from tests.support.browser import start_server
from tests.support.envs import Corridor, move_right
from tests.support.polling import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux signals")
PRELUDE = """
import os, signal, sys, time
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
from rlvisitor.app.runtime.interrupts import handle_stop_signals
"""
# `PyDLL` keeps the GIL during the call, as a simulator's extension module may.
HOLD_GIL = "import ctypes, os; open({!r}, 'w').write(str(os.getpid())); ctypes.PyDLL(None).sleep(600)"


def run_program(source, *arguments):
    command = [sys.executable, "-c", PRELUDE + source, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@contextmanager
def find_worker(pid_file):
    worker = psutil.Process(int(wait_until(lambda: pid_file.exists() and pid_file.read_text())))
    try:
        yield worker.pid
    finally:
        with suppress(psutil.NoSuchProcess):
            worker.kill()


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_signal_that_numpy_discards_is_sent_again(name):
    result = run_program(f"""
import numpy as np
def send_signal_once(frame, event, argument):
    if frame.f_code.co_name == "npy_ctypes_check":
        sys.setprofile(None)
        signal.raise_signal(signal.{name})
with handle_stop_signals():
    array = np.zeros(8, np.uint8)
    sys.setprofile(send_signal_once)
    array.view(np.dtype((np.void, 4)))
    time.sleep(30)
""")
    assert result.returncode == 128 + signal.Signals[name], result.stderr


def test_interrupt_that_a_workflow_catches_is_not_sent_again():
    result = run_program("""
__name__ = "rlvisitor.app.workflows.example"
with handle_stop_signals():
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        pass
    time.sleep(0.5)
""")
    assert result.returncode == 0, result.stderr


def test_cleanup_survives_second_sigterm_and_its_error_is_not_reported():
    result = run_program("""
with handle_stop_signals():
    try:
        signal.raise_signal(signal.SIGTERM)
    finally:
        signal.raise_signal(signal.SIGTERM)
        print("cleaned up")
        raise ValueError("an open writing handle")
""")
    assert (result.returncode, result.stdout, result.stderr) == (143, "cleaned up\n", "")


def test_sighup_stays_ignored_under_nohup():
    result = run_program("""
signal.signal(signal.SIGHUP, signal.SIG_IGN)
with handle_stop_signals():
    signal.raise_signal(signal.SIGHUP)
""")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_terminated_export_leaves_no_file(workspace, tmp_path, name):
    workspace.record(move_right, Corridor, episodes=1)
    source = f"""
def send_signal_before_rename(event, arguments):
    if event == "os.rename" and str(arguments[0]).endswith(".part"):
        signal.raise_signal(signal.{name})
sys.addaudithook(send_signal_before_rename)
from rlvisitor.app.cli.main import main
main()
"""
    result = run_program(source, "export", tmp_path / "out/steps.csv", "--workspace", workspace.store.root)
    assert result.returncode == 128 + signal.Signals[name], result.stderr
    assert list((tmp_path / "out").iterdir()) == []


@pytest.mark.parametrize(
    "statement",
    [
        "with open_worker_pool(1, 1) as pool: pool.submit(exec, source).result()",
        "PersistentWorker()(exec, source)",
        # As the supervisor starts a job's worker.
        "subprocess.run([sys.executable, '-c', f'{imports}; exit_with_parent({os.getpid()}); {source}'])",
    ],
    ids=["pool", "persistent", "job"],
)
def test_worker_that_holds_gil_dies_with_killed_parent(tmp_path, statement):
    imports, source = (
        "from rlvisitor.app.runtime.process_pool import *",
        HOLD_GIL.format(str(tmp_path / "pid")),
    )
    program = f"import os, subprocess, sys; {imports}; {imports=}; {source=}\n{statement}"
    with subprocess.Popen([sys.executable, "-c", program]) as parent, find_worker(tmp_path / "pid") as pid:
        parent.kill()
        wait_until(lambda: not is_running(pid), timeout=10)


def test_persistent_worker_outlives_thread_that_started_it():
    worker, pids = PersistentWorker(idle_timeout_seconds=30), []
    thread = threading.Thread(target=lambda: pids.append(worker(os.getpid)))
    thread.start()
    thread.join()
    time.sleep(0.3)
    assert pids == [worker(os.getpid)]


def test_server_stops_without_waiting_for_busy_worker(tmp_path):
    program = f"""
import threading
from rlvisitor.app.cli.main import main
from rlvisitor.app.runtime.process_pool import PersistentWorker
source = {HOLD_GIL.format(str(tmp_path / "pid"))!r}
threading.Thread(target=PersistentWorker(), args=(exec, source), daemon=True).start()
main()
"""
    options = ["--workspace", tmp_path / "ws", "--no-demo", "--no-browser", "--port", "0", "--json"]
    with start_server([sys.executable, "-c", program, *options]), find_worker(tmp_path / "pid") as pid:
        server = psutil.Process(pid).parent()
        server.terminate()
        wait_until(lambda: not (is_running(server.pid) or is_running(pid)), timeout=30)
