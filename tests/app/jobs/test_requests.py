from typing import get_args

import pytest

from rlvisitor import VisitorError
from rlvisitor.analysis.embedding.settings import EmbeddingSettings
from rlvisitor.analysis.importers.base import ImportOptions
from rlvisitor.app.jobs import requests
from rlvisitor.app.jobs.actions import stop_or_cancel_job
from rlvisitor.app.jobs.job_queue import Job, JobQueue
from rlvisitor.app.workflows.attachment.options import AttachOptions
from rlvisitor.app.workflows.comparison.what_if import WhatIfRequest
from rlvisitor.app.workflows.critical_step.planning import CriticalStepRequest
from rlvisitor.app.workflows.feedback.correction import CorrectionOptions
from rlvisitor.app.workflows.feedback.simulated_training import SimulatedTrainingOptions
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions
from rlvisitor.app.workflows.stress.options import build_stress_options
from rlvisitor.cache.repositories.rollout_sets import RolloutSetSpec
from rlvisitor.cache.repositories.training_progress import TrainingLog

ENV = "A-v0"
LOAD_OPTIONS = LoadOptions(
    env=ENV, env_args={"size": (2, [3]), "limit": float("inf")}, wrappers="Resize(shape=(4, 4))"
)
ROLLOUT_SET = RolloutSetSpec(
    domain="swm", version="1", policy="p", parameters={"a": 1}, rollouts=2, horizon=3, seed=0
)
STRESS_OPTIONS = build_stress_options(["action-delay", "env.size=(2, 3),None"], "wind=True")
# One request for each task, with its expected `target_env`.
EXAMPLES = [
    (
        requests.AttachRequest(
            source="model.pt", data_id="demos", options=AttachOptions(action_bounds="-1,1")
        ),
        None,
    ),
    (requests.DemoRequest(name="seaquest"), None),
    (requests.RecordRequest(sources=("a", "b"), load_options=LOAD_OPTIONS), ENV),
    (requests.AdditionalRecordingRequest(agent_ids=("a",), condition_name="sampled"), None),
    (
        requests.FollowRequest(
            env_key=ENV, directories={"a": "b"}, max_episodes=1, idle_timeout=1, timeout=2
        ),
        None,
    ),
    (requests.StressTestRequest(agent_ids=("a",), options=STRESS_OPTIONS), None),
    (requests.RunChecksRequest(text='[[check]]\nname = "a"\nquery = "t > 1"\nmax = 0', names=("a",)), None),
    (requests.DiagnoseRequest(source="a", load_options=LOAD_OPTIONS), None),
    (requests.ImportRequest(path="a.csv", options=ImportOptions(env=ENV, state="x, y")), ENV),
    (requests.EmbeddingRequest(env_key=ENV, settings=EmbeddingSettings(method="pca")), ENV),
    (requests.EmbeddingUpdateRequest(env_key=ENV, embedding_id=None, is_final=True), ENV),
    (requests.AuxiliaryEmbeddingsRequest(env_key=ENV, requested_settings=(EmbeddingSettings(),)), ENV),
    (requests.PolicyDiffRequest(env_key=ENV), ENV),
    (requests.DisagreementsRequest(leader_id="a", other_id="b"), None),
    (requests.WhatIfRolloutsRequest(intervention=WhatIfRequest(episode="a_s0", t=1, action=0.5)), None),
    (requests.CriticalStepSearchRequest(search=CriticalStepRequest(episode="a_s0", life=2)), None),
    (requests.GeneratorRequest(agent_id="a"), None),
    (requests.RolloutSetRequest(domain_reference="swm", spec=ROLLOUT_SET), None),
    (requests.PolicySearchRequest(domain_reference="swm", initial_spec=ROLLOUT_SET, weights={"r": 1}), None),
    (requests.SavePolicyRequest(session_id="lesson-a"), None),
    (requests.CorrectionRequest(options=CorrectionOptions(agent="a", steps={"a_s0": [(0, 2)]})), None),
    (requests.MethodComparisonRequest(options=SimulatedTrainingOptions(env=ENV)), ENV),
    (requests.build_training_request("tree", {"env": ENV, "env_args": {"a": [1]}}), ENV),
    (requests.build_training_request("distil", {"agent": "a"}), None),
    (requests.build_training_request("study", {"study": "bins", "env": ENV}), ENV),
]


def test_examples_cover_every_request_type():
    assert {type(request) for request, _ in EXAMPLES} == set(get_args(requests.JobRequest))


@pytest.mark.parametrize(
    ("job_request", "expected_env"), EXAMPLES, ids=[request.task for request, _ in EXAMPLES]
)
def test_request_is_unchanged_by_storage(job_request, expected_env):
    job = Job.model_validate_json(Job.from_request(job_request, "").model_dump_json())
    assert requests.load_request(job.request_json) == job_request
    assert job.target_env == expected_env


def test_invalid_training_option_is_named():
    with pytest.raises(VisitorError, match=r"^steps: Input should be greater"):
        requests.build_training_request("tree", {"env": ENV, "steps": 1})


def test_training_with_progress_is_stopped_before_it_is_cancelled(workspace, tmp_path):
    request = requests.build_training_request("tree", {"env": ENV})
    log, job_queue = TrainingLog(workspace.store, request.options), JobQueue(tmp_path / "jobs", 1)
    log.reset()
    job = job_queue.submit(request, "")
    job_queue.report_progress(job.id, "Training", 0.5)
    stop_or_cancel_job(job_queue, workspace.store, job.id)
    assert log.should_stop and job_queue.get(job.id).is_active
    stop_or_cancel_job(job_queue, workspace.store, job.id)
    assert job_queue.get(job.id).state == "cancelled"
