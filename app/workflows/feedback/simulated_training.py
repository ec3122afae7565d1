"""Training with a simulated trainer, and saving a session's policy as a recorded agent."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from pydantic import Field
from threadpoolctl import threadpool_limits

from rlvisitor.analysis.core.condition_group import ConditionGroup
from rlvisitor.analysis.core.conditions import normalise_env_args
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.analysis.core.progress import Progress, ignore_progress
from rlvisitor.analysis.envs.builtin_ids import GRIDWORLD_ENV_ID
from rlvisitor.analysis.feedback.methods import METHODS
from rlvisitor.app.workflows.common.simulators import create_simulator
from rlvisitor.app.workflows.feedback.results import FeedbackSessionSummary, summarise_session
from rlvisitor.app.workflows.feedback.session_setup import (
    SHORTEST_PATH,
    VECTOR_STEP_CAP,
    FeedbackSessionOptions,
    create_session,
    resolve_session_env,
)
from rlvisitor.app.workflows.recording.episode_tasks import AgentRecording
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.recording.stored_agents import record_agent_in_process, run_recordings
from rlvisitor.cache.repositories.feedback_sessions import FeedbackSessionRepository
from rlvisitor.cache.store import Store

RECORDED_EPISODES = 10
STEPS_PER_TRANSACTION = 500


class SimulatedTrainingOptions(FeedbackSessionOptions):
    """The options of a session that runs for a fixed number of episodes."""

    episodes: int | None = Field(None, ge=1, le=100_000)
    """Defaults to the method's `default_episodes`."""


class _ExplicitSeedOptions(RecordOptions):
    explicit_seeds: tuple[int, ...]

    @property
    def seeds(self) -> Sequence[int]:
        return self.explicit_seeds


def train_with_simulated_feedback(
    store: Store,
    options: SimulatedTrainingOptions,
    progress: Progress = ignore_progress,
    trust: bool = False,
    save_agent: bool = True,
) -> FeedbackSessionSummary:
    """Run a new session with a simulated trainer and, if `save_agent`, save and record its policy.

    A `KeyboardInterrupt` ends the training early. The policy learnt until then is still saved.
    """
    trainer = options.trainer
    if not trainer:
        if resolve_session_env(store, options, trust).id != GRIDWORLD_ENV_ID:
            raise VisitorError(
                f"`trainer` must be an agent, except in {GRIDWORLD_ENV_ID}. To give feedback yourself, "
                "use the Teach page."
            )
        trainer = SHORTEST_PATH
    session_options = FeedbackSessionOptions(
        **options.model_dump(exclude={"episodes"}) | {"trainer": trainer}
    )
    session_id = create_session(store, session_options, render_frames=False, trust=trust)

    from rlvisitor.app.workflows.feedback.session import FeedbackSession

    session = FeedbackSession(store, session_id, render_frames=False, trust=trust)
    method = METHODS[options.method]
    episode_count = options.episodes or method.default_episodes
    agent_id = None
    with session.simulator, suppress(KeyboardInterrupt), threadpool_limits(1):
        while session.online_learner.episode < episode_count:
            with session.transaction():
                for _ in range(STEPS_PER_TRANSACTION):
                    session.advance()
                    if session.is_episode_over:
                        break
                if save_agent and session.online_learner.episode == episode_count:
                    agent_id = session.save_policy()
            progress(
                f"{method.title}, episode {session.episode + 1} of {episode_count}: "
                f"{format_number(session.episode_return)}",
                session.online_learner.episode / episode_count,
            )
    if agent_id:
        record_paired_episodes(store, agent_id, options.start, {}, progress, trust)
    elif save_agent:
        save_session_policy(store, session_id, progress, trust)
    return summarise_session(store, session.spec)


def compare_methods(
    store: Store, options: SimulatedTrainingOptions, progress: Progress = ignore_progress, trust: bool = False
) -> list[FeedbackSessionSummary]:
    """Run one session of each method, with the same trainer and episode count and its default influence.

    No agents are saved. A `KeyboardInterrupt` ends the current session and skips the remaining methods.
    """
    summaries: list[FeedbackSessionSummary] = []
    episode_count = options.episodes or METHODS["tamer"].default_episodes

    def report_progress(message: str, fraction: float) -> None:
        progress(message, (len(summaries) + fraction) / len(METHODS))

    for method in METHODS:
        method_options = options.model_copy(
            update={"method": method, "episodes": episode_count, "influence": None}
        )
        summaries.append(
            train_with_simulated_feedback(store, method_options, report_progress, trust, save_agent=False)
        )
        if len(summaries[-1].returns) < episode_count:
            break
    return summaries


def save_session_policy(
    store: Store, session_id: str, progress: Progress = ignore_progress, trust: bool = False
) -> FeedbackSessionSummary:
    """Replay a session's journal, save the resulting policy as an agent, and record that agent."""
    from rlvisitor.app.workflows.feedback.session import FeedbackSession

    progress("Replaying the session", 0)
    session = FeedbackSession(store, session_id, render_frames=False, trust=trust)
    with session.simulator, threadpool_limits(1):
        session.replay_journal()
        with session.transaction():
            agent_id = session.save_policy()
    record_paired_episodes(store, agent_id, session.options.start, {}, progress, trust)
    return summarise_session(store, FeedbackSessionRepository(store).load_spec(session_id))


def record_paired_episodes(
    store: Store,
    agent_id: str,
    original_id: str | None,
    rated_step_counts: Mapping[str, int],
    progress: Progress,
    trust: bool,
) -> None:
    """Record an agent in a condition of the original and on its seeds, for a paired comparison.

    The condition is the one with the most steps in `rated_step_counts`, which is by episode id, or else the
    default one. At most `RECORDED_EPISODES` are recorded, starting with the seeds of the rated episodes.
    Without an original that has seeded episodes, the seeds count from 0.
    """
    spec = store.read_agent_spec(agent_id)
    if original_id and (group := _select_reference_group(store, original_id, rated_step_counts)):
        references = sorted(group.episodes, key=lambda info: info.id not in rated_step_counts)
        seeds = [*dict.fromkeys(info.seed for info in references if info.seed is not None)][
            :RECORDED_EPISODES
        ]
        options: RecordOptions = _ExplicitSeedOptions(
            explicit_seeds=seeds,
            episodes=len(seeds),
            greedy=group.condition.greedy,
            max_steps=group.condition.step_cap,
        )
        env_args = normalise_env_args(spec, group.condition.env_args)
        perturbation = group.condition.perturbation
    else:
        options, env_args, perturbation = RecordOptions(episodes=RECORDED_EPISODES), None, None
        if not spec.has_image_observations:
            with create_simulator(store, agent_id, trust=trust, enable_rendering=False) as simulator:
                max_steps = None if simulator.step_limit else VECTOR_STEP_CAP
            options = options.model_copy(update={"max_steps": max_steps})
    progress("Recording the agent", 0)
    if spec.has_image_observations:
        run_recordings(
            store, [AgentRecording(agent_id, options, env_args, perturbation)], options, {}, progress, trust
        )
    else:
        with threadpool_limits(1):
            record_agent_in_process(store, agent_id, options, trust, env_args, perturbation)


def _select_reference_group(
    store: Store, original_id: str, rated_step_counts: Mapping[str, int]
) -> ConditionGroup | None:
    """Return the first condition with the most rated steps, among those that have seeded episodes."""
    groups = store.load_catalog().get_agent(original_id).conditions
    return max(
        (group for group in groups if any(info.seed is not None for info in group.episodes)),
        key=lambda group: sum(rated_step_counts.get(info.id, 0) for info in group.episodes),
        default=None,
    )
