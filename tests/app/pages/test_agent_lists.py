"""The statistics in the Agents page's table and on the agent cards."""

import re
from dataclasses import replace

from rlvisitor.analysis.core.catalog import Catalog, assign_judges
from rlvisitor.app.presenters.agent_cards import build_scale_note, list_cards
from rlvisitor.components.agents.table import build_environment_section
from rlvisitor.components.common.static_html import to_html
from tests.support.judged_episodes import make_agent, make_info

# On CartPole, a truncation is a success and a termination is a failure.
DEFAULT_EPISODES = [make_info([1] * 500, "truncated")] * 4 + [make_info([1] * 100)]
SAMPLED_EPISODES = [make_info([1] * 10, greedy=False)] * 6


def make_environment(env_id="CartPole-v1", **episodes_by_name):
    agents = [make_agent(infos, env_id, name, run=name) for name, infos in episodes_by_name.items()]
    return Catalog.from_agents(assign_judges(agents)).environments[0]


def render_section(environment):
    return to_html(build_environment_section(environment, environment.agents, "/", [], "{}:{}".format))


def read_rows(environment):
    """Return the texts of each table row, starting with the headings."""
    rows = re.findall(r"<tr.*?</tr>", render_section(environment))
    return [re.findall(r">([^<]+)<", row) for row in rows]


def test_each_condition_has_a_row_with_its_own_statistics():
    headings, totals, default, sampled = read_rows(make_environment(a=SAMPLED_EPISODES + DEFAULT_EPISODES))
    assert headings[4:] == ["Success", "Failure", "Timeout", "Scaled across conditions"]
    assert totals[1:] == ["11", "2,160"]
    assert default[:7] == ["deterministic", "default", "5", "2,100", "420 ± 178.9", "80%", "30% to 99%"]
    assert sampled[:8] == ["sampled", "6", "60", "10 ± 0", "0%", "0% to 48%", "100%", "52% to 100%"]


def test_single_condition_is_shown_only_if_agents_differ_in_it():
    section = render_section(make_environment(a=DEFAULT_EPISODES, b=DEFAULT_EPISODES))
    assert not re.search("deterministic|ondition", section)
    assert "Outcomes come from the rules of this Gymnasium task." in section
    _, first, second = read_rows(make_environment(a=DEFAULT_EPISODES, b=SAMPLED_EPISODES))
    assert (first[1], second[1]) == ("deterministic", "sampled")


def test_single_agent_links_to_compare_only_with_several_conditions():
    assert ">Compare<" in render_section(make_environment(a=DEFAULT_EPISODES + SAMPLED_EPISODES))
    assert ">Compare<" not in render_section(make_environment(a=DEFAULT_EPISODES))


def test_unknown_outcomes_have_no_rates():
    capped_episodes = [make_info([1] * 20, "capped"), make_info([1] * 9, step_cap=20)]
    assert read_rows(make_environment(a=capped_episodes))[1][-1] == "unknown in 1 of 2"
    environment = make_environment("Pendulum-v1", a=[make_info([-1] * 200, "truncated")])
    assert "Success" not in read_rows(environment)[0]
    assert re.search("no signal of success.*Define success", render_section(environment))


def test_cards_follow_focused_condition():
    environment = make_environment(a=DEFAULT_EPISODES + SAMPLED_EPISODES, b=DEFAULT_EPISODES)

    def get_returns(*condition_names):
        return [card.group and card.group.mean_return for card in list_cards(environment, condition_names)]

    assert get_returns() == get_returns("deleted") == [420, 420]
    assert get_returns("sampled") == [10, None]
    # The warnings and the log comparison need the conditions that are not focused.
    assert [card.agent for card in list_cards(environment, ["sampled"])] == [*environment.agents]
    assert build_scale_note(list_cards(environment)) is None
    sampled_agent = environment.agents[0].select_condition("sampled")
    assert build_scale_note(list_cards(replace(environment, agents=(sampled_agent, environment.agents[1]))))
