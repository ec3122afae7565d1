"""Attaching networks to imported trajectories."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.app.workflows.attachment.options import AttachOptions
from rlvisitor.app.workflows.common.validation import IdLike, get_id, reject_unknown_options, validate_options
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions
from rlvisitor.app.workspace.base import WorkspaceBase


class AttachmentMethods(WorkspaceBase):
    """The method of `Workspace` for a policy without its simulator."""

    @reject_unknown_options
    def attach(
        self,
        policy: Any,
        data: IdLike,
        *,
        inputs: str | Sequence[str] = (),
        episodes: int | None = None,
        name: str | None = None,
        statistics: str | Path | None = None,
        custom_objects: Mapping[str, Any] | str | None = None,
        activation: str | None = None,
        action_scaling: str | None = None,
        action_bounds: str | tuple[float, float] | None = None,
        action_count: int | None = None,
        pixel_max: int | None = None,
        module: str | None = None,
        outputs: str | Sequence[str] = (),
        discount: float | None = None,
        step: int | None = None,
        workers: int | None = None,
    ) -> list[AgentEntry]:
        """Evaluate a network on imported steps, for values, attribution and policy diff without a simulator.

        Each checkpoint becomes an agent with a copy of the steps. It has the data's returns and outcomes only
        if it reproduces the recorded actions. The result of a trial is issued as a warning.

        Args:
            policy: An SB3 zip, a policy file, a run's directory, "hf:OWNER/NAME", a stored agent, an SB3
                model or a torch module.
            data: The imported agent.
            inputs: The observation parts that the network receives, in order. The default is the parts with
                the network's own keys, or else the group "policy", or else all vectors in stored order.
            episodes: The number of imported episodes to use, from the first. Defaults to all.
            name: The run's name. Networks that are attached to one agent under one name form one run.
            statistics: The saved observation statistics, or "none" if the data is already normalised.
            custom_objects: As for `record`.
            activation: A state dict's activation function. By default it comes from the run's config, from
                its framework's convention, or from a trial against the recorded actions.
            action_scaling: As for `record`. Its default is found like that of `activation`.
            action_bounds: The (low, high) bounds of continuous actions, for a network that declares none.
                By default there are none, unless a trial finds them.
            action_count: The number of discrete actions, if the data lacks the last ones.
            pixel_max: As for `record`.
            module: As for `record`.
            outputs: For a torch module or a policy file, the name of each output tensor, such as "value".
            discount: For a torch module or a policy file, its discount factor.
            step: For a torch module, its training step, which orders the checkpoints of the run `name`.
            workers: The number of worker processes. Defaults to one per core, up to 8.

        Returns:
            One agent per checkpoint. `spec.attachment.agreement` is its match with the recorded actions.

        Raises:
            VisitorError: If an option is invalid, the policy cannot be read or does not fit the data, or a
                trial cannot choose a setting that the file lacks.
        """
        from rlvisitor.app.workflows.attachment.attach import attach_policy

        options = validate_options(
            AttachOptions,
            inputs=inputs,
            episodes=episodes,
            action_bounds=action_bounds,
            action_count=action_count,
            step=step,
            workers=workers,
        )
        load_options = validate_options(
            LoadOptions,
            name=name,
            statistics=statistics,
            custom_objects=custom_objects,
            activation=activation,
            action_scaling=action_scaling,
            pixel_max=pixel_max,
            module=module,
            outputs=outputs,
            discount=discount,
        )
        agent_ids = attach_policy(
            self.store, policy, get_id(data), options, load_options, self.progress, self._trust
        )
        return [self._get_agent(agent_id) for agent_id in dict.fromkeys(agent_ids)]
