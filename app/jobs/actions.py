"""The job submissions and the cancellation that buttons on several pages trigger."""

from collections.abc import Sequence

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.app.demos import DEMOS
from rlvisitor.app.jobs.job_queue import JobQueue
from rlvisitor.app.jobs.requests import (
    AdditionalRecordingRequest,
    DemoRequest,
    GeneratorRequest,
    TrainingRequest,
    load_request,
)
from rlvisitor.app.workflows.common.validation import validate_options
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.cache.repositories.training_progress import TrainingLog
from rlvisitor.cache.store import Store


def submit_demo(job_queue: JobQueue, name: str) -> None:
    """Submit a recording of the demo `name`, a key of `DEMOS`."""
    job_queue.submit(DemoRequest(name=name), f"{DEMOS[name].title} demo")


def submit_additional_recording(
    job_queue: JobQueue,
    agents: Sequence[AgentEntry],
    title: str,
    episode_count: int,
    condition_name: str | None = None,
) -> None:
    """Submit a recording that plays each agent as in the condition `condition_name`, or its default one."""
    request = AdditionalRecordingRequest(
        agent_ids=tuple(agent.id for agent in agents),
        options=validate_options(RecordOptions, episodes=episode_count),
        condition_name=condition_name,
    )
    job_queue.submit(request, f"Record more of {title}")


def submit_generator_training(job_queue: JobQueue, agent: AgentEntry) -> None:
    """Submit the training of the agent's generator of counterfactual images."""
    job_queue.submit(GeneratorRequest(agent_id=agent.id), f"Generator for {agent.title}")


def stop_or_cancel_job(job_queue: JobQueue, store: Store, job_id: str) -> None:
    """Cancel a job. A training that has made progress is first asked to stop and save its best result.

    A second call cancels that training too, which kills its worker.
    """
    job = job_queue.get(job_id)
    if job and job.progress and isinstance(request := load_request(job.request_json), TrainingRequest):
        log = TrainingLog(store, request.options)
        if not log.should_stop:
            log.request_stop()
            return
    job_queue.cancel(job_id)
