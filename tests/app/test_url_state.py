import json
from urllib.parse import urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlvisitor import VisitorError
from rlvisitor.app.url_state import (
    DEPENDENT_KEYS,
    EXPLICIT_KEYS,
    SLICES,
    STATE_MODELS,
    URL_KEYS,
    CompareState,
    CorrectionState,
    CurvesState,
    DemonstrationsState,
    DiagnoseState,
    ExploreState,
    FeedbackState,
    HighlightsState,
    OutcomesState,
    RankingState,
    RewardTermsState,
    TreesState,
)

# Links are released, so these are literals. A change here breaks the links that users have saved.
RELEASED_KEYS = {
    "ExploreState": "env map colour zoom show map2 colour2 zoom2 show2 layer encoder depth merge under paths "
    "thumbnails focus only lasso lasso_map lasso_within mark hide reward curve window panel branch find page "
    "open episodes_page where frequency critical",
    "RewardTermsState": "terms_agent terms_page",
    "CursorState": "episode t picture explain target",
    "ControlsState": "speed stride past future tool drag fidelity pace",
    "CompareState": "env condition a b c d seed leader challenger",
    "DiagnoseState": "env agent other tab",
    "RunsState": "env condition tab",
    "CurvesState": "env condition tab seed metric lines band smoothing steps hidden checkpoint baseline",
    "CurvesDisplayState": "log sort",
    "HighlightsState": "env condition agent other measure preferred target diverse count length",
    "DemonstrationsState": "condition teacher effect distance coverage grass mud water",
    "OutcomesState": "env domain condition set against against_condition outcome weights brush search",
    "RankingState": "env condition tab score score_step better scope ranked first_group second_group",
    "TreesState": "tree play work",
    "FeedbackState": "lesson",
    "CorrectionState": "agent verdict instead",
}
SELECTION_KEYS = "env map focus where only lasso lasso_map lasso_within mark hide"
PANE_KEYS = f"{SELECTION_KEYS} layer colour paths thumbnails"


def split_values(texts_by_name):
    return {name: set(text.split()) for name, text in texts_by_name.items()}


def test_released_keys_are_unchanged():
    assert {model.__name__: set(model.model_fields) for model in STATE_MODELS} == split_values(RELEASED_KEYS)
    assert set(URL_KEYS) == set(" ".join(RELEASED_KEYS.values()).split())


def test_released_key_encodings_are_unchanged():
    json_keys = {"zoom", "zoom2", "lasso", "mark", "hide", "window", "weights", "brush", "search", "work"}
    json_keys |= {"steps"}
    assert {name for name, key in URL_KEYS.items() if key.is_json} == json_keys
    repeated_keys = {"focus", "mark", "hide", "brush", "metric", "log", "ranked"}
    assert {name for name, key in URL_KEYS.items() if key.is_repeated} == repeated_keys


def test_each_key_is_defined_once():
    classes = {
        base for model in STATE_MODELS for base in model.__mro__ if base.__module__ == model.__module__
    }
    assert sorted(name for cls in classes for name in cls.__annotations__) == sorted(URL_KEYS)


def test_slices_have_expected_keys():
    assert {name: set(keys) for name, keys in SLICES.items()} == split_values(
        {
            "embedding-view": "env map",
            "query-view": "env map where",
            "selection-view": SELECTION_KEYS,
            "layer-view": "env map layer under map2 encoder depth",
            "map-view": f"{PANE_KEYS} merge under zoom show",
            "map2-view": f"{PANE_KEYS} map2 colour2 zoom2 show2 encoder depth",
            "reward-view": f"{SELECTION_KEYS} reward curve window",
            "list-view": "env find page open",
            "episodes-view": f"{SELECTION_KEYS} episodes_page",
            "training-view": f"{SELECTION_KEYS} panel frequency",
            "terms-view": "panel focus terms_agent terms_page",
            "branch-view": "env map branch",
            "critical-view": "critical",
            "compare-view": "env condition a b c d",
            "replay-view": "env condition a b c d seed",
            "disagreements-view": "env condition a b c d leader challenger",
            "sets-view": "env domain condition set against against_condition outcome",
            "forms-view": "env domain condition set weights",
            "search-view": "domain search",
            "outcome-view": "env domain condition set against against_condition outcome weights brush",
            "tree-view": "tree play",
            "session-view": "lesson",
            "correction-view": f"{SELECTION_KEYS} agent verdict instead",
            "work-view": "work",
            "diagnose-view": "env agent other tab",
            "curves-view": "env condition tab metric lines band smoothing steps hidden",
            "checkpoint-view": "env condition tab seed checkpoint baseline",
            "runs-view": "env condition tab",
            "ranking-view": "env condition tab score score_step better scope ranked first_group second_group",
            "checks-view": "env condition tab",
            "pair-view": "env condition agent other",
            "gallery-view": "env condition agent other preferred target",
            "demonstrations-view": "condition teacher effect distance coverage grass mud water",
            "summary-view": "env condition agent other measure diverse count length",
        }
    )


def test_dependent_and_explicit_keys_are_as_expected():
    assert {name: set(keys) for name, keys in DEPENDENT_KEYS.items()} == split_values(
        {
            "env": "map map2 zoom zoom2 show show2 encoder depth lasso lasso_map lasso_within focus only "
            "where mark hide window episode t open page explain target agent other measure preferred branch "
            "metric steps hidden checkpoint baseline score score_step ranked first_group second_group "
            "a b c d seed leader challenger condition terms_agent terms_page critical",
            "domain": "set against against_condition outcome weights brush search",
            "against": "against_condition",
            "tree": "play",
            "score": "better",
            "terms_agent": "terms_page",
            "map": "zoom",
            "map2": "zoom2",
            "layer": "zoom2",
            "encoder": "zoom2",
            "depth": "zoom2",
            "lasso": "lasso_map lasso_within",
            "agent": "measure",
            "lesson": "pace",
            "other": "measure",
            "find": "page",
            "page": "open",
        }
    )
    explicit_keys = "env map map2 encoder agent a b leader domain first_group second_group"
    assert set(EXPLICIT_KEYS) == set(explicit_keys.split())


def test_parse_decodes_json_repeated_and_boolean_keys():
    params = [
        ("zoom", "[0,1,2,3]"),
        ("focus", "agent:a"),
        ("focus", "action:UP LEFT"),
        ("only", "true"),
        ("paths", "false"),
    ]
    state = ExploreState.parse(
        urlencode([*params, ("hide", json.dumps(["info_a,b", None, 2, ["e_s0", 1], ["e_s1", 5]]))])
    )
    assert (state.zoom.top, state.focus, state.only, state.paths) == (
        3,
        ("agent:a", "action:UP LEFT"),
        True,
        False,
    )
    assert state.hide == (("info_a,b", None, 2, ("e_s0", 1), ("e_s1", 5)),)


def test_every_key_that_a_callback_reads_is_in_a_slice():
    assert {key for keys in SLICES.values() for key in keys} == {
        *ExploreState.model_fields,
        *CompareState.model_fields,
        *CurvesState.model_fields,
        *DiagnoseState.model_fields,
        *RankingState.model_fields,
        *TreesState.model_fields,
        *RewardTermsState.model_fields,
        *FeedbackState.model_fields,
        *CorrectionState.model_fields,
        *OutcomesState.model_fields,
        *HighlightsState.model_fields,
        *DemonstrationsState.model_fields,
    }


@given(
    st.sampled_from(sorted(ExploreState.model_fields.keys() - {"colour"})),
    st.text('[]",-01e9NaInfty', max_size=14),
)
def test_invalid_value_does_not_affect_other_keys(key, text):
    assert ExploreState.parse(urlencode({key: text, "colour": "value"})).colour == "value"


@pytest.mark.parametrize("zoom", ["[0,0,0,1]", "[0,1,0]", "[0,NaN,0,1]", "[1,0,0,1]"])
def test_invalid_zoom_falls_back_to_default(zoom):
    assert ExploreState.parse(urlencode({"zoom": zoom})).zoom is None


def test_malformed_link_names_the_parameter(workspace):
    with pytest.raises(VisitorError, match=r"link must be a URL.*http://\[x/"):
        workspace.steps(link="http://[x/?d=")
