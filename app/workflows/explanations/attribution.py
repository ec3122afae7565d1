"""Attribution for one recorded step. It runs in the calling process or in a persistent worker."""

import numpy as np

from rlvisitor.analysis.agents.loaders import NETWORK_KINDS
from rlvisitor.analysis.core.episode import ACTION_MASK
from rlvisitor.analysis.core.errors import VisitorError, validate_name
from rlvisitor.analysis.explanations.methods import METHODS, Attribution
from rlvisitor.app.workflows.common.policy_loading import load_cached_network
from rlvisitor.app.workflows.common.validation import validate_step
from rlvisitor.cache.store import Store


def explain_step(
    store: Store, episode_id: str, t: int, method: str | None, target: str | None, trust: bool = False
) -> Attribution:
    """Compute the attribution of step `t` with the network of the episode's agent.

    By default `method` is Grad-CAM for images and integrated gradients for vectors, and `target` is the
    recorded action. `target` may also be another action's name, or "value".

    Raises:
        VisitorError: If an argument is invalid, or the method does not apply to the agent.
    """
    episode = store.open_episode(episode_id)
    spec = store.read_agent_spec(episode.info.agent)
    method = method or ("grad-cam" if spec.has_image_observations else "integrated-gradients")
    validate_name(method, METHODS, "method")
    validate_step(episode, t)
    if spec.kind == "tree":
        raise VisitorError("A tree needs no attribution: the Trees page shows its decision path.")
    if spec.kind not in NETWORK_KINDS:
        raise VisitorError("Attribution needs the agent's network, and the workspace has only its episodes.")
    from rlvisitor.analysis.explanations.attribution import compute_attribution

    steps = np.array([t])
    observation = {key: part[0] for key, part in episode.read_observations(steps).items()}
    agent = load_cached_network(store, episode.info.agent, trust)
    mask = episode.arrays[ACTION_MASK][t] if spec.uses_action_masks else None
    return compute_attribution(agent, spec, observation, episode.read_actions(steps), method, target, mask)
