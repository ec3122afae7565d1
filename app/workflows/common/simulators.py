"""Simulators for stored agents."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from rlvisitor.analysis.core.conditions import replace_env_args
from rlvisitor.analysis.core.perturbation import Perturbation
from rlvisitor.app.workflows.common.policy_loading import load_condition_normaliser
from rlvisitor.cache.store import Store

if TYPE_CHECKING:
    from rlvisitor.analysis.envs.simulator import Simulator

# A diagnosis alternates between several conditions, and DISAGREEMENTS between two agents.
EMULATOR_CACHE_SIZE = 8


def create_simulator(
    store: Store,
    agent_id: str,
    *,
    trust: bool,
    enable_rendering: bool,
    env_args: Mapping[str, Any] | None = None,
    perturbation: Perturbation | None = None,
) -> AbstractContextManager[Simulator]:
    """Create the simulator of a stored agent, with its wrappers, frame stack and normaliser.

    Some environments keep state across a reset, so each call creates a new one. The exception is an Atari
    emulator, which is slow to create and which a seeded reset restores completely: it is reused after its
    `with` block has ended. With `trust` it is not, because a custom wrapper may keep state.

    Args:
        trust: Whether the environment may import custom modules and wrappers.
        enable_rendering: Whether the environment must be able to render. A reusable emulator always is.
        env_args: All arguments of the environment, as in `EpisodeInfo.env_args`. None for the agent's own.
        perturbation: As in `EpisodeInfo.perturbation`. A replay of an episode needs both.

    Returns:
        A context manager that yields the simulator. Creation errors are raised by this call, not on entry.
    """
    from rlvisitor.analysis.envs.simulator import Simulator

    spec, normaliser = (
        store.read_agent_spec(agent_id),
        load_condition_normaliser(store, agent_id, perturbation),
    )
    config = replace_env_args(spec.env, env_args)
    if trust or config.is_custom or not spec.atari:
        return Simulator.from_config(config, normaliser, trust, enable_rendering, perturbation)
    idle_emulators = _get_idle_emulators(
        config.model_dump_json(), normaliser.to_bytes() if normaliser else None, perturbation
    )
    try:
        simulator = idle_emulators.pop()
    except IndexError:
        simulator = Simulator.from_config(config, normaliser, perturbation=perturbation)
    return _release_on_exit(simulator, idle_emulators)


@lru_cache(EMULATOR_CACHE_SIZE)
def _get_idle_emulators(
    env_config_json: str, normaliser_json: bytes | None, perturbation: Perturbation | None
) -> list[Simulator]:
    """Return the pool for one configuration. An emulator in use is not in it, so callers never share one."""
    return []


@contextmanager
def _release_on_exit(simulator: Simulator, idle_emulators: list[Simulator]) -> Iterator[Simulator]:
    try:
        with simulator:
            yield simulator
    finally:
        idle_emulators.append(simulator)
