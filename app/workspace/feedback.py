"""Learning from evaluative feedback, and correcting stored agents."""

# `inspect.signature` must not evaluate the annotations that are imported only for type checking.
# `inspect.signature` must not evaluate the annotations that are imported only for type checking.
from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.labels import Span
from rlvisitor.app.workflows.common.validation import IdLike, get_id, reject_unknown_options, validate_options
from rlvisitor.app.workflows.feedback.correction import (
    CorrectionOptions,
    CorrectionResult,
    correct_agent,
    resolve_spans,
)
from rlvisitor.app.workflows.feedback.results import (
    FeedbackSessionSummary,
    build_feedback_frame,
    save_feedback,
    summarise_session,
)
from rlvisitor.app.workflows.feedback.simulated_training import (
    SimulatedTrainingOptions,
    compare_methods,
    save_session_policy,
    train_with_simulated_feedback,
)
from rlvisitor.app.workflows.recording.env_references import create_env_reference
from rlvisitor.app.workspace.arguments import expand_path
from rlvisitor.app.workspace.base import WorkspaceBase
from rlvisitor.cache.repositories.feedback_sessions import FeedbackSessionRepository

if TYPE_CHECKING:
    import pandas as pd

if TYPE_CHECKING:
    from rlvisitor.app.workflows.recording.in_process import EnvSource


class FeedbackMethods(WorkspaceBase):
    """The methods of `Workspace` for feedback sessions, which the API calls lessons."""

    @reject_unknown_options
    def teach(
        self,
        env: EnvSource = "",
        method: str = "tamer",
        *,
        trainer: IdLike | None = None,
        start: IdLike | None = None,
        episodes: int | None = None,
        delay: int = 2,
        frequency: float = 0.5,
        errors: float = 0,
        invert: bool = False,
        ignore_delay: bool = False,
        earliest: float = 0.2,
        latest: float = 0.8,
        rate: float | None = None,
        influence: float | None = None,
        seed: int = 0,
    ) -> FeedbackSessionSummary:
        """Train a policy from a simulated trainer's feedback, and store it as an agent.

        Args:
            env: The environment, as for `record`. Defaults to that of `start`, or else of `trainer`.
            method: "tamer", "coach", "sarsa", or a combination of TAMER and RL: "shaping", "biasing",
                "sharing" or "augmenting".
            trainer: The agent whose actions the simulated trainer approves. In Gridworld it defaults to the
                shortest path.
            start: The agent to start from. By default the policy is untrained.
            episodes: The number of training episodes. Defaults to 20, or 100 for COACH.
            delay: The number of steps between an action and the trainer's feedback on it.
            frequency: The fraction of steps that get feedback.
            errors: The fraction of feedback that is wrong.
            invert: Whether to swap positive and negative feedback.
            ignore_delay: Whether to credit feedback to the latest step.
            earliest: The shortest delay of human feedback that gets credit, in seconds.
            latest: The longest delay of human feedback that gets credit, in seconds.
            rate: The learning rate α. Defaults to 0.2, or 0.5 for COACH.
            influence: The weight β of the feedback, for methods that also learn from the reward.
            seed: The random seed.

        Returns:
            The feedback session, with its `id`, its episodes' `returns` and the id of the stored `agent`.

        Raises:
            VisitorError: If an option is invalid, or the environment or an agent is unsupported.
        """
        options = validate_options(
            SimulatedTrainingOptions,
            env=create_env_reference(env),
            method=method,
            trainer=trainer,
            start=start,
            episodes=episodes,
            delay=delay,
            frequency=frequency,
            errors=errors,
            invert=invert,
            ignore_delay=ignore_delay,
            earliest=earliest,
            latest=latest,
            rate=rate,
            influence=influence,
            seed=seed,
        )
        return train_with_simulated_feedback(self.store, options, self.progress, self._trust)

    @reject_unknown_options
    def race(
        self,
        env: EnvSource = "",
        *,
        trainer: IdLike | None = None,
        start: IdLike | None = None,
        episodes: int | None = None,
        delay: int = 2,
        frequency: float = 0.5,
        errors: float = 0,
        invert: bool = False,
        ignore_delay: bool = False,
        earliest: float = 0.2,
        latest: float = 0.8,
        rate: float | None = None,
        seed: int = 0,
        method: str = "tamer",
        influence: float | None = None,
    ) -> list[FeedbackSessionSummary]:
        """Run every method of `teach` with the same simulated trainer. No agent is stored.

        Args:
            env: The environment, as for `record`. Defaults to that of `start`, or else of `trainer`.
            trainer: The agent whose actions the simulated trainer approves.
            start: The agent to start from.
            episodes: The number of training episodes for each method. Defaults to 20.
            delay: The number of steps between an action and the trainer's feedback on it.
            frequency: The fraction of steps that get feedback.
            errors: The fraction of feedback that is wrong.
            invert: Whether to swap positive and negative feedback.
            ignore_delay: Whether to credit feedback to the latest step.
            earliest: The shortest delay of human feedback that gets credit, in seconds.
            latest: The longest delay of human feedback that gets credit, in seconds.
            rate: The learning rate α. Each method has its own default.
            seed: The random seed.
            method: Validated as for `teach`, but unused, since every method is run.
            influence: Validated as for `teach`, but unused: each method uses its default.

        Returns:
            A feedback session for each method. After a `KeyboardInterrupt`, those that had started.

        Raises:
            VisitorError: If an option is invalid, or the environment or an agent is unsupported.
        """
        options = validate_options(
            SimulatedTrainingOptions,
            env=create_env_reference(env),
            method=method,
            trainer=trainer,
            start=start,
            episodes=episodes,
            delay=delay,
            frequency=frequency,
            errors=errors,
            invert=invert,
            ignore_delay=ignore_delay,
            earliest=earliest,
            latest=latest,
            rate=rate,
            influence=influence,
            seed=seed,
        )
        return compare_methods(self.store, options, self.progress, self._trust)

    def lessons(self) -> list[FeedbackSessionSummary]:
        """List the stored feedback sessions, including those of corrections.

        Returns:
            The sessions, oldest first.
        """
        specs = FeedbackSessionRepository(self.store).list_specs()
        return [summarise_session(self.store, spec) for spec in specs]

    def keep(self, lesson: IdLike) -> FeedbackSessionSummary:
        """Store the current policy of a feedback session as an agent.

        Args:
            lesson: The feedback session.

        Returns:
            The session, with the id of the stored `agent`.

        Raises:
            VisitorError: If the session does not exist, or its base agent or trainer was deleted.
        """
        return save_session_policy(self.store, get_id(lesson), self.progress, self._trust)

    def feedback(self, lesson: IdLike | None = None, out: str | Path | None = None) -> pd.DataFrame:
        """Return the stored feedback as a table.

        Args:
            lesson: The feedback session. Defaults to all of them.
            out: A .parquet or .csv file to also save the table to.

        Returns:
            One row for each step that was credited with feedback.

        Raises:
            VisitorError: If the session does not exist, or `out` has another suffix.
        """
        table = build_feedback_frame(self.store, get_id(lesson or ""))
        if out:
            save_feedback(table, expand_path(out))
        return table

    @reject_unknown_options
    def correct(
        self,
        agent_id: IdLike,
        steps: Mapping[str, Sequence[Span]] | None = None,
        *,
        label: str | None = None,
        finding: str | None = None,
        link: str = "",
        feedback: str = "bad",
        instead: str | None = None,
        author: str = "",
        lesson: str | None = None,
    ) -> CorrectionResult:
        """Train a copy of an agent with feedback on some of its recorded steps, and store the copy.

        Select the steps either with `steps`, or with any of `label`, `finding` and `link`.

        Args:
            agent_id: The agent.
            steps: The (start, end) ranges of steps by episode id. `end` is exclusive.
            label: The name of a label whose steps to select.
            finding: A kind of finding whose steps to select.
            link: A link to Explore whose selection to use.
            feedback: "bad" or "good".
            instead: The name of the action that the agent should take at those steps.
            author: The name that is stored with the feedback.
            lesson: The id of the feedback session to create, "lesson-" and up to 40 lowercase letters or
                digits. Defaults to a random one.

        Returns:
            The ids of the corrected `agent` and of the `lesson`, and how its actions changed on the selected
            steps (`obeyed`) and on others (`changed_elsewhere`).

        Raises:
            VisitorError: If the steps are selected in both ways or in neither, an option is invalid, or the
                agent cannot be corrected.
        """
        if (steps is None) != bool(label or finding or link):
            raise VisitorError(
                "Select the steps either by their ranges (`steps`), or by `label`, `finding` or `link`."
            )
        if steps is None:
            steps = resolve_spans(self._cache, get_id(agent_id), label, finding, link)
        options = validate_options(
            CorrectionOptions,
            agent=agent_id,
            steps=steps,
            feedback=feedback,
            instead=instead,
            author=author,
            **({} if lesson is None else {"lesson": lesson}),
        )
        return correct_agent(self.store, options, self.progress, self._trust)
