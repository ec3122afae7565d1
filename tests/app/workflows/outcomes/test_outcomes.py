import json
import shutil
import subprocess

import numpy as np
import pytest

from rlvisitor import DomainEnv, Parameter, VisitorError
from rlvisitor.analysis.outcomes.simulation import RolloutNoise
from rlvisitor.analysis.outcomes.swm import Swm
from rlvisitor.app.workflows.outcomes.policy_search import ITERATION_COUNT
from rlvisitor.app.workflows.outcomes.rollout_sets import load_rollout_set
from tests.support.browser import COMMAND
from tests.support.envs import Corridor, move_right
from tests.support.reward_terms import Delivery


class CountingSwm(Swm):
    """SWM with a step counter, a non-linear policy, and termination when the timber reaches 0."""

    name = "counted"
    parameters = (Parameter("limit", 0.5),)
    policies = {}  # noqa: RUF012
    _call_count = 0

    def step(self, state, luck, actions):
        self._call_count += 1
        next_state, outputs = super().step(state, luck, actions)
        return next_state, outputs | {"done": next_state["timber"] == 0}

    def scores(self, parameters, seen):
        return np.column_stack([parameters[:, 0] ** 2, seen["heat"] ** 2])


def test_reweighted_does_not_call_simulator(workspace):
    domain = CountingSwm()
    original = workspace.outcomes(domain, rollouts=50)
    call_count, doubled = domain._call_count, original.reweighted({"severe burn": -80})
    assert doubled.returns == pytest.approx(original.returns - 40 * original.at("severe burn", None))
    assert (domain._call_count, doubled.mean_return < original.mean_return) == (call_count, True)
    np.testing.assert_array_equal(doubled.series("timber"), original.series("timber"))
    np.testing.assert_array_equal(
        load_rollout_set(workspace.store, original.id).cumulative_rewards["income"],
        original.rollouts.cumulative_rewards["income"],
    )


@pytest.mark.parametrize(
    ("domain", "options"),
    [
        ("swm", {}),
        ("wildfire", {"horizon": 9}),
        (CountingSwm(), {}),
        ("swm", {"method": "mfmci", "records": 9000}),
    ],
    ids=["sampled", "rendered", "custom policy", "stitched"],
)
def test_open_rollout_records_identical_episode_once(workspace, domain, options):
    name = "income" if domain != "wildfire" else "fires suppressed"
    outcomes = workspace.outcomes(domain, {name: 3}, rollouts=6, seed=10, **options)
    episode_ids = [workspace.open_rollout(domain, outcomes, 4) for _ in range(2)]
    episode, variable = workspace.episode(episode_ids[0]), [*outcomes.rollouts.states][1]
    assert (episode_ids[0], len(episode)) == (episode_ids[1], outcomes.rollouts.lengths[4])
    assert episode.rewards == pytest.approx(outcomes.series("reward")[: len(episode), 4], rel=1e-5, abs=1e-4)
    assert episode.observations[:, 1].tolist() == outcomes.series(variable)[: len(episode) + 1, 4].tolist()
    assert domain != "wildfire" or episode.frames[9].shape == (256, 256, 3)


def test_outcomes_command_optimises_swm_and_saves_agent(workspace):
    options = ["--optimize", "--policy", "let-burn", "--json", "--workspace", workspace.store.root]
    result = json.loads(subprocess.run([*COMMAND, "outcomes", "swm", *options], capture_output=True).stdout)
    assert (result["mean_reward"] > 7, result["start_return"]) == (True, pytest.approx(654, abs=35))
    [agent] = workspace.agents()
    expected = workspace.outcomes("swm", parameters=result["parameters"], rollouts=5)
    assert (agent.id, agent.returns) == (result["agent"], pytest.approx(expected.returns))


def test_mfmci_is_accurate_by_default_and_biased_with_few_records(workspace):
    default, small = (
        workspace.outcomes("swm", policy="threshold", method="mfmci", records=records)
        for records in (None, 15_000)
    )
    assert default.mean_return / 100 == pytest.approx(7.06, abs=1.2)
    assert small.mean_return / 100 < 4


def test_outcomes_of_recorded_agent_recover_reward_weights(workspace):
    [agent] = workspace.record(
        lambda observation: int(observation[0] > 0.5), DomainEnv("swm", {"severe burn": -7}), episodes=6
    )
    outcomes = workspace.outcomes(agent.id)
    assert [*outcomes.weights.values()] == pytest.approx([10, 1, -9, -13, -7])
    assert outcomes.returns == pytest.approx(agent.returns)
    assert outcomes.reweighted({"reward income": 0}).returns == pytest.approx(outcomes.returns - 1000)

    [corridor_agent] = workspace.record(lambda observation: 1, Corridor(4), episodes=3)
    outcomes = workspace.outcomes(corridor_agent.id).where("Observation: 1", 0, 1, 2)
    assert (outcomes.returns.tolist(), outcomes.fan("fuel")[5, :4].tolist()) == ([10, 10], [99, 98, 97, 96])
    assert outcomes.at("Observation: 0", None).tolist() == [4, 4, 4]


def test_outcome_sets_persist_without_derived_files_until_deleted(workspace):
    ids = [
        workspace.outcomes("swm", policy=name, rollouts=3).id
        for name in ("let-burn", "Threshold", "let-burn")
    ]
    shutil.rmtree(workspace.store.root / "derived")
    assert [(spec.id, spec.policy) for spec in workspace.outcome_sets()] == [
        (ids[0], "let-burn"),
        (ids[1], "threshold"),
    ]
    workspace.delete(ids[0])
    assert len(workspace.outcome_sets()) == 1


class WrongShapeSwm(CountingSwm):
    def observe(self, state, luck):
        return super().observe(state, luck) | {"matrix": luck}


@pytest.mark.parametrize(
    ("domain", "options", "message"),
    [
        ("swm", {"weights": {"income": ""}}, "'income' must be a number"),
        ("swm", {"weights": {"income": "nan"}}, "'income' must be a number"),
        ("swm", {"weights": {"gold": 1}}, "Unknown reward weight 'gold'"),
        ("swm", {"policy": "unknown"}, "Valid names: coin-toss"),
        ("swm", {"rollouts": 100_000}, "<= 5,000,000, got rollouts=100000"),
        ("swm", {"method": "mfmci", "records": 500}, "is exhausted"),
        ("swm", {"method": "mfmci", "rollouts": 1000}, "at most 833 rollouts"),
        ("swm", {"condition": "sampled"}, "only to an agent"),
        ("tundra", {}, "no domain or agent"),
        ("tests.app.workflows.outcomes.test_outcomes:CountingSwm", {}, "--trust"),
        (WrongShapeSwm(), {}, r"'matrix' must have shape \(rollouts,\)"),
    ],
)
def test_outcomes_invalid_input_stores_no_set(workspace, domain, options, message):
    with pytest.raises(VisitorError, match=message):
        workspace.outcomes(domain, **options)
    assert workspace.outcome_sets() == []


class InPlaceSwm(CountingSwm):
    def __init__(self, rates):
        self.rates, self.call_count = rates, 0

    def step(self, state, luck, actions):
        self.call_count += 1
        next_state, outputs = super().step(state, luck, actions)
        outputs = {name: column * self.rates[0] for name, column in outputs.items()}
        for name, column in next_state.items():
            state[name][:] = column
        return state, outputs


def test_in_place_domain_is_supported_and_versioned_by_attributes(workspace):
    options = {"method": "mfmci", "rollouts": 5, "records": 3000}
    pure, in_place, doubled = (
        workspace.outcomes(domain, **options) for domain in (CountingSwm(), InPlaceSwm([1]), InPlaceSwm([2]))
    )
    assert (in_place.returns.tolist(), doubled.returns) == (
        pure.returns.tolist(),
        pytest.approx(2 * pure.returns),
    )
    domain = InPlaceSwm([1])
    assert len({workspace.outcomes(domain, rollouts=2).id for _ in range(2)}) == 1


def test_open_rollout_ignores_other_episode_with_same_seed(workspace):
    outcomes = workspace.outcomes("swm", rollouts=3)
    agent = workspace.episode(workspace.open_rollout("swm", outcomes, 0)).info.agent
    workspace.record(agent, episodes=1, seed=2, greedy=True, workers=1)
    assert workspace.episode(workspace.open_rollout("swm", outcomes, 2)).info.total_reward == pytest.approx(
        outcomes.returns[2]
    )


def test_outcomes_of_agent_use_one_condition_and_follow_filters(workspace):
    env = Delivery(crash_seeds=[3])
    [agent] = workspace.record(move_right, env, episodes=4, name="a", frames=False)
    [agent] = workspace.record(move_right, env, episodes=2, seed=9, max_steps=2, name="a", frames=False)
    outcomes = workspace.outcomes(agent)
    assert (outcomes.returns.tolist(), outcomes.success_rate) == ([13, 13.75, 14.5, -44.75], 0.75)
    assert outcomes.final_means["is_success"] == 0.75
    assert outcomes.at("rest of the reward", None).tolist() == [-1, -1.25, -1.5, -51.75]
    assert outcomes.where("Observation: 1", 0, low=2).success_rate == 0.5
    assert outcomes.where_outcome("failure").returns.tolist() == [-44.75]
    capped_condition = agent.conditions[1].name
    assert workspace.outcomes(agent, condition=capped_condition).returns.tolist() == [1.5, 1.5]

    arguments = [agent.id, "--where", "reward@5:9=-100:100", "--json", "--workspace", workspace.store.root]
    result = json.loads(subprocess.run([*COMMAND, "outcomes", *arguments], capture_output=True).stdout)
    assert (result["shown"], result["condition"], result["outcome_source"]) == (2, outcomes.condition, "info")
    assert [result[f"{name}_rate"] for name in ("success", "failure", "timeout")] == [0.5, 0.5, 0]
    assert result["success_interval"] == pytest.approx([0.027, 0.973], abs=0.001)
    for invalid_call, message in (
        (lambda: workspace.outcomes(agent, condition="windy"), "has no condition 'windy'"),
        (lambda: outcomes.where_outcome("crash"), "Choose from: success"),
        (lambda: outcomes.where("reward", 3, step_count=0), "at least 1, got 0"),
        (lambda: workspace.outcomes("swm", rollouts=2).where_outcome("success"), "only to an agent"),
    ):
        with pytest.raises(VisitorError, match=message):
            invalid_call()


def test_optimize_refuses_stitching_and_reports_gain_on_held_out_seeds(workspace, monkeypatch):
    with pytest.raises(VisitorError, match="must be 'simulator', got 'mfmci'"):
        workspace.optimize("swm", method="mfmci")
    seed_ranges, sample_noise = [], RolloutNoise.from_seeds

    def record_seeds(domain, seeds, horizon):
        seed_ranges.append(seeds)
        return sample_noise(domain, seeds, horizon)

    monkeypatch.setattr(RolloutNoise, "from_seeds", record_seeds)
    result = workspace.optimize(domain := CountingSwm(), horizon=5)
    search_seeds = {seed for seeds in seed_ranges if len(seeds) == domain.search_rollouts for seed in seeds}
    assert len(search_seeds) == ITERATION_COUNT * domain.search_rollouts
    assert search_seeds.isdisjoint(range(1000))
    assert (
        result.mean_return == workspace.outcomes(domain, parameters=result.parameters, horizon=5).mean_return
    )
