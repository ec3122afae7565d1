"""The task that a worker runs for each job request.

A job runs no code that a file names. It trusts only the domains and environments that the server was started
with, and the objects that the server's process holds.
"""

from functools import partial
from pathlib import Path
from typing import NamedTuple, assert_never

from rlvisitor.analysis.core.catalog import AgentEntry, Catalog
from rlvisitor.analysis.core.errors import ReplayWarning, VisitorError
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.core.warning_capture import collect_warnings
from rlvisitor.analysis.diagnosis.experiments.result import Diagnosis
from rlvisitor.analysis.importers.summary import ImportNotice
from rlvisitor.app.demos import DEMOS
from rlvisitor.app.jobs import requests
from rlvisitor.app.workflows.attachment.attach import attach_policy
from rlvisitor.app.workflows.checks.execution import run_checks
from rlvisitor.app.workflows.checks.options import CheckOptions
from rlvisitor.app.workflows.common.corruption_retry import retry_without_corrupt_files
from rlvisitor.app.workflows.comparison.what_if import execute_what_if, plan_what_if
from rlvisitor.app.workflows.critical_step.planning import plan_critical_step
from rlvisitor.app.workflows.critical_step.search import find_critical_step
from rlvisitor.app.workflows.diagnose.diagnosis import run_diagnosis
from rlvisitor.app.workflows.diagnostics.causes import list_diagnoses
from rlvisitor.app.workflows.embedding.fit import create_embedding, create_or_update_embedding
from rlvisitor.app.workflows.feedback.correction import correct_agent
from rlvisitor.app.workflows.feedback.simulated_training import compare_methods
from rlvisitor.app.workflows.outcomes.domain_loading import find_domain
from rlvisitor.app.workflows.outcomes.policy_search import optimise_policy
from rlvisitor.app.workflows.outcomes.rollout_sets import create_rollout_set
from rlvisitor.app.workflows.recording.additional_episodes import record_additional_episodes
from rlvisitor.app.workflows.recording.following import follow_trainings
from rlvisitor.app.workflows.recording.stored_agents import record_agents
from rlvisitor.app.workflows.recording.stored_episodes import RecordingNotice
from rlvisitor.app.workflows.runs.follow_targets import build_follow_target
from rlvisitor.app.workflows.runs.groups import list_runs
from rlvisitor.app.workflows.stress.stress_test import run_stress_test
from rlvisitor.app.workflows.trees.distillation import distil_agent
from rlvisitor.app.workflows.trees.experiments import run_study
from rlvisitor.app.workflows.trees.training import train_agent
from rlvisitor.app.workspace import Workspace
from rlvisitor.cache.io.atomic import remove_path


class TaskResult(NamedTuple):
    """The message and link that the job tray displays for a finished job."""

    message: str
    result_params: dict[str, str] | None = None
    """The URL parameters that open the result, in Explore unless `route` names another page.

    None if the requesting page displays it.
    """


def run_task(workspace: Workspace, request: requests.JobRequest) -> TaskResult:
    """Run the task that `request` describes, reporting its progress to `workspace.progress`."""
    store, progress = workspace.store, workspace.progress
    match request:
        case requests.DemoRequest():
            return _record_demo(workspace, request.name)
        case requests.RecordRequest():
            return record_episodes(workspace, request)
        case requests.AdditionalRecordingRequest():
            agent_ids = record_additional_episodes(
                store, request.agent_ids, request.options, request.condition_name, progress
            )
            return _summarise_agents(workspace, _select_agents(workspace, agent_ids))
        case requests.FollowRequest():
            return _follow_runs(workspace, request)
        case requests.ImportRequest():
            return _import_trajectories(workspace, request)
        case requests.AttachRequest():
            return _attach_policy(workspace, request)
        case requests.EmbeddingRequest():
            return _create_embedding(workspace, request)
        case requests.EmbeddingUpdateRequest():
            return _update_embedding(workspace, request)
        case requests.AuxiliaryEmbeddingsRequest():
            return _create_auxiliary_embeddings(workspace, request)
        case requests.SavePolicyRequest():
            return _save_policy(workspace, request)
        case requests.DiagnoseRequest():
            return _diagnose_agent(workspace, request)
        # The remaining tasks store a result that the requesting page reads.
        case requests.StressTestRequest():
            run_stress_test(store, request.agent_ids, request.options, progress)
        case requests.RunChecksRequest():
            _run_checks(workspace, request)
        case requests.PolicyDiffRequest():
            workspace.diff(env=request.env_key)
        case requests.DisagreementsRequest():
            workspace.disagreements(request.leader_id, request.other_id, condition=request.condition_name)
        case requests.WhatIfRolloutsRequest():
            execute_what_if(store, plan_what_if(store, store.load_catalog(), request.intervention), progress)
        case requests.CriticalStepSearchRequest():
            catalog = store.load_catalog()
            result = find_critical_step(store, plan_critical_step(store, catalog, request.search), progress)
            if clip_request := result.clip_request:
                progress("Rendering the rescued branch", 1.0)
                execute_what_if(store, plan_what_if(store, catalog, clip_request))
        case requests.GeneratorRequest():
            workspace.generator(request.agent_id)
        case requests.RolloutSetRequest():
            domain = find_domain(request.domain_reference, trust=True)
            create_rollout_set(store, domain, request.spec, progress)
        case requests.PolicySearchRequest():
            domain = find_domain(request.domain_reference, trust=True)
            optimise_policy(store, domain, request.initial_spec, request.weights, progress)
        case requests.CorrectionRequest():
            correct_agent(store, request.options, progress)
        case requests.MethodComparisonRequest():
            compare_methods(store, request.options, progress)
        case requests.TreeRequest():
            train_agent(store, request.options, progress)
        case requests.DistilRequest():
            teacher = store.load_catalog().get_agent(request.options.agent)
            distil_agent(store, teacher, request.options, progress)
        case requests.StudyRequest():
            run_study(store, request.options, progress)
        case _:
            assert_never(request)
    return TaskResult("Done.")


def record_episodes(workspace: Workspace, request: requests.RecordRequest, trust: bool = False) -> TaskResult:
    """Record the requested episodes, and append any discarded replay or notice to the result's message."""
    with collect_warnings(ReplayWarning) as warning_messages, collect_warnings(RecordingNotice) as notices:
        agent_ids = record_agents(
            workspace.store, request.sources, request.options, request.load_options, workspace.progress, trust
        )
    return _summarise_agents(workspace, _select_agents(workspace, agent_ids), *warning_messages, *notices)


def _follow_runs(workspace: Workspace, request: requests.FollowRequest) -> TaskResult:
    environment = workspace.store.load_catalog().get_environment(request.env_key)
    targets = [
        build_follow_target(run.agents, Path(request.directories[run.id]), request.max_episodes)
        for run in list_runs(workspace.store, environment)
        if run.id in request.directories
    ]
    result = follow_trainings(
        workspace.store, targets, request.idle_timeout, workspace.progress, timeout=request.timeout
    )
    reason = (
        "No file has changed for a while" if result.stop_reason == "idle" else "It reached max_job_minutes"
    )
    message = " ".join([f"Following ended. {reason}.", *result.problems[:1]])
    return TaskResult(message, {"route": "runs", "env": request.env_key})


def _run_checks(workspace: Workspace, request: requests.RunChecksRequest) -> None:
    """Record what the checks lack. The page evaluates stored episodes, so only a job can report a crash."""
    options = CheckOptions(names=request.names)
    report = run_checks(workspace.store, request.load_check_file(), options, progress=workspace.progress)
    if verdict := next((verdict for verdict in report.checks if verdict.simulator_error), None):
        raise VisitorError(f"{verdict.name} ({verdict.agent_title}): {verdict.simulator_error}")


def _diagnose_agent(workspace: Workspace, request: requests.DiagnoseRequest) -> TaskResult:
    diagnosis = run_diagnosis(
        workspace.store, request.source, request.options, request.load_options, workspace.progress
    )
    return _summarise_diagnosis(workspace, diagnosis)


def _record_demo(workspace: Workspace, name: str) -> TaskResult:
    agents = workspace.demo(name)
    environment = Catalog.from_agents(agents).get_environment()
    if DEMOS[name].is_diagnosed and (diagnoses := list_diagnoses(workspace.store, environment)):
        return _summarise_diagnosis(workspace, diagnoses[0])
    return _summarise_agents(workspace, agents)


def _summarise_diagnosis(workspace: Workspace, diagnosis: Diagnosis) -> TaskResult:
    env_key = workspace.store.load_catalog().get_agent_environment(diagnosis.agent).key
    message = f"{diagnosis.causes[0].full_title}." if diagnosis.causes else "No cause found."
    return TaskResult(message, {"route": "diagnose", "env": env_key, "agent": diagnosis.agent})


def _import_trajectories(workspace: Workspace, request: requests.ImportRequest) -> TaskResult:
    # Imported here, since the other tasks do not need the importers.
    from rlvisitor.app.workflows.recording.trajectory_import import import_trajectories

    path = Path(request.path)
    try:
        with collect_warnings(ImportNotice) as notices:
            agent_ids = import_trajectories(workspace.store, path, request.options, workspace.progress)
        # The job tray has space for one notice. Each agent's card lists its own warnings.
        messages = notices[:1]
        if len(notices) > 1:
            messages.append(f"See {format_count(len(notices) - 1, 'more warning')} on the agents' cards.")
        return _summarise_agents(workspace, _select_agents(workspace, agent_ids), *messages)
    except VisitorError as error:
        if not request.is_upload:
            raise
        # Messages identify an upload by its file name, not by its path on the server.
        raise VisitorError(str(error).replace(request.path, path.name)) from error
    finally:
        if request.is_upload:
            remove_path(path.parent)


def _attach_policy(workspace: Workspace, request: requests.AttachRequest) -> TaskResult:
    with collect_warnings(RecordingNotice) as notices:
        agent_ids = attach_policy(
            workspace.store,
            request.source,
            request.data_id,
            request.options,
            request.load_options,
            workspace.progress,
        )
    agents = _select_agents(workspace, agent_ids)
    messages = [f"{agent.spec.name}: {item.text}." for agent in agents if (item := agent.spec.attachment)]
    return _summarise_agents(workspace, agents, *messages[-1:], *notices)


def _select_agents(workspace: Workspace, agent_ids: list[str]) -> list[AgentEntry]:
    return [agent for agent in workspace.agents() if agent.id in agent_ids]


def _summarise_agents(workspace: Workspace, agents: list[AgentEntry], *extra_messages: str) -> TaskResult:
    """Count the episodes, warnings and findings of agents that were recorded or imported."""
    episode_count = sum(len(agent.episodes) for agent in agents)
    messages = [f"{format_count(len(agents), 'agent')} with {format_count(episode_count, 'episode')}."]
    if warning_count := sum(bool(agent.warnings) for agent in agents):
        messages.append(f"See the warning on {format_count(warning_count, 'card')}.")
    env_key, agent_ids = Catalog.from_agents(agents).get_environment().key, {agent.id for agent in agents}
    if finding_count := sum(finding.agent in agent_ids for finding in workspace.findings(env_key)):
        messages.append(f"{format_count(finding_count, 'finding')}.")
    return TaskResult(" ".join([*messages, *extra_messages]), {"env": env_key})


@retry_without_corrupt_files
def _create_embedding(workspace: Workspace, request: requests.EmbeddingRequest) -> TaskResult:
    environment = workspace.store.load_catalog().get_environment(request.env_key)
    spec = create_embedding(workspace.store, environment, request.settings, workspace.progress)
    return TaskResult("The map is ready.", {"env": spec.environment, "map": spec.id})


@retry_without_corrupt_files
def _update_embedding(workspace: Workspace, request: requests.EmbeddingUpdateRequest) -> TaskResult:
    environment = workspace.store.load_catalog().get_environment(request.env_key)
    create_or_update_embedding(
        workspace.store, environment, request.embedding_id, request.is_final, workspace.progress
    )
    return TaskResult("Every episode is on the map.")


@retry_without_corrupt_files
def _create_auxiliary_embeddings(
    workspace: Workspace, request: requests.AuxiliaryEmbeddingsRequest
) -> TaskResult:
    environment = workspace.store.load_catalog().get_environment(request.env_key)
    embedding_count = len(request.requested_settings)

    def report_progress(index: int, stage: str, fraction: float) -> None:
        prefix = f"Map {index + 1} of {embedding_count}: " if embedding_count > 1 else ""
        workspace.progress(prefix + stage, (index + fraction) / embedding_count)

    for index, settings in enumerate(request.requested_settings):
        create_embedding(
            workspace.store, environment, settings, partial(report_progress, index), is_auxiliary=True
        )
    return TaskResult("The map is ready.")


def _save_policy(workspace: Workspace, request: requests.SavePolicyRequest) -> TaskResult:
    agent_id = str(workspace.keep(request.session_id).agent)
    catalog = workspace.store.load_catalog()
    result_params = {"env": catalog.get_agent_environment(agent_id).key, "focus": f"agent:{agent_id}"}
    return TaskResult(
        f"Its return is {catalog.get_agent(agent_id).default_group.return_text}.", result_params
    )
