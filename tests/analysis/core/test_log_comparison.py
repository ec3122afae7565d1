"""Recorded returns are compared with the logs only in the logs' condition."""

import pytest

from rlvisitor.analysis.core.run_log import EPISODE_BUFFER_SOURCE, EVALUATIONS_FILE, LoggedReturn
from rlvisitor.analysis.core.specs import EnvConfig
from tests.support.judged_agents import compute_findings, make_agent, make_episode

WIND = {"enable_wind": True}


def make_log(source=EVALUATIONS_FILE, mean=470, deviation=30, **fields):
    defaults = {"low": mean, "high": mean, "episodes": 10, "may_be_beaten": source != EVALUATIONS_FILE}
    return LoggedReturn(source=source, deviation=deviation, **(defaults | fields))


def make_episodes(total_reward, outcome="success", **fields):
    return [make_episode(outcome, 10, total_reward / 10, **fields)] * 5


def make_checkpoint(logged, episodes, **fields):
    defaults = {"kind": "sb3", "algorithm": "PPO", "source": "runs/ppo"}
    return make_agent("agent", episodes, logged=logged, **(defaults | fields))


@pytest.mark.parametrize(
    ("returns", "has_gap"),
    [((-10, -400), False), ((-1900, -300), True), ((-250,) * 99, False), ((300,), True)],
)
def test_gap_uses_logged_std(returns, has_gap):
    episodes = [make_episode(length=1, reward=total_reward) for total_reward in returns]
    agent, _ = make_checkpoint(make_log(mean=-160, deviation=120), episodes)
    assert agent.log_comparison.has_gap == has_gap


@pytest.mark.parametrize(
    ("returns", "logged_mean", "logged_count", "has_gap"),
    [
        ((238, 307, 130, 500, 101), 500, 3, False),
        ((238, 307, 130, 500, 101), 500, 10, True),
        ((238, 307, 130, 499, 101), 500, 3, True),
        ((233, 500, 465, 471, 276), 261, 3, False),
        ((480, 500, 396, 500, 342), 75, 3, True),
    ],
)
def test_few_logged_episodes_may_be_extreme_by_chance(returns, logged_mean, logged_count, has_gap):
    episodes = [make_episode(length=1, reward=total_reward) for total_reward in returns]
    agent, _ = make_checkpoint(make_log(mean=logged_mean, deviation=0, episodes=logged_count), episodes)
    assert agent.log_comparison.has_gap == has_gap


@pytest.mark.parametrize(
    ("logged", "episodes", "spec_fields", "expected"),
    [
        (make_log(env_args={}), make_episodes(30, env_args=WIND), {}, "only these episodes had enable_wind"),
        (
            make_log(env_args={}),
            make_episodes(30),
            {"env": EnvConfig(id="World-v0", arguments=WIND)},
            "only these episodes had enable_wind=True",
        ),
        (
            make_log(),
            make_episodes(30),
            {"env": EnvConfig(id="World-v0", arguments=WIND)},
            "may differ: the logs do not say whether they had enable_wind=True",
        ),
        (make_log(env_args=WIND), make_episodes(30), {}, "only the logged episodes had enable_wind=True"),
        (make_log(), make_episodes(30, greedy=False), {}, "sampled here, and deterministic in the logs"),
        (make_log(), make_episodes(30), {"atari": True}, "deterministic here, and sampled in the logs"),
        (make_log(), make_episodes(30, "capped"), {}, "cut off at 10 steps"),
        (make_log(), make_episodes(30, "capped", step_cap=None), {}, "cut off at 10 steps"),
        (make_log(EPISODE_BUFFER_SOURCE), make_episodes(30), {"source": ""}, "--sample"),
        (make_log(EPISODE_BUFFER_SOURCE), make_episodes(30), {"source": "0f" * 16}, "--sample"),
        (make_log(EPISODE_BUFFER_SOURCE, deviation=250), make_episodes(30), {}, "--sample"),
    ],
    ids=[
        "wind-condition",
        "wind-first-recording",
        "wind-without-stored-arguments",
        "wind-in-logs",
        "sampled",
        "deterministic-atari",
        "capped",
        "capped-format-2",
        "named-callback",
        "unnamed-live-model",
        "noisy-training-episodes",
    ],
)
def test_other_condition_is_stated_without_warning(logged, episodes, spec_fields, expected):
    agent, _ = checkpoint = make_checkpoint(logged, episodes, **spec_fields)
    assert "is 30, and the run logged 470 ±" in agent.log_comparison.message
    assert expected in agent.log_comparison.message
    assert (agent.warnings, compute_findings(checkpoint)) == ([], [])


@pytest.mark.parametrize(
    ("logged", "episodes", "spec_fields"),
    [
        (make_log(), make_episodes(30) + make_episodes(5, "capped"), {}),
        (make_log(), make_episodes(30, step_cap=100), {}),
        (make_log(env_args=WIND), make_episodes(30, env_args=WIND) + make_episodes(470), {}),
        (make_log(EPISODE_BUFFER_SOURCE), make_episodes(470) + make_episodes(30, greedy=False), {}),
        (make_log(EPISODE_BUFFER_SOURCE), make_episodes(30), {"algorithm": "TD3"}),
    ],
    ids=["default", "cap-not-reached", "arguments-of-logs", "sampled-training", "no-action-distribution"],
)
def test_gap_in_condition_of_logs_is_reported(logged, episodes, spec_fields):
    agent, _ = checkpoint = make_checkpoint(logged, episodes, **spec_fields)
    [finding] = compute_findings(checkpoint)
    assert "is 30, well below the 470 ± 30" in agent.warnings[0]
    assert (finding.kind, agent.find_group(finding.condition).mean_return) == ("below-logs", 30)
    assert "may not be loaded as it was trained" in finding.advice


def test_large_deterministic_gap_names_both_causes_until_sampled_episodes_decide():
    logged = make_log(EPISODE_BUFFER_SOURCE)
    agent, _ = checkpoint = make_checkpoint(logged, make_episodes(30))
    [finding] = compute_findings(checkpoint)
    for text in (agent.warnings[0], finding.advice):
        assert all(word in text for word in ("--sample", "depends on sampling", "statistics"))
    assert "loaded as it was trained" not in finding.advice

    agent, _ = checkpoint = make_checkpoint(logged, make_episodes(30) + make_episodes(460, greedy=False))
    assert "(sampled) is 460, which agrees" in agent.log_comparison.message
    assert (agent.warnings, compute_findings(checkpoint)) == ([], [])


def test_logged_range_is_explained():
    agent, _ = make_checkpoint(make_log(low=240.8, high=249.8), [])
    assert agent.log_comparison.message == (
        "The run logged 240.8 to 249.8 in evaluations.npz "
        "(the means of the two evaluations nearest to the checkpoint)."
    )
