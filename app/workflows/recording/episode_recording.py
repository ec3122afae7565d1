"""Recording of a single episode, in the current process."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlvisitor.analysis.agents.loaders import can_create_env, load_agent
from rlvisitor.analysis.core.agent_protocol import Agent
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.errors import (
    AgentDeletedError,
    ReplayConflictError,
    VisitorError,
    format_error,
    wrap_load_errors,
)
from rlvisitor.analysis.core.held_objects import PERMANENT_ENV_REMEDY
from rlvisitor.analysis.core.perturbation import Perturbation
from rlvisitor.app.workflows.common.simulators import create_simulator
from rlvisitor.app.workflows.recording.env_arguments import (
    make_env_args_label,
    validate_spaces,
)
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.cache.io.ids import get_seed_pattern, make_id
from rlvisitor.cache.store import Store

if TYPE_CHECKING:
    from rlvisitor.analysis.envs.simulator import Simulator

# A diagnosis alternates between this many checkpoints.
AGENT_CACHE_SIZE = 8


@contextmanager
def report_deleted_agents(store: Store, agent_ids: Sequence[str]) -> Iterator[None]:
    """Raise `AgentDeletedError` if the block fails after a deletion, which can break any read or write."""
    try:
        yield
    except (VisitorError, OSError) as error:
        for agent_id in agent_ids:
            if not store.has_agent(agent_id):
                raise AgentDeletedError.from_id(agent_id) from error
        raise


def record_episode(
    store: Store,
    agent_id: str,
    agent: Agent,
    simulator: Simulator,
    seed: int,
    options: RecordOptions,
    recording_suffix: str = "",
    is_new_seed: bool = False,
    env_args: dict[str, Any] | None = None,
    perturbation: Perturbation | None = None,
    on_step: Callable[[], None] | None = None,
) -> EpisodeInfo:
    """Run and store one episode, and return the info of the stored episode that holds it.

    Args:
        recording_suffix: An id suffix for episodes that the agent and seed do not determine. With it, a
            trajectory that the seed already has under another suffix is added to that episode.
        is_new_seed: Skips the search for such an episode, which lists all of the agent's files.
        env_args: The arguments of `simulator`, or None if they are the agent's own.
        perturbation: The perturbation of `simulator`.
        on_step: Called after the reset and after each step.
    """
    from rlvisitor.analysis.envs.rollout import run_episode

    with report_deleted_agents(store, [agent_id]):
        spec = store.read_agent_spec(agent_id)
        pattern = get_seed_pattern(seed) if recording_suffix and not is_new_seed else None
        writer = store.create_episode_writer(agent_id, duplicates_pattern=pattern)
    greedy = options.is_greedy(spec)
    try:
        episode_end = run_episode(
            agent,
            simulator,
            writer,
            seed=seed,
            greedy=greedy,
            max_steps=options.max_steps,
            frames=options.get_frame_mode(spec, perturbation),
            on_step=on_step,
            masked=spec.uses_action_masks,
        )
        return writer.finish(
            format_episode_label(seed, greedy, env_args, perturbation, recording_suffix),
            episode_end,
            seed=seed,
            greedy=options.get_stored_greedy(spec),
            env_args=env_args,
            perturbation=perturbation,
        )
    except ReplayConflictError, AgentDeletedError:
        raise
    except Exception as error:
        raise VisitorError(f"Recording {spec.title} on seed {seed} failed: {format_error(error)}") from error
    finally:
        writer.discard()


def format_episode_label(
    seed: int,
    greedy: bool,
    env_args: Mapping[str, Any] | None,
    perturbation: Perturbation | None,
    recording_suffix: str = "",
) -> str:
    """Return the part of an episode's id that is unique within its agent."""
    env_args_label = "" if env_args is None else make_env_args_label(env_args)
    perturbation_label = "p" + make_id("", perturbation.text.encode()) if perturbation else ""
    parts = f"s{seed}", "greedy" if greedy else "", env_args_label, perturbation_label, recording_suffix
    return "-".join(filter(None, parts))


@lru_cache(AGENT_CACHE_SIZE)
def load_store_and_agent(root: Path, agent_id: str, trust: bool) -> tuple[Store, Agent]:
    store = Store(root)
    files = store.read_agent_files(agent_id)
    return store, load_agent(store.read_agent_spec(agent_id), files, trust)


def record_seed(
    root: Path,
    agent_id: str,
    seed: int,
    options: RecordOptions,
    recording_suffix: str,
    env_args: dict[str, Any] | None,
    perturbation: Perturbation | None,
    trust: bool,
    on_step: Callable[[], None] | None = None,
) -> EpisodeInfo:
    """Record one episode of a stored agent in the workspace at `root`.

    Not thread-safe, because it seeds the global RNGs.
    """
    with wrap_load_errors(f"the agent {agent_id}"):
        store, agent = load_store_and_agent(root, agent_id, trust)
        spec = store.read_agent_spec(agent_id)
        if not can_create_env(spec):
            raise VisitorError(f"the environment was a Python object. {PERMANENT_ENV_REMEDY}")
        simulator_context = create_simulator(
            store,
            agent_id,
            trust=trust,
            enable_rendering=options.needs_rendering(spec, perturbation),
            env_args=env_args,
            perturbation=perturbation,
        )
    with simulator_context as simulator:
        if perturbation and perturbation.is_custom:
            validate_spaces(spec, simulator, perturbation.text)
        elif env_args is not None:
            validate_spaces(spec, simulator)
        return record_episode(
            store,
            agent_id,
            agent,
            simulator,
            seed,
            options,
            recording_suffix,
            env_args=env_args,
            perturbation=perturbation,
            on_step=on_step,
        )
