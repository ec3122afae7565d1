"""Recording policies and importing trajectories."""

# `inspect.signature` must not evaluate the annotations that are imported only for type checking.
from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.importers.base import ImportOptions
from rlvisitor.app.demos import DEFAULT_DEMO, find_demo
from rlvisitor.app.workflows.common.validation import reject_unknown_options, validate_options
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions
from rlvisitor.app.workflows.recording.dispatch import dispatch_recording
from rlvisitor.app.workflows.recording.following import FollowOptions
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.recording.stored_agents import record_agents
from rlvisitor.app.workspace.agents import AgentMethods
from rlvisitor.app.workspace.arguments import drop_unset_options, expand_path, unset
from rlvisitor.app.workspace.diagnose import DiagnoseMethods

if TYPE_CHECKING:
    from rlvisitor.app.workflows.recording.in_process import EnvSource


class RecordingMethods(AgentMethods, DiagnoseMethods):
    """The methods of `Workspace` that add agents and episodes."""

    @reject_unknown_options
    def record(
        self,
        policy: Any,
        env: EnvSource | None = None,
        *,
        episodes: int = 5,
        seed: int = 0,
        max_steps: int | None = None,
        greedy: bool | None = None,
        more: bool = False,
        condition: str | None = None,
        follow: bool = False,
        idle_timeout: float | None = None,
        frames: bool = True,
        draw_now: bool = False,
        workers: int | None = None,
        scheduler: str | None = None,
        name: str | None = None,
        frame_stack: int | None = None,
        statistics: str | Path | None = None,
        env_args: Mapping[str, Any] | str | None = None,
        wrappers: Sequence[Any] | None = (),
        custom_objects: Mapping[str, Any] | str | None = None,
        logs: str | Path | Sequence[str | Path] | None = (),
        activation: str | None = None,
        action_scaling: str | None = None,
        pixel_max: int | None = None,
        module: str | None = None,
        outputs: str | Sequence[str] = unset(()),
        discount: float | None = unset(None),
        step: int | None = unset(None),
    ) -> list[AgentEntry]:
        """Run a policy in an environment, and store it as an agent with its episodes.

        Args:
            policy: An SB3 checkpoint's zip, a policy file (a state dict, TorchScript or ONNX), a run's
                directory, "hf:OWNER/NAME", a stored agent, or a list of those. Or a live policy, which runs
                in this process: an SB3 model, a torch module, or a callable from an observation to an
                action.
            env: The environment, unless the checkpoint's files name it: an id, "module:name" (with `trust`),
                a class, a factory, an instance or a vector environment. This process holds an object, so that
                every later method can run it.
            episodes: The number of episodes for each checkpoint.
            seed: The seed of the first episode. The others use `seed + 1`, `seed + 2` and so on.
            max_steps: The maximum length of an episode, in addition to the environment's own limit.
            greedy: Whether actions are deterministic. By default they are sampled on Atari and MiniGrid, and
                deterministic elsewhere.
            more: Whether to play stored agents as their episodes were played, on the seeds after their
                highest one. It excludes `seed`, `max_steps`, `greedy` and the options that load a policy.
            condition: With `more`, the name of the condition to play in. Defaults to the default condition.
            follow: Whether to keep recording the new checkpoints, runs and logs under the path `policy`,
                until `KeyboardInterrupt` or `idle_timeout`. Files that are skipped give warnings.
            idle_timeout: With `follow`, the number of seconds without a changed file after which to return.
            frames: Whether the episodes have rendered frames.
            draw_now: Whether to render and store frames that could be rendered later from a replay.
            workers: The number of worker processes. Defaults to one per core, up to 8.
            scheduler: The address of a Dask scheduler whose workers run the episodes. Not for live policies.
            name: The run's name. Live policies that are recorded under one name form one run.
            frame_stack: The `n_stack` of `VecFrameStack`, which overrides the run's config.
            statistics: The saved `VecNormalize` file, or "none" if observations were not normalised.
            env_args: Keyword arguments of the environment, added to those of the run's config. For a
                policy that the workspace already has, other arguments are a condition of that agent.
            wrappers: Wrappers such as "NAME(A=1)", innermost first, which replace those of the run's config.
            custom_objects: Importable replacements for a checkpoint's pickled objects, keyed by
                "policy_class" or a key of `policy_kwargs`. Each is a class, a function or "module:name".
            logs: One or more directories with the run's event files, progress.csv, monitor files or
                evaluations.npz, in addition to those that are found beside its checkpoints.
            activation: A state dict's activation function, such as "relu". By default it comes from the run's
                config, from its framework's convention, or from a trial.
            action_scaling: How a policy file's continuous output becomes an action: "clip", "rescale", "tanh"
                or "tanh-unscaled". Its default is found like that of `activation`.
            pixel_max: The value of a white pixel in a policy file's input, 1 or 255.
            module: The class to load a state dict into, as "module:Class(a=1)". It requires `trust`.
            outputs: For a torch module or a policy file, the name of each output tensor, such as "q_values",
                "logits" or "value".
            discount: For a module, a callable or a policy file, its discount factor.
            step: For a module or a callable, its training step, which makes it a checkpoint of run `name`.

        Returns:
            The recorded agents, one for each checkpoint.

        Raises:
            VisitorError: If an option is invalid or does not apply to this kind of policy, or the policy or
                the environment cannot be loaded.
        """
        options = drop_unset_options(
            episodes=episodes,
            seed=seed,
            max_steps=max_steps,
            greedy=greedy,
            frames=frames,
            draw_now=draw_now,
            workers=workers,
            scheduler=scheduler,
            name=name,
            frame_stack=frame_stack,
            statistics=statistics,
            env_args=env_args,
            wrappers=wrappers,
            custom_objects=custom_objects,
            logs=logs,
            activation=activation,
            action_scaling=action_scaling,
            pixel_max=pixel_max,
            module=module,
            outputs=outputs,
            discount=discount,
            step=step,
        )
        follow_options = validate_options(FollowOptions, follow=follow, idle_timeout=idle_timeout)
        agent_ids = dispatch_recording(
            self.store, policy, env, options, self.progress, self._trust, more, condition, follow_options
        )
        return self._select_agents(agent_ids)

    @reject_unknown_options
    def import_(
        self,
        path: str | Path,
        *,
        name: str | None = None,
        env: str | None = None,
        episode: str | None = None,
        step: str | None = None,
        state: str | Sequence[str] = (),
        action: str | Sequence[str] = (),
        reward: str | None = None,
        done: str | None = None,
        agent: str | None = None,
        decimal: str | None = None,
        step_limit: int | None = None,
        time_axis: int | None = None,
        cameras: str | Sequence[str] = (),
        filter_key: str | None = None,
    ) -> list[AgentEntry]:
        """Import recorded trajectories. Notices about how the data was interpreted are issued as warnings.

        Columns and arrays that are not named here are recognised by their conventional names.

        Args:
            path: A CSV, JSON Lines, Parquet, npz or HDF5 file, or a directory of a dataset or of files.
            name: The name of the imported run. Defaults to the file's name.
            env: The environment's id. Agents of one environment share a map.
            episode: The column of episode ids.
            step: The column of step indices.
            state: The columns of the observation.
            action: The columns of the action.
            reward: The column of rewards.
            done: The column of flags that mark an episode's last step.
            agent: The column that assigns the episodes to agents.
            decimal: The decimal separator, "." or ",". Needed only if the numbers are ambiguous.
            step_limit: The length at which to end an episode that no id or flag ends; 0 for no limit.
                Defaults to the time limit of `env`.
            time_axis: For arrays with two leading axes, 0 for (step, environment) or 1 for (episode, step).
            cameras: The cameras of a robot dataset to keep as frames, or "none". Defaults to all.
            filter_key: The mask of a robomimic file whose episodes to import, such as "valid".

        Returns:
            The imported agents.

        Raises:
            VisitorError: If an option is invalid, or the data cannot be read as trajectories.
        """
        from rlvisitor.app.workflows.recording.trajectory_import import import_trajectories

        options = validate_options(
            ImportOptions,
            name=name,
            env=env,
            episode=episode,
            step=step,
            state=state,
            action=action,
            reward=reward,
            done=done,
            agent=agent,
            decimal=decimal,
            step_limit=step_limit,
            time_axis=time_axis,
            cameras=cameras,
            filter_key=filter_key,
        )
        return self._select_agents(import_trajectories(self.store, expand_path(path), options, self.progress))

    @reject_unknown_options
    def demo(
        self,
        name: str = DEFAULT_DEMO,
        *,
        episodes: int | None = None,
        seed: int = 0,
        max_steps: int | None = None,
        greedy: bool | None = None,
        frames: bool = True,
        draw_now: bool = False,
        workers: int | None = None,
        scheduler: str | None = None,
    ) -> list[AgentEntry]:
        """Record the checkpoints of a built-in demo. "boat" is then diagnosed; `diagnosis` reads the result.

        Args:
            name: The demo. `rlvisitor demo --help` lists them.
            episodes: The number of episodes for each checkpoint. Each demo has its own default.
            seed: The seed of the first episode.
            max_steps: The maximum length of an episode.
            greedy: Whether actions are deterministic. The default is as for `record`.
            frames: Whether the episodes have rendered frames.
            draw_now: Whether to render and store frames that could be rendered later from a replay.
            workers: The number of worker processes.
            scheduler: The address of a Dask scheduler whose workers run the episodes.

        Returns:
            The recorded agents.

        Raises:
            VisitorError: If there is no demo `name`, or an option is invalid.
        """
        demo = find_demo(name)
        options = validate_options(
            RecordOptions,
            episodes=demo.episodes if episodes is None else episodes,
            seed=seed,
            max_steps=max_steps,
            greedy=greedy,
            frames=frames,
            draw_now=draw_now,
            workers=workers,
            scheduler=scheduler,
        )
        agent_ids = record_agents(self.store, demo.directories, options, LoadOptions(), self.progress)
        if demo.is_diagnosed:
            self.diagnose(demo.directories[0], greedy=greedy, workers=workers, scheduler=scheduler)
        return self._select_agents(agent_ids)

    def _select_agents(self, agent_ids: list[str]) -> list[AgentEntry]:
        return [agent for agent in self.agents() if agent.id in agent_ids]
