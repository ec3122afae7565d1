"""The critical step, on environments where it is known or can be found by brute force."""

import json
import shlex
import uuid
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from rlvisitor import VisitorError
from rlvisitor.app.cli.main import cli
from rlvisitor.app.demos import DEMOS
from rlvisitor.app.workflows.critical_step import planning, scheduler, search
from rlvisitor.app.workflows.critical_step.interventions import InterventionTester
from rlvisitor.app.workflows.critical_step.planning import CriticalStepRequest, plan_critical_step
from tests.support.cliff import Cliff
from tests.support.envs import create_linear_policy
from tests.support.held_objects import release_held_objects


@pytest.fixture(autouse=True)
def disable_worker_pool(monkeypatch):
    monkeypatch.setattr(search, "MIN_POOL_COST_STEPS", np.inf)


@pytest.fixture
def record_cliff(workspace):
    """Return a function that records a policy that never brakes, and returns its first episode."""
    env_id = f"Cliff{uuid.uuid4().hex}-v0"

    def record_episode(seed=0, max_episode_steps=None, **env_args):
        gym.register(env_id, Cliff, kwargs=env_args, max_episode_steps=max_episode_steps)
        actions = env_args.get("actions", "discrete")
        policy = torch.nn.Linear(
            3, {"discrete": 3, "continuous": 2, "multi-discrete": 5}[actions], bias=False
        )
        policy.weight.data.zero_()
        outputs = "mean" if actions == "continuous" else "logits"
        [agent] = workspace.record(policy, env_id, episodes=1, seed=seed, greedy=True, outputs=outputs)
        return agent.episodes[0]

    yield record_episode
    gym.registry.pop(env_id, None)


def run_cli(workspace, *arguments):
    result = CliRunner().invoke(cli, [*arguments, "--workspace", str(workspace.store.root), "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    ("actions", "expected_action"), [("discrete", 2), ("continuous", [1, -1]), ("multi-discrete", [2, 1])]
)
def test_cli_finds_last_step_and_what_if_reproduces_it(workspace, record_cliff, actions, expected_action):
    episode = record_cliff(rescue_steps=range(14), actions=actions)
    result = run_cli(workspace, "critical-step", episode.id)
    assert (result["t"], result["action"], result["hold"]) == (13, expected_action, 1)
    assert (result["outcome"], result["untested_step_count"]) == ("success", 0)
    assert all((point["rescue_rate"] > 0) == (point["t"] <= 13) for point in result["curve"])
    what_if = run_cli(workspace, *shlex.split(result["command"])[1:])
    assert [what_if[key]["returns"] for key in ("changed", "unchanged", "happened")] == [[1], [0], [0]]
    for t, expected_return in ((13, 1), (14, 0)):
        assert workspace.what_if(episode, t, action=expected_action).changed.returns[0] == expected_return


def test_finds_isolated_rescue_after_unrescued_steps(workspace, record_cliff):
    result = workspace.critical_step(record_cliff(rescue_steps=[*range(10), 72], length=90))
    assert result.t == 72
    assert {point.rescue_rate for point in result.curve if 10 <= point.t < 72} >= {0}


@pytest.mark.parametrize(("brake_steps", "expected_holds"), [(4, (5,)), (8, (10, 3, 1))])
def test_long_search_uses_more_holds_only_if_needed(
    workspace, record_cliff, monkeypatch, brake_steps, expected_holds
):
    monkeypatch.setattr(search, "MIN_QUICK_COST_STEPS", 0)
    result = workspace.critical_step(record_cliff(rescue_steps=[6], brake_steps=brake_steps))
    assert (result.t, result.hold, result.holds) == (6, expected_holds[0], expected_holds)


def test_rescue_that_needs_a_hold(workspace, record_cliff):
    episode = record_cliff(rescue_steps=[6], brake_steps=3)
    result = workspace.critical_step(episode)
    assert (result.t, result.hold) == (6, 3)
    assert workspace.critical_step(episode, hold=2).t is None


@pytest.mark.parametrize("max_episode_steps", [None, 22])
def test_postponement_is_no_rescue(workspace, record_cliff, max_episode_steps):
    result = workspace.critical_step(record_cliff(delay=5, max_episode_steps=max_episode_steps))
    assert (result.t, result.action, result.command) == (None, None, None)
    assert [point.rescue_rate for point in result.curve] == [0] * 20
    assert result.sentence == (
        "No action was found that avoids the failure at step 19. The search forced 3 actions for "
        "1 or 3 or 10 steps, at 20 of the steps 0 to 19."
    )


def test_horizon_sets_how_long_a_branch_must_last(workspace, record_cliff):
    episode = record_cliff(delay=40)
    assert workspace.critical_step(episode).t is None
    result = workspace.critical_step(episode, horizon=30)
    assert (result.t, result.outcome) == (19, None)
    assert result.sentence.endswith("it does not recur in the next 30 steps.")


def test_stochastic_environment_keeps_its_random_stream(workspace, record_cliff):
    draws_by_seed = {seed: np.random.default_rng(seed).random(20) for seed in range(20)}
    seed, draws = next(
        item for item in draws_by_seed.items() if item[1][-1] < 0.5 and item[1][-4:].min() > 0.2
    )
    result = workspace.critical_step(record_cliff(seed, is_stochastic=True))
    assert (result.t, result.action) == (np.flatnonzero(draws < 0.2)[-1], 2)


def test_unseeded_rescue_of_the_unchanged_agent_does_not_count(workspace, record_cliff, monkeypatch):
    episode = record_cliff()
    original_step = Cliff.step

    def step_with_other_ending(env, action):
        env.is_safe |= env.t == 19
        return original_step(env, action)

    monkeypatch.setattr(Cliff, "step", step_with_other_ending)
    result = workspace.critical_step(episode)
    assert result.t is None
    assert {point.rescue_rate for point in result.curve} == {None}
    assert "avoids it unchanged from 20 tested steps" in result.sentence


def test_timeout_needs_a_success(workspace, record_cliff):
    result = workspace.critical_step(record_cliff(rescue_steps=[4], ending="timeout", delay=15))
    assert (result.failure, result.t, result.outcome) == ("timeout", 4, "success")


def test_success_definition_judges_the_whole_episode_and_keys_the_cache(workspace, record_cliff, monkeypatch):
    episode = record_cliff(rescue_steps=range(14), ending="none")
    with pytest.raises(VisitorError, match="unknown whether this episode failed"):
        workspace.critical_step(episode)
    workspace.success("obs_2 == 1")
    assert workspace.critical_step(episode).t == 13
    workspace.success("obs_2 == 1 and t <= 9")
    result = workspace.critical_step(episode)
    assert result.t == 8
    assert not [*workspace.store.root.glob("derived/branches/*/*.zip")]
    monkeypatch.delattr(InterventionTester, "test_step")
    assert workspace.critical_step(episode) == result


def test_sampled_policy_matches_brute_force(workspace):
    """The branches must continue the recorded action noise, which is one Gumbel draw per step."""
    weights = (0, 0, 10, 1)
    [agent] = workspace.record(
        create_linear_policy(*weights),
        "CartPole-v1",
        episodes=1,
        greedy=False,
        outputs="logits",
        frames=False,
    )
    [episode] = agent.episodes
    assert episode.terminated
    what_if = workspace.what_if(episode, 5, action=int(workspace.episode(episode).actions[5]), reseed=False)
    assert what_if.changed.returns == what_if.unchanged.returns == what_if.happened.returns

    def is_rescued(t, action):
        env, rng = gym.make("CartPole-v1"), np.random.default_rng([0, 1])
        state, _ = env.reset(seed=0)
        for step in range(episode.length + 20):
            sampled_action = np.argmax(np.array([0, np.dot(state, weights)]) + rng.gumbel(size=2))
            state, _, terminated, _, _ = env.step(action if t <= step < t + 3 else int(sampled_action))
            if terminated:
                return False
        return True

    result = workspace.critical_step(episode, hold=3, horizon=20, exhaustive=True)
    assert result.t == next(
        t for t in reversed(range(episode.length)) if is_rescued(t, 0) or is_rescued(t, 1)
    )
    assert is_rescued(result.t, result.action)


def test_messages_name_why_there_is_no_search(workspace, record_cliff, monkeypatch, tmp_path):
    episode = record_cliff(rescue_steps=[3])
    [function_agent] = workspace.record(lambda observation: 0, "CartPole-v1", episodes=1, frames=False)
    release_held_objects(function_agent.spec)
    good_policy = create_linear_policy(0.1, 0.5, 10, 2)
    [good_agent] = workspace.record(good_policy, "CartPole-v1", episodes=1, outputs="q_values", frames=False)
    (tmp_path / "log.csv").write_text("episode,obs_0,action,reward\n0,0,0,1\n0,1,1,1\n")
    [imported_agent] = workspace.import_(tmp_path / "log.csv")
    for episode_info, options, message in (
        (function_agent.episodes[0], {}, "no network"),
        (good_agent.episodes[0], {}, "did not fail: it is a success"),
        (imported_agent.episodes[0], {}, "was imported"),
        (episode, {"life": 1}, "at most 0, the number of lives"),
        (episode, {"hold": 0}, "hold"),
    ):
        with pytest.raises(VisitorError, match=message):
            workspace.critical_step(episode_info, **options)
    original_step = Cliff.step
    monkeypatch.setattr(
        Cliff, "step", lambda env, action: (np.float32([9, 9, 9]), *original_step(env, action)[1:])
    )
    with pytest.raises(VisitorError, match="cannot replay this episode"):
        workspace.critical_step(episode)


@pytest.mark.parametrize("is_worker_broken", [False, True])
def test_scheduler_results_do_not_depend_on_workers(workspace, record_cliff, monkeypatch, is_worker_broken):
    request = CriticalStepRequest(episode=record_cliff(rescue_steps=[2, 7]).id, hold=1)
    plan = plan_critical_step(workspace.store, workspace.store.load_catalog(), request)
    original_test_step, worker_steps = scheduler._test_step, []

    def run_worker_step(*arguments):
        worker_steps.append(arguments[-1])
        if is_worker_broken:
            raise RuntimeError("the worker lacks the environment")
        return original_test_step(*arguments)

    monkeypatch.setattr(scheduler, "_test_step", run_worker_step)
    with ThreadPoolExecutor(1) as pool:
        step_scheduler = scheduler.StepScheduler(workspace.store, plan, False, pool, 1)
        pool.submit(int).result()
        results = [*step_scheduler.iter_results(range(10))]
    assert worker_steps
    assert [t for t, result in enumerate(results) if result.rescues] == [2, 7]


def test_lost_atari_life(workspace, monkeypatch):
    monkeypatch.setattr(planning, "LIFE_SEARCH_STEPS", 12)
    checkpoint = DEMOS["breakout"].directories[0] / "rl_model_5694464_steps.zip"
    [agent] = workspace.record(checkpoint, episodes=1, max_steps=300)
    episode = workspace.episode(agent.episodes[0])
    life_loss_step = np.flatnonzero(episode.scalars["life_lost"] == 1)[0]
    result = workspace.critical_step(episode.info, life=1, hold=10, horizon=15)
    assert (result.failure, result.failure_step) == ("life-loss", life_loss_step)
    assert result.t < life_loss_step
    what_if = workspace.what_if(
        episode.info,
        result.t,
        action=result.action,
        hold=result.hold,
        horizon=result.branch_length,
        reseed=False,
    )
    assert (what_if.changed.setbacks, what_if.unchanged.setbacks) == (0, 1)
