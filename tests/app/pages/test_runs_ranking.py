"""The Ranking tab of the Runs page."""

import json
import re
from urllib.parse import urlencode

import pytest
from plotly.io.json import to_json_plotly

from rlvisitor.app.pages.runs.ranking import build_behaviour, build_ranking
from rlvisitor.app.server.factory import create_context
from rlvisitor.app.settings import Settings
from rlvisitor.app.url_state import ExploreState, extract_query_string
from tests.support.ranked_runs import add_group


@pytest.fixture
def context(workspace, tmp_path):
    return create_context(Settings(workspace=workspace.store.root, cache=tmp_path / "cache", demo=False))


def render_ranking(context, **params):
    content, _, inputs = build_ranking(context, urlencode({"tab": "ranking", **params}, doseq=True))
    return to_json_plotly(content), inputs


def test_empty_workspace_says_what_to_record(context):
    text, inputs = render_ranking(context)
    assert "No runs yet" in text and inputs is None


def test_url_selects_the_ranking_and_links_select_the_steps(workspace, context):
    for name, offset, position in (("low", 0, 1), ("middle", 10, 1), ('hi "gh', 20, -1)):
        add_group(workspace, name, {100: [offset + index for index in range(4)]}, position=position)
    text, inputs = render_ranking(context, score="deleted", ranked="deleted", condition="deleted")
    assert "is better than each of the other 2 groups" in text and inputs[1:] == ['hi "gh', "middle"]
    assert "low is better than middle" in render_ranking(context, better="lower", ranked=["low", "middle"])[0]
    assert render_ranking(context, first_group="low", second_group="low")[1][1:] == ["low", 'hi "gh']
    assert "at or before step 1." in render_ranking(context, score_step=1)[0]

    markup = to_json_plotly(build_behaviour(context, *inputs))
    link = json.loads(re.findall(r'"href":("[^"]*")', markup)[-1])
    steps = workspace.query(ExploreState.parse(extract_query_string(link)).where).steps
    assert (len(steps), {*steps["obs_0"]}) == (64, {-1})
