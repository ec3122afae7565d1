import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

from rlvisitor import DomainEnv, VisitorError
from rlvisitor.analysis.outcomes.mfmc import (
    DISTANCE_VARIABLE,
    TransitionDatabase,
    build_database,
    stitch_rollouts,
)
from rlvisitor.analysis.outcomes.rollouts import PERCENTILES, Outcomes, RolloutSet
from rlvisitor.analysis.outcomes.simulation import RolloutNoise, compute_returns, simulate_rollouts
from rlvisitor.analysis.outcomes.swm import Swm
from rlvisitor.analysis.outcomes.wildfire import Wildfire


def build_outcomes(paths):
    """Build outcomes from `paths` of the variable x. Each step's reward is the x that it starts from."""
    lengths = np.array([len(path) - 1 for path in paths])
    steps = {"payoff": np.concatenate([path[:-1] for path in paths])}
    return Outcomes(
        RolloutSet.from_flat_columns(lengths, {"x": np.concatenate(paths)}, steps, ["payoff"]),
        {"payoff": 1.0},
    )


def get_default_weights(domain):
    return {reward.name: reward.default for reward in domain.rewards}


def test_fan_uses_lower_percentiles_and_minus_subtracts_them():
    original, shifted = (build_outcomes([[value - shift] * 2 for value in range(1, 11)]) for shift in (0, 3))
    assert original.fan("x")[[1, 4, 6, 9], 0].tolist() == [1, 4, 6, 9]
    assert (original.minus(original, "x") == 0).all()
    assert (original.minus(shifted, "x") == 3).all()


@given(
    st.lists(st.lists(st.integers(-5, 5), min_size=2, max_size=7), min_size=1, max_size=9),
    st.one_of(st.none(), st.integers(0, 8)),
    st.integers(-6, 6),
)
def test_where_removes_entire_rollouts_from_fans(paths, t, low):
    outcomes = build_outcomes(paths).reweighted({"payoff": 2}).where("x", t, low)
    expected_paths = [path for path in paths if (t or 0) < len(path) and path[-1 if t is None else t] >= low]
    assert outcomes.returns.tolist() == [2 * sum(path[:-1]) for path in expected_paths]
    for time, fan in enumerate(outcomes.fan("return").T):
        running_returns = [2 * sum(path[:time]) for path in expected_paths if time < len(path)]
        expected = (
            np.percentile(running_returns, PERCENTILES, method="lower")
            if running_returns
            else np.full(11, np.nan)
        )
        np.testing.assert_array_equal(fan, expected)


def test_swm_step_matches_published_model():
    state = Swm().start(np.full((2, 3), 0.5))
    next_state, outputs = Swm().step(state, np.full((2, 1), 0.7), np.array([0, 1]))
    assert sum(weight * outputs[name] for name, weight in get_default_weights(Swm).items()).tolist() == [
        -25,
        2,
    ]
    np.testing.assert_allclose([next_state["vulnerability"], next_state["timber"]], [[0.485, 0.51], [0, 5.1]])


def test_swm_matches_reference_mean_rewards():
    policies = np.array(
        [Swm.policies[name] for name in ("let-burn", "suppress-all", "coin-toss", "threshold")]
    )
    means = compute_returns(
        Swm(), policies, RolloutNoise.from_seeds(Swm(), range(20_000), 100), get_default_weights(Swm)
    ).mean(axis=1)
    assert means / 100 == pytest.approx([6.54, 6.14, -3.61, 7.06], abs=0.12)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["wildfire", "swm"])
def test_domain_env_passes_gymnasium_checker(name):
    check_env(DomainEnv(name), skip_render_check=True)


def test_simulate_rollouts_matches_domain_env():
    domain, env = Wildfire(), DomainEnv("wildfire")
    batch = Outcomes(
        simulate_rollouts(domain, domain.policies["by-weather"], range(5, 9), 60), get_default_weights(domain)
    )
    observation, _ = env.reset(seed=7)
    for t in range(60):
        assert observation.tolist() == [batch.at(name, t)[2] for name in env.observation_names]
        wind, humidity, day = observation[:3]
        observation, reward, _, truncated, _ = env.step(
            int(9 + 0.8 * wind - 0.12 * humidity - 0.15 * day > 0)
        )
        assert (reward, truncated) == (pytest.approx(batch.at("reward", t)[2], abs=0.1), t == 59)


def test_wildfire_suppression_reduces_burned_area_and_increases_fuel():
    let_burn, suppress_all = (
        simulate_rollouts(Wildfire(), Wildfire.policies[name], range(50), 60)
        for name in ("let-burn", "suppress-all")
    )
    assert suppress_all.steps["hectares burned"][0].mean() < 0.5 * let_burn.steps["hectares burned"][0].mean()
    assert suppress_all.finals["deep fuel"].mean() > 3 * let_burn.finals["deep fuel"].mean()


class SwmWithoutSimulator(Swm):
    start = observe = step = None


@pytest.mark.parametrize("use_mfmci", [True, False], ids=["mfmci", "mfmc"])
def test_stitch_rollouts_uses_no_simulator_and_no_record_twice(use_mfmci):
    database, threshold = build_database(Swm(), 20_000, 100), Swm.policies["threshold"]
    rollouts, used_records = stitch_rollouts(
        SwmWithoutSimulator(), database, threshold, 20, 100, 0, use_mfmci
    )
    assert len(set(used_records.tolist())) == len(used_records) == 2000
    actions = rollouts.steps["action"][:-1].astype(int).ravel()
    expected_burns = database.outputs[
        used_records, actions, database.output_names.tolist().index("severe burn")
    ]
    assert (rollouts.steps["severe burn"][:-1].ravel() == expected_burns).all()
    assert use_mfmci or (database.actions[used_records] == actions).all()
    with pytest.raises(VisitorError, match=r"exhausted \(records=20,000\)"):
        stitch_rollouts(SwmWithoutSimulator(), database, threshold, 200, 101, 0, use_mfmci)


def test_stitch_rollouts_takes_nearest_unused_record():
    database = build_database(Swm(), 3000, 100)
    rollouts, used_records = stitch_rollouts(Swm(), database, (-20, 0), 1, 50, 0, use_mfmci=True)
    points, stds = database.observations[:, :2], database.observations[:, :2].std(axis=0)
    for t in range(1, 50):
        distances = np.sqrt(
            np.square((points - database.next_observations[used_records[t - 1], 0, :2]) / stds).mean(axis=1)
        )
        assert rollouts.steps[DISTANCE_VARIABLE][t, 0] == pytest.approx(
            np.delete(distances, used_records[:t]).min(), abs=1e-5
        )


def test_transition_database_keeps_stored_array_names():
    database = build_database(Swm(), 200, 100)
    arrays = database.to_arrays()
    assert [*arrays] == ["variables", "numbers", "seen", "taken", "after", "results", "is_start"]
    assert TransitionDatabase.from_arrays(arrays).next_observations is database.next_observations
