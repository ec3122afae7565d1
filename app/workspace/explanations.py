"""Attributions and counterfactual states."""

from pathlib import Path

from rlvisitor.analysis.explanations.methods import Attribution
from rlvisitor.app.workflows.common.corruption_retry import retry_without_corrupt_files
from rlvisitor.app.workflows.common.validation import IdLike, get_id, validate_options
from rlvisitor.app.workflows.explanations.attribution import explain_step
from rlvisitor.app.workflows.explanations.counterfactuals import (
    Counterfactual,
    StepRef,
    find_counterfactual,
    run_counterfactual_batch,
    train_agent_generator,
)
from rlvisitor.app.workspace.arguments import expand_path
from rlvisitor.app.workspace.base import WorkspaceBase


class ExplanationMethods(WorkspaceBase):
    """The methods of `Workspace` that explain single actions."""

    def explain(
        self,
        episode_id: IdLike,
        t: int,
        method: str | None = None,
        target: str | None = None,
        out: str | Path | None = None,
    ) -> Attribution:
        """Attribute an action or the value estimate to the features of one observation.

        Args:
            episode_id: The episode.
            t: The step's index, from 0.
            method: "grad-cam", "grad-cam-advantage", "grad-cam-signed", "integrated-gradients",
                "perturbation" or "sarfa". Defaults to Grad-CAM for images and integrated gradients otherwise.
            target: An action's name, or "value". Defaults to the action taken.
            out: A .npy, .npz or .png file to also save the result to.

        Returns:
            The attribution. Its `parts` has an array for each key of a Dict observation, or else one for "".

        Raises:
            VisitorError: If the agent has no network, `t` is out of range, or `method` or `target` is
                unknown or does not apply to the agent.
        """
        episode_id = get_id(episode_id)
        attribution = explain_step(self.store, episode_id, t, method, target, self._trust)
        if out:
            from rlvisitor.app.presenters.attribution import save_attribution

            save_attribution(self.store, episode_id, t, attribution, expand_path(out))
        return attribution

    def counterfactual(
        self,
        episode_id: IdLike,
        t: int,
        target: str | None = None,
        sharpen: bool = True,
        out: str | Path | None = None,
    ) -> Counterfactual:
        """Search for the smallest change to a state that makes the agent choose another action.

        Args:
            episode_id: The episode.
            t: The step's index, from 0.
            target: The name of that action. Defaults to the agent's second choice.
            sharpen: For images, whether to fill the changed regions with recorded pixels.
            out: For images, a .png file to save the original, the counterfactual and their difference to.

        Returns:
            The counterfactual. Its `valid` tells whether the agent chooses `target` in the changed state.

        Raises:
            VisitorError: If the agent does not support counterfactuals, `t` is out of range, or `target` is
                unknown.
        """
        agent = self._get_agent(self.store.open_episode(get_id(episode_id)).info.agent)
        step = validate_options(StepRef, episode=episode_id, t=t)
        counterfactual = find_counterfactual(self.store, agent, step, target, self._trust, sharpen)
        if out:
            from rlvisitor.app.presenters.counterfactuals import save_counterfactual_image

            save_counterfactual_image(counterfactual, agent, expand_path(out))
        return counterfactual

    @retry_without_corrupt_files
    def counterfactuals(
        self,
        agent_id: IdLike,
        sample: int = 20,
        out: str | Path | None = None,
        *,
        preferred: str | None = None,
        target: str | None = None,
        seed: int = 0,
        sharpen: bool = True,
        condition: str | None = None,
    ) -> list[Counterfactual]:
        """Search for counterfactuals of randomly sampled recorded states.

        For an agent with image observations and no generator, one is trained first, which takes minutes.

        Args:
            agent_id: The agent.
            sample: The number of states.
            out: An .npz file to also save the results to.
            preferred: An action's name. If given, only states in which the agent prefers it are sampled.
            target: The name of the action to induce. Defaults to a random other action for each state.
            seed: The random seed.
            sharpen: For images, whether to fill the changed regions with recorded pixels.
            condition: The condition whose states are sampled. Defaults to the agent's default one.

        Returns:
            The result for each state, including failed searches.

        Raises:
            VisitorError: If the agent does not support counterfactuals, or an argument is invalid.
        """
        agent = self._get_agent(agent_id)
        output_path = expand_path(out) if out else None
        return run_counterfactual_batch(
            self.store,
            agent,
            sample,
            preferred,
            target,
            seed,
            sharpen,
            output_path,
            self.progress,
            self._trust,
            condition,
        )

    @retry_without_corrupt_files
    def generator(self, agent_id: IdLike, minutes: float | None = None) -> int:
        """Train and store an agent's generator of counterfactual images, replacing any existing one.

        Args:
            agent_id: The agent.
            minutes: The training time. The default depends on the recorded episodes, and is at most 9.

        Returns:
            The number of states that it was trained on.

        Raises:
            VisitorError: If the agent has no image observations, or does not support counterfactuals.
        """
        agent = self._get_agent(agent_id)
        return train_agent_generator(self.store, agent, minutes, self.progress, self._trust)
