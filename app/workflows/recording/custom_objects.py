"""Importable replacements for the classes that a stored agent's checkpoint pickled."""

from collections.abc import Mapping

import numpy as np

from rlvisitor.analysis.agents.loaders import load_agent
from rlvisitor.analysis.agents.sb3.custom_objects import CUSTOM_OBJECTS_FILE, IMPORT_PATHS
from rlvisitor.analysis.core.agent_protocol import Agent
from rlvisitor.analysis.core.episode import ACTION_MASK, VALUE
from rlvisitor.analysis.core.errors import VisitorError, wrap_load_errors
from rlvisitor.cache.episodes.reader import Episode
from rlvisitor.cache.store import Store

MAX_VERIFIED_STEPS = 256
TOLERANCE = 1e-3


def save_custom_objects(store: Store, agent_id: str, import_paths: Mapping[str, str], trust: bool) -> None:
    """Store `import_paths` with the agent, if the network then reproduces the agent's recorded outputs."""
    from rlvisitor.analysis.agents.sb3.agent import SETTINGS_FILE

    agent, files = store.load_catalog().get_agent(agent_id), store.read_agent_files(agent_id)
    with wrap_load_errors(f"the agent {agent_id}"):
        # An agent trained from feedback stores the files of its base network under a prefix.
        settings_name = next((name for name in files if name.endswith(SETTINGS_FILE)), None)
        if settings_name is None:
            raise VisitorError("--custom-object applies only to Stable-Baselines3 networks.")
        file_name = settings_name.removesuffix(SETTINGS_FILE) + CUSTOM_OBJECTS_FILE
        files[file_name] = IMPORT_PATHS.dump_json({**import_paths}, indent=1)
        policy = load_agent(agent.spec, files, trust)
        if agent.episodes:
            episode = store.open_episode(agent.episodes[0].id)
            # Later outputs of a recurrent policy depend on its hidden state.
            step_count = 1 if agent.spec.recurrent else min(len(episode), MAX_VERIFIED_STEPS)
            _verify_outputs(policy, episode, step_count)
    store.write_agent_file(agent_id, file_name, files[file_name])


def _verify_outputs(policy: Agent, episode: Episode, step_count: int) -> None:
    steps = np.arange(step_count)
    recorded_signals = episode.read_signals(steps)
    outputs = policy.act(
        episode.read_observations(steps), None, None, recorded_signals.pop(ACTION_MASK, None)
    )
    if VALUE in episode.scalars:
        recorded_signals[VALUE] = episode.scalars[VALUE][steps]
    computed_signals = {**outputs.signals, "actions": outputs.actions}
    if not recorded_signals and episode.info.greedy:
        recorded_signals["actions"] = episode.read_actions(steps)
    for name, expected in recorded_signals.items():
        tolerance = TOLERANCE * np.abs(expected).max()
        if not np.allclose(computed_signals[name], expected, rtol=0, atol=tolerance):
            raise VisitorError(
                f"with this --custom-object the network does not reproduce the recorded {name} of "
                f"{episode.info.id}. Pass the definition that the agent was trained with."
            )
