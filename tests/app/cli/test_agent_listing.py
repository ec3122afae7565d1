import json
import math
from dataclasses import replace

from typer.testing import CliRunner

from rlvisitor.analysis.core.run_log import LoggedReturn
from rlvisitor.app.cli.agent_listing import (
    format_agent_table,
    format_episode_table,
    serialise_agent,
    serialise_episodes,
)
from rlvisitor.app.cli.main import cli
from tests.support.envs import Corridor, move_right
from tests.support.judged_episodes import make_agent, make_info

BALANCED, FALLEN = make_info([1] * 500, "truncated"), make_info([1] * 10)
SAMPLED = make_info([1] * 10, greedy=False)


def split_rows(table):
    return [" ".join(line.split()) for line in table.splitlines()]


def test_table_has_one_row_and_one_source_line_for_one_condition():
    assert split_rows(format_agent_table([make_agent([BALANCED] * 4 + [FALLEN], "CartPole-v1")], False)) == [
        "Agent Episodes Steps Return Success Failure Timeout",
        "agent 5 2,010 402 ± 219.1 80% (30–99) 20% (1–70) 0% (0–54)",
        "",
        "Ranges in parentheses are 95% confidence intervals.",
        "Outcomes are from the rules of this Gymnasium task.",
    ]


def test_table_has_no_outcome_columns_if_all_are_unknown():
    agents = [make_agent([FALLEN])]
    assert split_rows(format_agent_table(agents, False)) == ["Agent Episodes Steps Return", "agent 1 10 10"]
    assert "rlvisitor success" in format_agent_table(agents, explain_unknown=True)


def test_table_names_conditions_that_differ_within_or_between_agents():
    rows = split_rows(format_agent_table([make_agent([BALANCED, SAMPLED], "CartPole-v1")], False))
    assert [row.partition("%")[0] for row in rows[1:4]] == [
        "agent 2 510",
        "deterministic 1 500 500 100",
        "sampled 1 10 10 0",
    ]
    rows = split_rows(format_agent_table([make_agent([FALLEN]), make_agent([SAMPLED], name="other")], False))
    assert rows[1:] == ["agent 1 10", "deterministic 1 10 10", "other 1 10", "sampled 1 10 10"]


def test_wide_table_keeps_only_success_interval():
    agent = make_agent([BALANCED] * 300 + [FALLEN], "CartPole-v1", name="a" * 52)
    table = format_agent_table([agent], False)
    assert max(map(len, table.splitlines())) <= 120
    assert split_rows(table)[1].endswith(">99% (98–100) <1% 0%")


def test_json_has_rates_of_each_condition():
    result = serialise_agent(make_agent([BALANCED, FALLEN, SAMPLED], "CartPole-v1"))
    assert (result["episodes"], result["mean_return"], result["success_rate"]) == (3, 255, 0.5)
    keys = ("name", "episodes", "mean_return", "success_rate", "failure_rate", "outcome_source")
    assert [[group[key] for key in keys] for group in result["conditions"]] == [
        ["deterministic", 2, 255, 0.5, 0.5, "task"],
        ["sampled", 1, 10, 0, 1, "task"],
    ]
    low, high = result["success_interval"]
    assert 0 < low < 0.5 < high < 1


def test_json_is_valid_without_episodes_and_with_overflow():
    logged = LoggedReturn(source="log", low=1, high=1, deviation=math.nan, episodes=1, may_be_beaten=True)
    overflowed = make_agent([FALLEN.model_copy(update={"total_reward": math.inf})], logged=logged)
    for agent in (overflowed, replace(overflowed, episodes=())):
        result = json.loads(json.dumps([serialise_agent(agent), serialise_episodes(agent)], allow_nan=False))
        assert result[0]["mean_return"] is result[0]["success_rate"] is None


def test_episodes_have_condition_and_outcome():
    agent = make_agent([BALANCED, SAMPLED], "CartPole-v1")
    assert split_rows(format_episode_table(agent))[:3] == [
        "Episode Steps Return End reason Outcome Condition",
        "agent_s0 500 500 truncated success deterministic",
        "agent_s1 10 10 terminated failure sampled",
    ]
    expected = {"condition": "sampled", "outcome": "failure", "outcome_source": "task"}
    assert expected.items() <= serialise_episodes(agent)[1].items()


def test_success_command_shows_sets_and_clears_definition(workspace):
    workspace.record(move_right, Corridor(), episodes=2, frames=False)

    def run_success(*arguments):
        result = CliRunner().invoke(cli, ["success", *arguments, "--workspace", str(workspace.store.root)])
        assert result.exit_code == 0, result.exception
        return result.stdout

    assert run_success().startswith("Corridor has no success definition.")
    result = json.loads(run_success("obs_1 > 0", "--env", "Corridor", "--json"))
    assert (result["definition"], result["agents"][0]["success_rate"]) == ("obs_1 > 0", 0.5)
    assert "defines success as: obs_1 > 0" in run_success()
    assert json.loads(run_success("--clear", "--json"))["definition"] is None
