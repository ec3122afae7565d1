import subprocess
import sys
import threading
import time

import psutil
import pytest

from rlvisitor import VisitorError
from rlvisitor.app.jobs.job_queue import JobQueue
from rlvisitor.app.jobs.requests import RecordRequest
from rlvisitor.app.jobs.supervisor import run_queued_jobs
from rlvisitor.app.runtime.process_pool import PersistentWorker
from rlvisitor.app.workflows.recording.options import RecordOptions


@pytest.fixture
def job_queue(tmp_path):
    return JobQueue(tmp_path / "queue", max_running=2)


def submit_recording(job_queue, source, idempotency_key="", **options):
    request = RecordRequest(sources=(str(source),), options=RecordOptions(**options))
    return job_queue.submit(request, "Record", idempotency_key=idempotency_key)


def test_queue_is_fifo_capped_and_deduplicated(job_queue):
    jobs = [submit_recording(job_queue, name) for name in "abc"]
    assert submit_recording(job_queue, "a") == jobs[0]
    assert [job_queue.claim(), job_queue.claim(), job_queue.claim()] == [jobs[0], jobs[1], None]
    job_queue.finish(jobs[0].id, "done", "")
    assert [job_queue.claim(), job_queue.claim()] == [jobs[2], None]


def test_supervisor_records_success_and_failure(job_queue, workspace, run):
    submit_recording(job_queue, run, episodes=1)
    submit_recording(job_queue, "nowhere")
    run_queued_jobs(job_queue, workspace.store.root)
    assert [(job.state, job.message) for job in job_queue.list_jobs()] == [
        ("done", "2 agents with 2 episodes. 2 findings."),
        ("failed", "There is no file or directory at nowhere, and no agent with that id."),
    ]


@pytest.mark.parametrize(
    ("stop_method", "expected_state", "expected_message"),
    [("cancel", "cancelled", "Cancelled"), ("kill", "failed", "killed by signal 9")],
)
def test_stopped_job_reports_cause_and_keeps_episodes(
    job_queue, workspace, run, stop_method, expected_state, expected_message
):
    job = submit_recording(job_queue, run, episodes=5000)
    supervisor = threading.Thread(target=run_queued_jobs, args=(job_queue, workspace.store.root))
    supervisor.start()
    while not job_queue.get(job.id).message.startswith("Recorded"):
        assert supervisor.is_alive()
        time.sleep(0.05)
    [worker] = [child for child in psutil.Process().children() if job.id in child.cmdline()]
    if stop_method == "cancel":
        job_queue.cancel(job.id)
    else:
        worker.kill()
    supervisor.join()
    assert not worker.is_running()
    assert job_queue.get(job.id).state == expected_state
    assert expected_message in job_queue.get(job.id).message
    assert sum(agent.steps for agent in workspace.agents()) > 0


def test_orphaned_job_releases_its_slot(job_queue):
    submit_recording(job_queue, "a")
    submit_recording(job_queue, "b", idempotency_key="on-demand")
    script = "from pathlib import Path; from rlvisitor.app.jobs.job_queue import JobQueue\n"
    script += f"for _ in range(2): JobQueue(Path({str(job_queue.directory)!r}), 2).claim()"
    subprocess.run([sys.executable, "-P", "-c", script], check=True)
    [job] = job_queue.list_jobs()
    assert (job.state, "supervisor process was stopped" in job.message) == ("failed", True)


def test_persistent_worker_times_out():
    worker = PersistentWorker(timeout_seconds=0.1)
    with pytest.raises(VisitorError, match="exceeded the worker timeout"):
        worker(time.sleep, 1000)


def test_supervisor_process_does_not_import_request_models():
    script = "import sys, rlvisitor.app.jobs.dash_manager; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-P", "-c", script], text=True) == "False\n"
