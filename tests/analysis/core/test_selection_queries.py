from dataclasses import replace
from urllib.parse import urlencode

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlvisitor.analysis.annotation.effect_sizes import choose_compared_groups
from rlvisitor.analysis.core.catalog import list_conditions
from rlvisitor.analysis.core.episode import EndingSummary
from rlvisitor.analysis.core.selection import SelectionQuery, select_steps
from rlvisitor.analysis.core.steps import StepTable
from rlvisitor.app.url_state import ExploreState
from tests.support.step_tables import make_step_table

WINDY = "deterministic, gravity=-5, wind=True"


def make_table():
    """Build the episodes a_s0, a_s1, b_s0 and b_s1 of 2 steps. Seed 1 is `WINDY`, and only a_s1 fails."""
    table = make_step_table(a=[[0, 1], [2, 3]], b=[[4, 5], [6, 7]])
    infos = {
        episode.info.id: episode.info.model_copy(
            update={
                "env_args": {"wind": True, "gravity": -5} if episode.info.seed else {},
                "ending": EndingSummary(None, None, None, episode.info.id != "a_s1"),
            }
        )
        for episode in table.episodes
    }
    agents = {
        agent.id: replace(agent, episodes=tuple(infos[info.id] for info in agent.episodes))
        for agent in table.agents
    }
    return StepTable(
        [replace(entry, info=infos[entry.info.id], agent=agents[entry.agent.id]) for entry in table.episodes]
    )


TABLE = make_table()
POSITIONS = np.column_stack([np.arange(8.0), np.zeros(8)])
ALL_ROWS, ALL_EPISODES = list(range(8)), list(range(4))


def select_indices(**criteria):
    """Return the visible rows, the selected rows and the episodes that remain."""
    selection = select_steps(TABLE, POSITIONS, SelectionQuery(**criteria))
    masks = (selection.visible, selection.selected, selection.episode_mask)
    return tuple(None if mask is None else np.flatnonzero(mask).tolist() for mask in masks)


def test_expression_intersects_focus_and_lasso():
    assert select_indices(expression="reward > 2") == (ALL_ROWS, [3, 4, 5, 6, 7], ALL_EPISODES)
    lasso = (4.5, -1, 9, -1, 9, 1, 4.5, 1)
    assert select_indices(expression="t == 1", focus=("episode:b_s1", "agent:a"), lasso=lasso)[1] == [7]


def test_expression_reads_displayed_positions_instead_of_lasso_positions():
    query = SelectionQuery(expression="x >= 2", lasso=(3.5, -1, 9, -1, 9, 1, 3.5, 1))
    assert np.flatnonzero(select_steps(TABLE, POSITIONS, query, POSITIONS[::-1]).selected).tolist() == [2, 3]


def test_filter_removes_episodes_without_matching_steps():
    assert select_indices(expression="2 < reward < 5", only_focus=True) == ([3, 4], None, [1, 2])
    assert select_indices(expression="reward > 99", only_focus=True) == ([], None, ALL_EPISODES)


def test_condition_and_outcome_intersect_agents_and_filter_episodes():
    windy_token = f"condition:{WINDY}"
    assert select_indices(focus=(windy_token, "agent:b")) == (ALL_ROWS, [6, 7], ALL_EPISODES)
    assert select_indices(focus=(windy_token,), only_focus=True) == ([2, 3, 6, 7], None, [1, 3])
    assert select_indices(focus=(windy_token, "outcome:success"), only_focus=True) == ([6, 7], None, [3])
    assert select_indices(focus=("outcome:success", "outcome:failure", "agent:a"))[1] == [0, 1, 2, 3]
    assert select_indices(focus=("outcome:failure", "agent:b"), only_focus=True) == ([], None, ALL_EPISODES)


def test_link_preserves_condition_name_and_expression():
    state = ExploreState.parse(urlencode({"focus": f"condition:{WINDY}", "where": " reward + 1 == 7 "}))
    assert np.flatnonzero(select_steps(TABLE, POSITIONS, state.query).selected).tolist() == [6]


@pytest.mark.parametrize("only_focus", [False, True])
@pytest.mark.parametrize(
    ("expression", "position"),
    [("t > 0 and rewrd > 1", 10), ("t >", 2), ("t" * 9999, 2000)],
    ids=["column", "syntax", "length"],
)
def test_invalid_expression_selects_no_rows(expression, position, only_focus):
    query = ExploreState.parse(urlencode({"where": expression, "only": only_focus, "focus": "agent:a"})).query
    selection = select_steps(TABLE, POSITIONS, query)
    assert selection.error.position == position
    assert selection.visible.all()
    assert not selection.highlighted_or_visible.any()


@given(
    st.sets(
        st.sampled_from(["agent:a", "episode:b_s0", f"condition:{WINDY}", "outcome:success", "action:LEFT"])
    ),
    st.integers(-1, 8),
)
def test_filter_shows_the_rows_that_highlight_selects(tokens, threshold):
    criteria = {"focus": tuple(sorted(tokens)), "expression": f"reward > {threshold}"}
    visible_rows, _, episode_indices = select_indices(**criteria, only_focus=True)
    assert visible_rows == select_indices(**criteria)[1]
    assert {row // 2 for row in visible_rows} <= set(episode_indices)


@pytest.mark.parametrize(
    ("selected_rows", "expected"),
    [
        ([0, 2], [("deterministic", [0]), ("deterministic", [1, 4, 5])]),
        ([2], [(WINDY, [2]), (WINDY, [3, 6, 7])]),
        ([2, 3, 6, 7], [(WINDY, [2, 3, 6, 7]), ("deterministic", [0, 1, 4, 5])]),
        (ALL_ROWS, []),
    ],
)
def test_compared_groups_have_one_condition_each(selected_rows, expected):
    mask = np.isin(ALL_ROWS, selected_rows)
    groups = choose_compared_groups(TABLE, list_conditions(TABLE.agents), mask, ~mask) or ()
    assert [(group.condition.name, np.flatnonzero(group.mask).tolist()) for group in groups] == expected
