import zipfile

import pytest

from rlvisitor import VisitorError
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.jobs.requests import (
    AdditionalRecordingRequest,
    MethodComparisonRequest,
    RecordRequest,
    StressTestRequest,
    build_training_request,
)
from rlvisitor.app.settings import Settings
from rlvisitor.app.workflows.feedback.simulated_training import SimulatedTrainingOptions
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.stress.options import build_stress_options


@pytest.mark.parametrize("raw_source", ["run", "run/ppo_lr0.1"])
def test_symlink_to_outside_checkpoint_without_suffix_is_rejected(workspace, tmp_path, raw_source):
    (tmp_path / "runs/run").mkdir(parents=True)
    for path in (tmp_path / "private.zip", tmp_path / "runs/run/ppo_lr0.1"):
        zipfile.ZipFile(path, "w").close()
    (tmp_path / "runs/run/ppo_lr0.2").symlink_to(tmp_path / "private.zip")
    context = DashboardContext(Settings(workspace=workspace.store.root, folders=[tmp_path / "runs"]))
    with pytest.raises(VisitorError, match=r"ppo_lr0\.2 resolves outside"):
        context.permissions.resolve_source(raw_source)


def test_page_reads_only_allowed_directories(workspace, tmp_path):
    for name in ("runs/ppo", "runs/linked", "runs-private"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "runs-private/pay.csv").touch()
    (tmp_path / "runs/linked/pay.csv").symlink_to(tmp_path / "runs-private/pay.csv")
    (tmp_path / "runs/linked/0.monitor.csv").symlink_to(tmp_path / "runs-private/pay.csv")
    context = DashboardContext(Settings(workspace=workspace.store.root, folders=[tmp_path / "runs"]))
    assert context.permissions.resolve_source("ppo") == str(tmp_path / "runs/ppo")
    for raw_source in (
        tmp_path / "runs-private",
        "../runs-private/pay.csv",
        "linked/pay.csv",
        "linked",
        "linked/model.zip",
        "~",
        "hf:a/b",
        "a\0",
    ):
        with pytest.raises(VisitorError, match=r"--folder|--hub|resolves outside|not a path"):
            context.permissions.resolve_source(str(raw_source))


def make_record_request(episodes=1, **load_options):
    return RecordRequest(
        sources=("a",), options=RecordOptions(episodes=episodes), load_options=LoadOptions(**load_options)
    )


def make_stress_request(perturbations=None, env_args=None, **options):
    return StressTestRequest(
        agent_ids=("a",), options=build_stress_options(perturbations, env_args, **options)
    )


@pytest.mark.parametrize(
    ("job_request", "expected_message"),
    [
        (make_record_request(episodes=1001), "1,000 episodes"),
        (
            AdditionalRecordingRequest(agent_ids=("a",), options=RecordOptions(episodes=1001)),
            "1,000 episodes",
        ),
        (MethodComparisonRequest(options=SimulatedTrainingOptions(episodes=1001)), "1,000 episodes"),
        (make_stress_request(["action-delay=0,1", "action-noise=1"], episodes=334), "got 1,002"),
        (make_stress_request("env.xml_file='a','/b'"), "paths"),
        (make_stress_request(env_args="xml_file=../a"), "paths"),
        (make_record_request(env_args={"xml_file": "/a"}), "paths"),
        (make_record_request(env_args="xml_file=../a"), "paths"),
        (make_record_request(env_args="files={'~': 1}"), "paths"),
        (make_record_request(env_args=r"files=('a', 'b\\c')"), "paths"),
        (make_record_request(wrappers="RecordVideo(video_folder='/a')"), "paths"),
        (build_training_request("tree", {"env": "A-v0", "env_args": {"files": ["/a"]}}), "paths"),
        (build_training_request("tree", {"env": "A-v0", "env_args": "xml_file=/a"}), "paths"),
    ],
)
def test_job_above_episode_limit_or_with_path_is_rejected(workspace, job_request, expected_message):
    job_queue = DashboardContext(Settings(workspace=workspace.store.root)).job_queue
    with pytest.raises(VisitorError, match=expected_message):
        job_queue.submit(job_request, "")
    assert job_queue.list_jobs() == []


def test_job_with_plain_arguments_is_accepted_unless_read_only(workspace):
    request = make_record_request(
        1000, env="ALE/Pong-v5", env_args="size=(1.5, 2), name='é \"a\"'", wrappers="a.b.Wrapper(n=4)"
    )
    writable, read_only = (
        DashboardContext(Settings(workspace=workspace.store.root, read_only=value)) for value in (False, True)
    )
    job = writable.job_queue.submit(request, "")
    for action in (lambda: read_only.job_queue.submit(request, ""), lambda: read_only.cancel_job(job.id)):
        with pytest.raises(VisitorError, match="read-only"):
            action()
    assert writable.job_queue.get(job.id).state == "queued"
