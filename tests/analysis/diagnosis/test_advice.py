"""Advice names only the settings and tools that an agent has."""

from typing import get_args

import pytest

from rlvisitor.analysis.agents.sb3.policy_spec import POLICY_MODULES
from rlvisitor.analysis.core.spaces import ActionSpec
from rlvisitor.analysis.diagnosis.advice import REMEDIES_BY_ALGORITHM, Problem, get_advice
from tests.support.step_tables import make_agent_spec

PPO_FAMILY = {"PPO", "MaskablePPO", "RecurrentPPO"}
DQN_FAMILY = {"DQN", "QR-DQN"}
SAC_FAMILY = {"SAC", "TQC", "CrossQ"}
OFF_POLICY_ACTOR_CRITICS = {*SAC_FAMILY, "TD3", "DDPG"}
SB3_ALGORITHMS = {*POLICY_MODULES.values(), "A2C", "TRPO", "DDPG"}
OTHER_KINDS = {"tree", "taught", "module", "function", "imported"}
AGENTS_BY_TERM = {
    "double Q": DQN_FAMILY,
    "target network": DQN_FAMILY,
    "exploration_fraction": DQN_FAMILY,
    "Q-values": DQN_FAMILY,
    "replay buffer": DQN_FAMILY | OFF_POLICY_ACTOR_CRITICS,
    "gradient_steps": OFF_POLICY_ACTOR_CRITICS,
    "action_noise": {"TD3", "DDPG"},
    "twin critics": {"DDPG"},
    "entropy": {*PPO_FAMILY, "A2C", *SAC_FAMILY},
    "target_entropy": SAC_FAMILY,
    "vf_coef": {*PPO_FAMILY, "A2C"},
    "gae_lambda": {*PPO_FAMILY, "A2C", "TRPO"},
    "clip_range": PPO_FAMILY,
    "target_kl": {*PPO_FAMILY, "TRPO"},
    "n_delta": {"ARS"},
    "more leaves": {"tree"},
    "feedback": {"taught"},
    "imported": {"imported"},
    "What if": {*SB3_ALGORITHMS, "tree", "taught", "module"},
    "critical-step": {*SB3_ALGORITHMS, "tree", "taught", "module"},
}


def join_advice(name, **fields):
    kind, algorithm = ("sb3", name) if name in SB3_ALGORITHMS else (name, "")
    spec = make_agent_spec(kind=kind, algorithm=algorithm, **fields)
    return " ".join(get_advice(problem, spec) for problem in get_args(Problem))


def test_every_sb3_algorithm_has_remedies():
    assert REMEDIES_BY_ALGORITHM.keys() == SB3_ALGORITHMS


@pytest.mark.parametrize("term", AGENTS_BY_TERM)
def test_term_is_advised_only_where_it_applies(term):
    assert {name for name in SB3_ALGORITHMS | OTHER_KINDS if term in join_advice(name)} == AGENTS_BY_TERM[
        term
    ]


def test_what_if_needs_replayable_environment():
    assert "What if" not in join_advice("PPO", replayable=False)
    assert "critical-step" not in join_advice("PPO", replayable=False)


def test_dithering_advice_fits_action_space():
    continuous = ActionSpec(kind="continuous", names=("torque",), low=(-1,), high=(1,))
    assert "action repeat" in join_advice("PPO")
    assert "action repeat" not in join_advice("PPO", action=continuous)
