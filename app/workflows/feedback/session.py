"""A running feedback session. Its state is a replay of its journal, so any process can continue it."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Literal

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.episode import DEFAULT_STEP_CAP
from rlvisitor.analysis.core.errors import VisitorError, wrap_load_errors
from rlvisitor.analysis.envs.builtin_ids import GRIDWORLD_ENV_ID
from rlvisitor.analysis.envs.registry import is_exactly_replayable
from rlvisitor.analysis.envs.rollout import iter_time_steps, seed_global_rngs
from rlvisitor.analysis.envs.simulator import Simulator, TimeStep
from rlvisitor.analysis.feedback.agent import FeedbackAgentConfig, serialise_agent
from rlvisitor.analysis.feedback.coach import Coach
from rlvisitor.analysis.feedback.credit import UniformDelay
from rlvisitor.analysis.feedback.features import FeatureMap
from rlvisitor.analysis.feedback.methods import METHODS
from rlvisitor.analysis.feedback.online_learner import DisplayInterval, OnlineLearner
from rlvisitor.analysis.feedback.simulated_trainer import (
    AgentOracle,
    SimulatedTrainer,
    is_shortest_path_action,
)
from rlvisitor.app.workflows.common.policy_loading import (
    add_policy,
    load_cached_network,
    load_cached_normaliser,
)
from rlvisitor.app.workflows.feedback.session_setup import (
    FIRST_SEED,
    SHORTEST_PATH,
    VECTOR_STEP_CAP,
    FeedbackSessionOptions,
    build_feature_extractor,
)
from rlvisitor.cache.repositories.feedback_sessions import (
    ActionsEvent,
    EpisodeEndEvent,
    FeedbackEvent,
    FeedbackSessionRepository,
    Journal,
    JournalEvent,
    JournalGap,
    PolicySavedEvent,
    StepCredit,
    StepPosition,
    UndoEvent,
)
from rlvisitor.cache.store import Store

MAX_STEPS = 1_000_000
UNDO_DEPTH = 100


class FeedbackSession:
    """An environment, an online learner and the journal that records their actions and feedback.

    Changes reach the journal only if they are made inside `transaction`.

    Attributes:
        episode: The index of the current episode.
        t: The number of steps taken in the current episode.
        time_step: The result of the latest step or reset.
        feedback_counts: The number of feedback events that are not undone, by value (1 or −1).
        gap_count: The number of corrupt journal lines that were skipped.
    """

    def __init__(self, store: Store, session_id: str, render_frames: bool, trust: bool = False) -> None:
        repository = FeedbackSessionRepository(store)
        self._store, self.spec = store, repository.load_spec(session_id)
        if not self.spec.is_online:
            raise VisitorError(
                f"{self.spec.title} is a correction of recorded steps, and cannot be continued."
            )
        self.options = options = FeedbackSessionOptions.model_validate(self.spec.options)
        stored_ids = {agent.id for agent in store.load_catalog().agents}
        for role, agent_id in (("base agent", options.start), ("trainer", options.trainer)):
            if agent_id and agent_id != SHORTEST_PATH and agent_id not in stored_ids:
                raise self._build_resume_error(f"its {role}, {agent_id}, is no longer in the workspace")
        self._journal = Journal(store, session_id)
        self._feature_parameters = repository.load_features(session_id)
        self.online_learner = self._build_online_learner(trust)
        self._trainer = _build_simulated_trainer(store, options, trust)
        with wrap_load_errors(self.spec.agent.env.id):
            normaliser = load_cached_normaliser(store, options.start) if options.start else None
            self.simulator = Simulator.from_config(self.spec.agent.env, normaliser, trust, render_frames)
        self._pending_events: list[JournalEvent] = []
        self._undo_stack: deque[tuple[FeedbackEvent, Array | float]] = deque(maxlen=UNDO_DEPTH)
        self._processed_keys: set[str] = set()
        self._time_steps = self._iterate_time_steps(0)
        self.gap_count = 0
        # Whether a gap came after the last known position, and whether the journal's episode was abandoned.
        self._follows_gap = self._is_skipping = False
        self.feedback_counts = {1: 0, -1: 0}
        self.episode = self.t = self._simulated_feedback = 0
        self.episode_return, self.is_episode_over = 0.0, False
        self.time_step = next(self._time_steps)

    def replay_journal(self) -> None:
        """Replay new events without holding the lock, so that a long replay blocks no other client."""
        with self._journal.acquire_lock():
            events = self._journal.read_new_events()
        self._replay_events(events)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Lock the journal and replay its new events, then append the events that occur in the block."""
        with self._journal.acquire_lock():
            self._replay_events(self._journal.read_new_events())
            self._pending_events.clear()
            yield
            self._journal.append(self._pending_events)

    def advance(self) -> FeedbackEvent | None:
        """Take one step, or reset after an episode's end, and return any simulated feedback."""
        if self.online_learner.step_count >= MAX_STEPS:
            raise VisitorError(
                f"A feedback session is limited to {MAX_STEPS:,} steps. Save its policy, and start a new "
                "session from that agent."
            )
        self.time_step = next(self._time_steps)
        if not (self.t and self._simulated_feedback):
            return None
        step_count = self.online_learner.step_count
        delay_steps = 0 if self.options.ignore_delay else self.options.delay
        # The simulated delay is known exactly, so one step receives all the credit.
        credits = self._assign_credits(
            [DisplayInterval(step_count - 1 - delay_steps, 1, 0)], UniformDelay(0, 1)
        )
        value: Literal[-1, 1] = 1 if self._simulated_feedback > 0 else -1
        event = FeedbackEvent(id=str(step_count), value=value, simulated=True, credits=credits)
        self._apply_feedback(event)
        return event

    def add_feedback(
        self, key: str, value: Literal[-1, 1], intervals: Iterable[DisplayInterval], author: str = ""
    ) -> None:
        """Learn from human feedback.

        Args:
            key: The idempotency key. A repeated call with the same key has no effect.
            value: 1 for positive feedback, or −1 for negative.
            intervals: When each recent step was displayed, in seconds before the feedback.
            author: The name of the user.
        """
        if key not in self._processed_keys:
            credits = self._assign_credits(
                intervals, UniformDelay(self.options.earliest, self.options.latest)
            )
            self._apply_feedback(FeedbackEvent(id=key, value=value, author=author, credits=credits))

    @property
    def last_human_feedback(self) -> FeedbackEvent | None:
        """The latest human feedback that can still be undone."""
        return self._undo_stack[-1][0] if self._undo_stack else None

    def undo(self, key: str = "") -> None:
        """Revert `last_human_feedback`. A repeated call with the same non-empty `key` has no effect."""
        if key and key in self._processed_keys:
            return
        self._processed_keys.add(key)
        feedback_id = self.last_human_feedback.id if self.last_human_feedback else ""
        self._pending_events.append(UndoEvent(id=feedback_id, key=key))
        self._revert_feedback(feedback_id)

    def save_policy(self) -> str:
        """Store the current policy as an agent, and return its id."""
        store, base_id, learner = self._store, self.options.start, self.online_learner.learner
        config = FeedbackAgentConfig(
            base=base_id and store.read_agent_spec(base_id).kind, softmax=isinstance(learner, Coach)
        )
        base_files = store.read_agent_files(base_id) if base_id else {}
        files = serialise_agent(config, self._feature_parameters, learner.get_head_weights(), base_files)
        step_count = self.online_learner.step_count
        agent_id = add_policy(
            store,
            self.spec.agent,
            files,
            run=self.spec.title,
            name=f"{step_count:,} steps",
            training_step=step_count,
        )
        self._pending_events.append(PolicySavedEvent(agent=agent_id))
        return agent_id

    def _build_online_learner(self, trust: bool) -> OnlineLearner:
        options, method = self.options, METHODS[self.options.method]
        extractor = build_feature_extractor(self._store, self.spec.agent, options, trust)
        feature_map = FeatureMap(self._feature_parameters)
        influence = method.influence if options.influence is None else options.influence
        learner = method.create_learner(
            feature_map.fourier_output_size or extractor.table_size,
            len(self.spec.agent.action.names),
            options.rate or method.learning_rate,
            options.seed,
            **({} if influence is None else {"influence": influence}),
        )
        return OnlineLearner(extractor, feature_map, learner, method.trace_decay)

    def _iterate_time_steps(self, first_episode: int) -> Iterator[TimeStep]:
        """Yield every reset and step from `first_episode` on, updating the session's state."""
        agent_spec = self.spec.agent
        default_limit = DEFAULT_STEP_CAP if agent_spec.has_image_observations else VECTOR_STEP_CAP
        step_limit = self.simulator.step_limit or default_limit
        is_replayable = is_exactly_replayable(agent_spec.env) or agent_spec.env.id == GRIDWORLD_ENV_ID
        for self.episode in count(first_episode):
            seed = FIRST_SEED + self.options.seed * MAX_STEPS + self.episode
            self.episode_return = 0.0
            time_steps = iter_time_steps(
                self.online_learner,
                self.simulator,
                None,
                seed=seed,
                greedy=True,
                max_steps=step_limit,
                frames="none",
            )
            for self.t, time_step in enumerate(
                time_steps if is_replayable else _seed_each_step(time_steps, seed)
            ):
                self.is_episode_over = time_step.terminated or time_step.truncated or self.t == step_limit
                if self.t:
                    self._process_step(time_step)
                yield time_step

    def _process_step(self, time_step: TimeStep) -> None:
        """Pass a step's result to the trainer and the learner, and queue its journal events."""
        online_learner, previous = self.online_learner, self.time_step
        step = online_learner.get_step(online_learner.step_count - 1)
        assert step
        if self._trainer:
            parts = self.spec.agent.observation
            last_frames = {part.key: part.get_last_frame(previous.observation[part.key]) for part in parts}
            self._simulated_feedback = self._trainer.get_feedback(
                last_frames | previous.state, step.t, step.action
            )
        self.episode_return += time_step.reward
        online_learner.learner.on_reward(time_step.reward)
        events = self._pending_events
        if events and isinstance(last_event := events[-1], ActionsEvent):
            events[-1] = ActionsEvent(actions=(*last_event.actions, step.action), start=last_event.start)
        else:
            start = StepPosition(online_learner.step_count - 1, step.episode, step.t)
            events.append(ActionsEvent(actions=(step.action,), start=start))
        if self.is_episode_over:
            online_learner.end_episode(None if time_step.terminated else time_step.observation)
            events.append(
                EpisodeEndEvent(steps=online_learner.step_count, episode_return=self.episode_return)
            )

    def _assign_credits(
        self, intervals: Iterable[DisplayInterval], delay: UniformDelay
    ) -> tuple[StepCredit, ...]:
        return tuple(
            StepCredit(step_index, step.episode, step.t, step.action, credit)
            for step_index, credit in self.online_learner.assign_credit(intervals, delay).items()
            if (step := self.online_learner.get_step(step_index))
        )

    def _apply_feedback(self, event: FeedbackEvent) -> None:
        credits = {entry.step: entry.credit for entry in event.credits}
        update = self.online_learner.apply_feedback(event.value, credits)
        self.feedback_counts[event.value] += 1
        if not event.simulated:
            self._processed_keys.add(event.id)
            self._undo_stack.append((event, update))
        self._pending_events.append(event)

    def _revert_feedback(self, feedback_id: str) -> None:
        """Revert by id instead of by position, because the line of a feedback or an undo may be corrupt."""
        for index, (event, update) in enumerate(self._undo_stack):
            if event.id == feedback_id:
                del self._undo_stack[index]
                self.online_learner.learner.weights -= update
                self.feedback_counts[event.value] -= 1
                return

    def _replay_events(self, events: list[JournalEvent]) -> None:
        self._journal.warn_about_gaps(events)
        for event in events:
            self._replay_event(event)

    def _replay_event(self, event: JournalEvent) -> None:
        match event:
            case ActionsEvent():
                self._replay_actions(event)
            case FeedbackEvent():
                self._apply_feedback(event)
            case UndoEvent():
                self._processed_keys.add(event.key)
                self._revert_feedback(event.id)
            case EpisodeEndEvent():
                self._replay_episode_end(event)
            case JournalGap():
                self.gap_count += 1
                self._follows_gap = True

    def _replay_actions(self, event: ActionsEvent) -> None:
        """Replay the actions. If a gap held actions, the rest of that episode is unknown, and is skipped."""
        online_learner, start = self.online_learner, event.start
        if start is None and self._follows_gap:
            self._skip_to(self._resume_episode, online_learner.step_count + len(event.actions))
            return
        next_t = 0 if self.is_episode_over else self.t
        if start and start != (online_learner.step_count, online_learner.episode, next_t):
            if not self.gap_count:
                raise self._build_divergence_error()
            if start.t:
                self._skip_to(start.episode + 1, start.step + len(event.actions))
                return
            self._skip_to(start.episode, start.step)
        self._follows_gap = self._is_skipping = False
        online_learner.forced_actions += event.actions
        while online_learner.forced_actions:
            self.time_step = next(self._time_steps)
            self._pending_events.clear()

    def _replay_episode_end(self, event: EpisodeEndEvent) -> None:
        if self._is_skipping or (self._follows_gap and event.steps != self.online_learner.step_count):
            self._skip_to(self._resume_episode, event.steps)
        elif not (self.is_episode_over and np.isclose(self.episode_return, event.episode_return)):
            raise self._build_divergence_error()
        self._follows_gap = self._is_skipping = False

    @property
    def _resume_episode(self) -> int:
        """The episode after the journal's abandoned one. While skipping, the learner is already there."""
        return self.online_learner.episode if self._is_skipping else self.online_learner.episode + 1

    def _skip_to(self, episode: int, step_count: int) -> None:
        """Continue at the reset of `episode`, with `step_count` steps taken."""
        if self.t and not self.is_episode_over:
            self.online_learner.end_episode(self.time_step.observation)
        self.online_learner.skip_to(episode, step_count)
        if (self.episode, self.t) != (episode, 0):
            self._time_steps = self._iterate_time_steps(episode)
            self.time_step = next(self._time_steps)
        self._is_skipping = True

    def _build_divergence_error(self) -> VisitorError:
        return self._build_resume_error(f"the replay of {self.spec.agent.env.id} diverges from the journal")

    def _build_resume_error(self, reason: str) -> VisitorError:
        return VisitorError(
            f"{self.spec.title} cannot be continued: {reason}. Its feedback can still be exported."
        )


def _seed_each_step(time_steps: Iterator[TimeStep], seed: int) -> Iterator[TimeStep]:
    """Seed the global RNGs for each step, since both the environment and other code may use them."""
    rng = np.random.default_rng([seed, 7])
    while True:
        with seed_global_rngs(int(rng.integers(2**32))):
            time_step = next(time_steps, None)
        if time_step is None:
            return
        yield time_step


def _build_simulated_trainer(
    store: Store, options: FeedbackSessionOptions, trust: bool
) -> SimulatedTrainer | None:
    if not (trainer_id := options.trainer):
        return None
    oracle = (
        is_shortest_path_action
        if trainer_id == SHORTEST_PATH
        else AgentOracle(
            load_cached_network(store, trainer_id, trust),
            store.read_agent_spec(trainer_id),
            load_cached_normaliser(store, trainer_id),
        )
    )
    error_rate = 1 - options.errors if options.invert else options.errors
    return SimulatedTrainer(oracle, options.delay, options.frequency, error_rate, options.seed)
