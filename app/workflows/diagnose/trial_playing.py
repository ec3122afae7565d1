"""The playing of trials in a worker process, and their reading from stored episodes."""

import time
import warnings
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rlvisitor.analysis.core.agent_protocol import Agent
from rlvisitor.analysis.core.catalog import AgentEntry, AgentNotes
from rlvisitor.analysis.core.conditions import normalise_env_args
from rlvisitor.analysis.core.episode import EpisodeEnd, EpisodeInfo, summarise_rewards
from rlvisitor.analysis.core.errors import wrap_load_errors
from rlvisitor.analysis.core.specs import AgentSpec
from rlvisitor.analysis.core.steps import EpisodeSteps
from rlvisitor.analysis.core.success_definition import evaluate_definition, parse_definition
from rlvisitor.analysis.diagnosis.experiments.trial import (
    EARLY_STEP_COUNT,
    Trial,
    Variant,
    build_trial,
    list_kept_steps,
)
from rlvisitor.app.runtime.process_pool import PersistentWorker, WorkerDiedError
from rlvisitor.app.runtime.watchdog import WorkerStalledError, call_with_watchdog
from rlvisitor.app.workflows.common.simulators import create_simulator
from rlvisitor.app.workflows.recording.env_arguments import validate_spaces
from rlvisitor.app.workflows.recording.episode_recording import load_store_and_agent
from rlvisitor.app.workflows.recording.isolated_recording import (
    describe_simulator_error,
    describe_worker_death,
)
from rlvisitor.cache.episodes.columns import read_selected_columns
from rlvisitor.cache.episodes.reader import Episode, EpisodeFile
from rlvisitor.cache.episodes.writer import EpisodeWriter
from rlvisitor.cache.io.ids import make_episode_id

if TYPE_CHECKING:
    from rlvisitor.analysis.envs.simulator import Simulator, TimeStep

# How long a step may outlast the time budget before its worker is ended.
DEADLINE_GRACE_SECONDS = 3


class TrialTask(NamedTuple):
    """The seeds of one variant that a worker plays in one call."""

    variant: Variant
    seeds: Sequence[int]
    definition: str | None
    """The environment's success definition."""
    seconds_left: float
    """After this time, the running episode is abandoned."""


class TrialBatch(NamedTuple):
    """The trials of a prefix of a task's seeds."""

    trials: Sequence[Trial]
    error: str | None = None
    seconds: float = 0
    """The time that the trials took, without loading the agent."""


class _DeadlineError(Exception):
    """The time budget ended during an episode."""


def play_isolated(
    worker: PersistentWorker, root: Path, task: TrialTask, trust: bool, timeout_seconds: float
) -> TrialBatch:
    """Play `task` in `worker`. A crash or a hang of the simulator is the batch's `error`."""
    stall_seconds = min(timeout_seconds, max(task.seconds_left, 0) + DEADLINE_GRACE_SECONDS)
    try:
        return call_with_watchdog(worker, stall_seconds, play_trials, root, task, trust)
    except WorkerDiedError as error:
        if isinstance(error, WorkerStalledError) and stall_seconds < timeout_seconds:
            # The step may only be slow, so this is the end of the budget and not a hang.
            return TrialBatch(())
        return TrialBatch((), describe_worker_death(task.seeds, error, timeout_seconds))


def play_trials(root: Path, task: TrialTask, trust: bool, send_heartbeat: Callable[[], None]) -> TrialBatch:
    """Play `task` in this process. Not thread-safe, because it seeds the global RNGs."""
    deadline = time.monotonic() + task.seconds_left
    agent_id, condition = task.variant
    with wrap_load_errors(f"the agent {agent_id}"):
        store, agent = load_store_and_agent(root, agent_id, trust)
    spec, start_time = store.read_agent_spec(agent_id), time.monotonic()

    def check_deadline() -> None:
        send_heartbeat()
        if time.monotonic() > deadline:
            raise _DeadlineError

    trials, error_text = [], None
    for seed in task.seeds:
        try:
            check_deadline()
            # An environment may warn about each unusual argument that an experiment tries.
            with (
                warnings.catch_warnings(action="ignore"),
                create_simulator(
                    store,
                    agent_id,
                    trust=trust,
                    enable_rendering=spec.has_image_observations,
                    env_args=condition.env_args,
                    perturbation=condition.perturbation,
                ) as simulator,
            ):
                if seed == task.seeds[0]:
                    validate_spaces(spec, simulator, "the condition")
                trial = _play_trial(agent, spec, simulator, task, seed, check_deadline)
            # An error in `close` belongs to this seed, which must then have no trial.
            trials.append(trial)
        except _DeadlineError:
            break
        except (Exception, SystemExit) as error:
            error_text = describe_simulator_error(seed, error)
            break
    return TrialBatch(trials, error_text, time.monotonic() - start_time)


def read_trial(episode: Episode, info: EpisodeInfo, agent: AgentEntry) -> Trial:
    """Summarise a stored episode. `info` is the catalog's, which has the `ending` that old headers lack."""
    steps = list_kept_steps(len(episode))
    states = {
        part.key: episode.read_state_part(part, steps) for part in episode.parts if part.kind != "image"
    }
    definition = agent.judge and agent.judge.definition
    return build_trial(info, episode.parts, states, episode.scalars)._replace(
        is_stored=True, matches_definition=definition.matches.get(info.id) if definition else None
    )


def _play_trial(
    agent: Agent,
    spec: AgentSpec,
    simulator: Simulator,
    task: TrialTask,
    seed: int,
    on_step: Callable[[], None],
) -> Trial:
    from rlvisitor.analysis.envs.rollout import iter_time_steps, seed_global_rngs

    agent_id, condition = task.variant
    with ExitStack() as stack:
        # Only a success definition needs every signal of every step.
        writer = directory = None
        if task.definition:
            directory = Path(stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)))
            writer = EpisodeWriter(directory / "partial", directory, agent_id, spec.observation)
            stack.callback(writer.discard)
        time_steps = iter_time_steps(
            agent,
            simulator,
            writer,
            seed=seed,
            greedy=bool(condition.greedy),
            max_steps=condition.step_cap,
            frames="none",
            masked=spec.uses_action_masks,
        )
        with seed_global_rngs(seed):
            trial, episode_end = _summarise_time_steps(time_steps, spec, task.variant, seed, on_step)
        if not (writer and directory and task.definition):
            return trial
        writer.finish("trial", episode_end, seed=seed, greedy=condition.greedy)
        with closing(EpisodeFile(directory / "trial.zip")) as file:
            query, episode = parse_definition(task.definition), Episode(file, 0)
            entry = AgentEntry(agent_id, spec, 0, AgentNotes(), (episode.info,))
            steps = EpisodeSteps(
                episode.info, entry, read_selected_columns(episode, spec.action, query.columns)
            )
            return trial._replace(matches_definition=evaluate_definition(query, [steps])[episode.info.id])


def _summarise_time_steps(
    time_steps: Generator[TimeStep, None, EpisodeEnd],
    spec: AgentSpec,
    variant: Variant,
    seed: int,
    on_step: Callable[[], None],
) -> tuple[Trial, EpisodeEnd]:
    time_step = next(time_steps)
    kept_steps, rewards, metrics = [time_step], [], []
    try:
        while True:
            time_step = next(time_steps)
            rewards.append(time_step.reward)
            metrics.append(time_step.metrics)
            if len(kept_steps) <= EARLY_STEP_COUNT:
                kept_steps.append(time_step)
            on_step()
    except StopIteration as stop:
        episode_end: EpisodeEnd = stop.value
    scalars = {"reward": np.array(rewards)} | {
        key: np.array([row.get(key, np.nan) for row in metrics], np.float64) for key in set().union(*metrics)
    }
    states = {
        part.key: np.array(
            [
                step.state[part.key]
                if part.key in step.state
                else part.get_last_frame(step.observation[part.key])
                for step in (*kept_steps, time_step)
            ]
        )
        for part in spec.observation
        if part.kind != "image"
    }
    info = EpisodeInfo(
        id=make_episode_id(variant.agent_id, f"trial-{seed}"),
        agent=variant.agent_id,
        seed=seed,
        greedy=variant.condition.greedy,
        env_args=normalise_env_args(spec, variant.condition.env_args),
        perturbation=variant.condition.perturbation,
        **summarise_rewards(scalars),
        **episode_end._asdict(),
    )
    return build_trial(info, spec.observation, states, scalars), episode_end
