"""Verdicts of `compare`: conditions, reward functions, success rates and several pairs."""

import gymnasium as gym
import pytest
from scipy import stats

from rlvisitor import VisitorError
from rlvisitor.analysis.core.catalog import AgentEntry, AgentNotes, Catalog
from rlvisitor.analysis.core.episode import EndingSummary, EpisodeInfo
from rlvisitor.analysis.core.specs import EnvConfig
from rlvisitor.app.workflows.comparison.returns import (
    compare_agents,
    compare_selected_agents,
    get_compared_agents,
)
from tests.support.envs import balance_pole
from tests.support.step_tables import make_agent_spec

HIGH_RETURNS, LOW_RETURNS = [500] * 5, [20, 18, 25, 21, 16]


def make_episodes(returns, first_seed=0, **fields):
    """Return the fields of episodes whose length is their return, and that succeed from a return of 500."""
    return [
        {
            "seed": seed,
            "greedy": True,
            "length": total_reward,
            "total_reward": total_reward,
            "rewarded_steps": total_reward,
            "terminated": True,
            "truncated": False,
            "step_cap": 0,
            "ending": EndingSummary(1, 1, 1, total_reward >= 500),
        }
        | fields
        for seed, total_reward in enumerate(returns, first_seed)
    ]


def make_agent(name, episodes, env_args=None, kind="sb3"):
    spec = make_agent_spec(name, run=name, kind=kind, env=EnvConfig(id="World-v0", arguments=env_args or {}))
    infos = (EpisodeInfo(id=f"{name}_{index}", agent=name, **fields) for index, fields in enumerate(episodes))
    return AgentEntry(name, spec, 0.0, AgentNotes(), tuple(infos))


def compare_by_id(agents, agent_ids, condition_name=None):
    catalog = Catalog.from_agents(agents)
    return compare_selected_agents(get_compared_agents(catalog, agent_ids, condition_name))


def test_verdict_and_scores_use_one_condition():
    agents = [
        make_agent("A", make_episodes(HIGH_RETURNS) + make_episodes([5] * 9, greedy=False)),
        make_agent("B", make_episodes(LOW_RETURNS) + make_episodes([600] * 9, greedy=False)),
    ]
    default, sampled = (compare_by_id(agents, "AB", name) for name in (None, "sampled"))
    assert [(score.mean.value, score.success.value) for score in default.scores] == [(500, 1), (20, 0)]
    assert default.pairs[0].sentence == (
        "A outperforms B, by 480 on average. A succeeds more often: 100% against 0%."
    )
    assert [(score.condition, score.mean.value) for score in sampled.scores] == [
        ("sampled", 5),
        ("sampled", 600),
    ]
    assert sampled.pairs[0].sentence.startswith("B outperforms A, by 595 on average.")
    with pytest.raises(VisitorError, match="A has no condition 'typo'"):
        compare_by_id(agents, "AB", "typo")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"greedy": False}, "deterministic against sampled"),
        ({"greedy": None, "seed": None}, "deterministic against as recorded"),
        ({"env_args": {"enable_wind": True}}, "the default enable_wind against enable_wind=True"),
        ({"step_cap": 25, "length": 25, "capped": True}, "no step cap against max 25 steps"),
    ],
)
def test_different_conditions_name_no_winner(fields, expected):
    agents = [
        make_agent("A", make_episodes(HIGH_RETURNS)),
        make_agent("B", make_episodes(LOW_RETURNS, **fields), kind="function" if "seed" in fields else "sb3"),
    ]
    [pair] = compare_agents(agents).pairs
    assert (pair.duel, pair.success) == (None, None)
    assert (
        f"were played in different conditions ({expected}), so their returns are not ranked" in pair.sentence
    )


def test_step_cap_that_no_episode_reached_is_no_difference():
    capped_episodes = make_episodes([500] * 5, step_cap=None, capped=True)
    for first_episodes, second_episodes in (
        (make_episodes(HIGH_RETURNS), make_episodes(LOW_RETURNS, step_cap=100)),
        (capped_episodes, make_episodes(LOW_RETURNS, step_cap=None)),
    ):
        [pair] = compare_agents([make_agent("A", first_episodes), make_agent("B", second_episodes)]).pairs
        assert (pair.differences, pair.duel.is_significant) == ([], True)


def test_function_policy_is_ranked_against_network_with_caveat():
    function_agent = make_agent("B", make_episodes(LOW_RETURNS, greedy=None), kind="function")
    [pair] = compare_agents([make_agent("A", make_episodes(HIGH_RETURNS)), function_agent]).pairs
    assert pair.duel.is_significant
    assert "B selects its own actions, and those of A are deterministic." in pair.sentence


def test_different_reward_weights_compare_only_success_rates():
    hackable = make_agent("hackable", make_episodes([400] * 10), {"progress_weight": 1})
    fixed = make_agent("fixed", make_episodes([500] * 8 + [20] * 2), {"progress_weight": 0})
    [pair] = compare_agents([hackable, fixed]).pairs
    assert pair.duel is None
    assert pair.sentence == (
        "hackable and fixed have different reward functions (progress_weight=1 against progress_weight=0), "
        "so their returns are not ranked. fixed succeeds more often: 80% against 0%."
    )


def test_custom_domain_weights_are_reward_difference():
    names = ("farm default 12ab", "farm default, own weights 34cd")
    [pair] = compare_agents([make_agent(name, make_episodes(HIGH_RETURNS)) for name in names]).pairs
    assert (pair.duel, pair.differences) == (None, [("the default weights", "its own weights")])


class DoubleReward(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


def test_recorded_reward_wrapper_is_reward_difference(workspace):
    envs = {"plain": gym.make("CartPole-v1"), "shaped": DoubleReward(gym.make("CartPole-v1"))}
    agents = [
        workspace.record(balance_pole, env, episodes=1, max_steps=5, name=name, frames=False)[0]
        for name, env in envs.items()
    ]
    [pair] = workspace.compare(*agents).pairs
    assert "reward functions (no reward wrapper against a wrapper that changes the rewards)" in pair.sentence


def test_verdict_on_shared_seeds_states_their_means():
    first = make_agent("A", make_episodes([10] * 5 + [500] * 5))
    [pair] = compare_agents([first, make_agent("B", make_episodes([100] * 5))]).pairs
    assert pair.sentence.startswith(
        "B outperforms A, by 90 on average. This uses only the 5 seeds that both played, on which the mean "
        "is 10 for A and 100 for B."
    )


@pytest.mark.parametrize(("first", "second"), [((5, 5), (0, 5)), ((7, 10), (9, 30)), ((3, 3), (8, 8))])
def test_success_comparison_matches_fisher_exact_test(first, second):
    agents = [
        make_agent(name, make_episodes([500] * count + [20] * (size - count)))
        for name, (count, size) in zip("AB", (first, second), strict=True)
    ]
    success = compare_agents(agents).pairs[0].success
    table = [(count, size - count) for count, size in (first, second)]
    assert success.p_value == pytest.approx(stats.fisher_exact(table).pvalue)
    assert success.difference.low < first[0] / first[1] - second[0] / second[1] <= success.difference.high


def test_several_pairs_get_holm_correction():
    agents = [make_agent("A", make_episodes([500] * 10)), make_agent("B", make_episodes([330] * 10))]
    [single_pair] = compare_agents(agents).pairs
    first_pair, *_ = compare_agents([*agents, make_agent("C", make_episodes([499] * 10))]).pairs
    assert single_pair.duel.is_significant
    assert first_pair.duel.adjusted_p_value == pytest.approx(3 * single_pair.duel.adjusted_p_value)
    assert "outperforms" not in first_pair.sentence


def test_one_agent_is_compared_across_its_conditions():
    agent = make_agent("A", make_episodes(LOW_RETURNS) + make_episodes(HIGH_RETURNS, greedy=False))
    comparison = compare_by_id([agent], "A")
    assert [score.condition for score in comparison.scores] == ["deterministic", "sampled"]
    assert comparison.pairs[0].sentence.startswith(
        "“sampled” outperforms “deterministic”, by 480 on average. This compares two conditions of one agent."
    )
    capped_episodes = make_episodes([3] * 5, step_cap=3, capped=True)
    [pair] = compare_by_id([make_agent("A", make_episodes(HIGH_RETURNS) + capped_episodes)], "A").pairs
    assert (pair.duel, pair.success) == (None, None)
    with pytest.raises(VisitorError, match="or one with several conditions"):
        compare_by_id([make_agent("A", make_episodes(LOW_RETURNS))], "AA")
