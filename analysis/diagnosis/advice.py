"""The advice of each finding, in terms of the agent's own algorithm and action space."""

from typing import Literal, NamedTuple

from rlvisitor.analysis.agents.loaders import can_create_env, has_policy
from rlvisitor.analysis.core.specs import SOFT_ALGORITHMS, AgentSpec

Problem = Literal[
    "failure",
    "stall",
    "collapse",
    "representation",
    "dithering",
    "saturation",
    "outlier",
    "regression",
    "overestimation",
    "underestimation",
    "td-error",
]


class Remedies(NamedTuple):
    """The sentences that tell the user of one family of algorithms how to reach each goal."""

    explore_more: str
    act_consistently: str
    stabilise_updates: str
    cover_states: str = "Start more training episodes from these states."
    reach_goal: str = (
        "In training, explore more, truncate episodes that make no progress, or shape the reward."
    )
    lower_values: str = "Check the discount and the reward scale that the values assume."
    raise_values: str = "Check the discount and the reward scale that the values assume."


_PPO = Remedies(
    explore_more="Increase the entropy bonus (ent_coef), or lower the learning rate.",
    act_consistently="Train for longer, or lower the entropy bonus (ent_coef).",
    stabilise_updates="Lower the learning rate or clip_range, or set target_kl.",
    lower_values="Increase vf_coef or gae_lambda, or collect longer rollouts (n_steps).",
    raise_values="Train for longer, or increase vf_coef or gae_lambda.",
)
_DQN = Remedies(
    explore_more="Increase exploration_fraction or exploration_final_eps.",
    act_consistently="Train for longer: the Q-values of these actions may be nearly equal.",
    stabilise_updates="Lower the learning rate, enlarge the replay buffer, or update the target network less "
    "often.",
    lower_values="Try double Q-learning, slower target network updates or n-step returns.",
    raise_values="Train for longer, update the target network more often, or use n-step returns.",
)
_SAC = Remedies(
    explore_more="Increase target_entropy or ent_coef.",
    act_consistently="Train for longer, or lower target_entropy or ent_coef.",
    stabilise_updates="Lower the learning rate or gradient_steps, or enlarge the replay buffer.",
    lower_values="Lower the learning rate or gradient_steps, or use n-step returns.",
    raise_values="Train for longer, increase gradient_steps, or use n-step returns.",
)
_TD3 = _SAC._replace(
    explore_more="Increase action_noise or learning_starts.", act_consistently="Train for longer."
)
REMEDIES_BY_ALGORITHM = {
    **dict.fromkeys(("PPO", "MaskablePPO", "RecurrentPPO"), _PPO),
    "A2C": _PPO._replace(stabilise_updates="Lower the learning rate, or collect longer rollouts (n_steps)."),
    "TRPO": Remedies(
        explore_more="Lower target_kl, so that the policy stays stochastic for longer.",
        act_consistently="Train for longer.",
        stabilise_updates="Lower target_kl, or collect longer rollouts (n_steps).",
        lower_values="Increase n_critic_updates or gae_lambda.",
        raise_values="Train for longer, or increase n_critic_updates or gae_lambda.",
    ),
    **dict.fromkeys(("DQN", "QR-DQN"), _DQN),
    **dict.fromkeys(SOFT_ALGORITHMS, _SAC),
    "TD3": _TD3,
    "DDPG": _TD3._replace(lower_values="Use TD3, whose twin critics reduce overestimation, or lower tau."),
    "ARS": Remedies(
        explore_more="Increase delta_std or n_delta, or use a policy with a hidden layer.",
        act_consistently="Train for longer.",
        stabilise_updates="Lower the learning rate, or increase n_delta or n_eval_episodes.",
    ),
}
REMEDIES_BY_KIND = {
    "tree": Remedies(
        explore_more="Train or distil a tree with more leaves.",
        act_consistently="Train or distil a tree with more leaves.",
        stabilise_updates="Train the tree again with another seed.",
        cover_states="Train or distil a tree with more leaves, so that it can separate these states.",
        reach_goal="",
    ),
    "taught": Remedies(
        explore_more="Give negative feedback for the repeated action, and positive feedback for others.",
        act_consistently="Give consistent feedback in these states, or correct them.",
        stabilise_updates="Lower the learning rate of the feedback session.",
        cover_states="Give more feedback in these states, or correct them.",
        reach_goal="",
    ),
}
# For functions, torch modules and imports, which need not have been trained at all.
UNKNOWN_ALGORITHM_REMEDIES = Remedies(
    explore_more="If the policy was learnt, explore more in training.",
    act_consistently="If the policy was learnt, train it for longer.",
    stabilise_updates="If the policy was learnt, make its updates smaller.",
    cover_states="If the policy was learnt, train it more on these states.",
    reach_goal="",
)


def get_remedies(spec: AgentSpec) -> Remedies:
    return (
        REMEDIES_BY_ALGORITHM.get(spec.algorithm) if spec.kind == "sb3" else REMEDIES_BY_KIND.get(spec.kind)
    ) or UNKNOWN_ALGORITHM_REMEDIES


def get_advice(problem: Problem, spec: AgentSpec) -> str:
    """Return what to try against `problem`, using only settings and tools that apply to `spec`."""
    remedies = get_remedies(spec)
    # What if replays the environment, and continues with the stored policy.
    has_what_if = has_policy(spec) and can_create_env(spec)
    has_reward_objective = spec.kind not in REMEDIES_BY_KIND
    contrast = "Contrast these steps with the others in Explore."
    stall_test = "Use What if to see whether another action makes progress." if has_what_if else contrast
    bootstrap_check = "Check that the value is bootstrapped on truncation and not on termination."
    input_check = (
        "Check that the right column was imported as the action."
        if spec.kind == "imported"
        else "Check that the observations vary, and are scaled as the policy expects."
    )
    smoothing = "penalise action changes" if spec.action.kind == "continuous" else "add action repeat"
    failure_test = (
        "Use Find critical step in Explore, or `critical-step`, for the last step at which another action "
        "avoids the failure."
    )
    sentences: dict[Problem, tuple[str, ...]] = {
        "failure": (failure_test if has_what_if else contrast, remedies.cover_states),
        "stall": (stall_test, remedies.reach_goal or remedies.cover_states),
        "collapse": (input_check, remedies.explore_more),
        "representation": (
            remedies.stabilise_updates,
            "Normalise the observations and rewards, or add layer normalisation or weight decay.",
        ),
        "dithering": (
            remedies.act_consistently,
            f"Otherwise, {smoothing}." if has_reward_objective else "",
        ),
        "saturation": (
            "Bang-bang control is optimal in some tasks. Otherwise, check the scale of the observations and "
            "actions.",
            "A penalty on large actions can help." if has_reward_objective else "",
        ),
        "outlier": ("Find on the map where the trajectory leaves those of the other episodes.",),
        "regression": (
            "Keep the earlier checkpoint, and compare the two to see which behaviour was lost.",
            remedies.stabilise_updates,
        ),
        "overestimation": (remedies.lower_values, bootstrap_check),
        "underestimation": (remedies.raise_values, bootstrap_check),
        "td-error": (
            "Inspect the preceding observations. The cause may be unobserved, or too rare in training.",
        ),
    }
    return " ".join(filter(None, sentences[problem]))
