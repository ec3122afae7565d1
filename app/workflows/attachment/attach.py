"""Attaching a policy to imported trajectories. It is all-or-nothing, and idempotent."""

import warnings
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from rlvisitor.analysis.agents.checkpoint import SB3_FORMAT, Checkpoint
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.core.progress import Progress
from rlvisitor.analysis.envs.normaliser import Normaliser
from rlvisitor.analysis.importers.base import MAX_STEPS
from rlvisitor.app.runtime.process_pool import open_worker_pool
from rlvisitor.app.workflows.attachment import sources
from rlvisitor.app.workflows.attachment.episode_copies import iter_episode_batches
from rlvisitor.app.workflows.attachment.evaluation import Evaluation
from rlvisitor.app.workflows.attachment.imported_steps import ImportedSteps
from rlvisitor.app.workflows.attachment.options import AttachOptions, get_data_error
from rlvisitor.app.workflows.attachment.specs import build_specs
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions, collect_checkpoints
from rlvisitor.app.workflows.recording.stored_episodes import RecordingNotice
from rlvisitor.cache.store import Store

ATTACHABLE_KINDS = ("sb3", "module")


def attach_policy(
    store: Store,
    policy: Any,
    data_id: str,
    options: AttachOptions,
    load_options: LoadOptions,
    progress: Progress,
    trust: bool = False,
) -> list[str]:
    """Evaluate `policy` on the imported agent `data_id`, and store each checkpoint with a copy of its steps.

    Args:
        policy: A path, an `hf:` name, a stored agent or its id, an SB3 model or a torch module.

    Returns:
        The ids of the attached agents, whether they are new or were attached before.

    Warns:
        RecordingNotice: For the result of a trial, and for what a file lacks.

    Raises:
        VisitorError: If the policy cannot be read, or does not fit the data. Nothing is stored in that case.
    """
    catalog = store.load_catalog()
    if message := get_data_error(data_agent := catalog.get_agent(data_id)):
        raise VisitorError(message)
    data = ImportedSteps(store, data_id, data_agent.spec, data_agent.episodes[: options.episodes])
    policy = policy.id if isinstance(policy, AgentEntry) else policy
    is_live = not isinstance(policy, str | Path)
    if options.step is not None and not (is_live and callable(policy)):
        raise VisitorError("`step` applies only to a torch module.")
    store.create()
    # In the workspace, since the system's temporary directory may be in memory.
    with store.staging.reserve_path(store.root / "derived" / "attachment") as directory:
        progress("Loading the network", 0.0)
        if is_live:
            evaluations = [sources.evaluate_live_policy(policy, data, options, load_options, directory)]
        elif isinstance(policy, str) and store.has_agent(policy):
            agent = catalog.get_agent(policy)
            evaluations = [_evaluate_agent(agent, data, options, load_options, directory, trust)]
        else:
            checkpoints = collect_checkpoints([policy], load_options)
            evaluations = _evaluate_checkpoints(checkpoints, data, options, directory, progress, trust)
        progress("Storing the steps", 1.0)
        specs = build_specs(evaluations, data, data_agent, store.load_catalog(), load_options.name)
        agent_ids = store.add_agents(
            (spec, files, iter_episode_batches(data, evaluation, Normaliser.from_files(files)))
            for spec, evaluation in zip(specs, evaluations, strict=True)
            for files in [evaluation.read_files()]
        )
    for notice in dict.fromkeys(notice for evaluation in evaluations for notice in evaluation.notices):
        warnings.warn(f"{notice}.", RecordingNotice, stacklevel=4)
    return agent_ids


def _evaluate_agent(
    agent: AgentEntry,
    data: ImportedSteps,
    options: AttachOptions,
    load_options: LoadOptions,
    directory: Path,
    trust: bool,
) -> Evaluation:
    if agent.spec.kind not in ATTACHABLE_KINDS:
        raise VisitorError(f"{agent.title} has no SB3 policy or torch network to attach.")
    if names := load_options.model_dump(exclude_defaults=True, exclude={"name"}):
        raise VisitorError(f"`{min(names)}` applies to a file. A stored agent has its own.")
    with open_worker_pool(1, 1) as pool:
        arguments = agent.id, agent.spec.run, data, options, directory, trust
        return pool.submit(sources.evaluate_stored_agent, *arguments).result()


def _evaluate_checkpoints(
    checkpoints: Sequence[Checkpoint],
    data: ImportedSteps,
    options: AttachOptions,
    directory: Path,
    progress: Progress,
    trust: bool,
) -> list[Evaluation]:
    step_count = sum(info.length for info in data.episodes)
    if step_count * len(checkpoints) > MAX_STEPS:
        raise VisitorError(
            f"Each checkpoint stores the steps, and at most {MAX_STEPS:,} are attached at once, got "
            f"{format_count(len(checkpoints), 'checkpoint')} of {step_count:,}. Pass --episodes."
        )
    last_checkpoints = {item.run: item for item in checkpoints if item.format != SB3_FORMAT}
    with open_worker_pool(options.workers, len(checkpoints)) as pool:
        choices = {
            run: pool.submit(sources.choose_run_settings, checkpoint, data, options, trust)
            for run, checkpoint in last_checkpoints.items()
        }
        futures: list[Future[Evaluation]] = []
        for index, checkpoint in enumerate(checkpoints):
            choice = choices[checkpoint.run].result() if checkpoint.run in choices else None
            arguments = checkpoint, choice, data, options, directory / str(index), trust
            futures.append(pool.submit(sources.evaluate_checkpoint, *arguments))
        evaluations: list[Evaluation] = []
        for future in futures:
            progress(
                f"Evaluating {format_count(len(futures), 'checkpoint')}", len(evaluations) / len(futures)
            )
            evaluations.append(future.result())
    return evaluations
