from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlvisitor.analysis.core.catalog import AgentEntry, AgentNotes
from rlvisitor.analysis.core.conditions import (
    Condition,
    build_condition_titles,
    format_env_args,
    is_larger_step_cap,
    list_episode_conditions,
    list_step_caps,
)
from rlvisitor.analysis.core.episode import DEFAULT_STEP_CAP, NO_STEP_CAP, EpisodeInfo, normalise_step_cap
from rlvisitor.analysis.core.specs import EnvConfig
from tests.support.step_tables import make_agent_spec

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=30)
VALUES = st.recursive(
    SCALARS,
    lambda children: (
        st.lists(children, max_size=3)
        | st.tuples(children, children)
        | st.dictionaries(st.text(max_size=3), children, max_size=2)
    ),
    max_leaves=4,
)
ENV_ARGS = st.dictionaries(st.sampled_from(["a", "b", "token", "xml_file"]), VALUES)


def make_info(length=5, capped=False, seed=0, **fields):
    defaults = {"id": f"a_s{seed}", "agent": "a", "greedy": True, "total_reward": 0.0, "rewarded_steps": 0}
    return EpisodeInfo(
        seed=seed, length=length, terminated=not capped, truncated=capped, capped=capped, **defaults | fields
    )


def make_old_infos(*lengths_and_flags):
    return [make_info(length, capped, seed) for seed, (length, capped) in enumerate(lengths_and_flags)]


@pytest.mark.parametrize(
    ("condition", "expected_name"),
    [
        (Condition(True, None, {}), "deterministic"),
        (Condition(None, None, {}), "as recorded"),
        (Condition(None, None, {}, is_interrupted=True), "interrupted"),
        (Condition(False, 20, {"enable_wind": True}), "sampled, max 20 steps, enable_wind=True"),
        (Condition(True, None, {"b": 15.0, "a": (1, 2)}), "deterministic, a=(1, 2), b=15"),
        (Condition(True, None, {"map_name": "8x8", "render_mode": "human"}), "deterministic, map_name='8x8'"),
    ],
)
def test_name_lists_the_settings(condition, expected_name):
    assert condition.name == expected_name


@pytest.mark.parametrize("name", ["sigma", "signed_progress", "signal_gain", "passengers"])
def test_name_that_only_starts_like_a_credential_keeps_its_value(name):
    assert Condition(True, None, {name: 2}).name == f"deterministic, {name}=2"


@pytest.mark.parametrize(
    "env_args",
    [
        {"password": "hunter2"},
        {"pin_token": 1234},
        {"wandb_key": "a1b2c3d4"},
        {"xml_file": "robot.xml"},
        {"source": "/home/a/b"},
        {"source": "/home/o'neil"},
        {"sources": ["a", ("~/b",)]},
        {"id": "a1b2c3d4e5f6a7b8c9d0"},
        {"config": {"a": 1}},
        {"config": [{"b": "a"}]},
        {"sizes": [*range(20)]},
    ],
)
def test_private_or_long_value_is_named_by_a_digest(env_args):
    [text] = format_env_args(env_args)
    name, digest = text.split("=#")
    assert ([name], len(digest)) == ([*env_args], 6)


@given(ENV_ARGS)
def test_name_is_unchanged_by_storage_and_argument_order(env_args):
    info = make_info(step_cap=7, env_args=dict(reversed(env_args.items())))
    stored_info = EpisodeInfo.model_validate_json(info.model_dump_json(exclude_defaults=True))
    spec = make_agent_spec(env=EnvConfig(id="World-v0", arguments={"c": 1}))
    assert list_episode_conditions(spec, [stored_info]) == [Condition(True, 7, env_args)]


@given(ENV_ARGS, ENV_ARGS)
def test_different_arguments_have_different_names(first, second):
    assert first == second or Condition(True, None, first) != Condition(True, None, second)


def test_titles_omit_only_the_arguments_that_all_conditions_share():
    conditions = [Condition(True, None, {"g": 1}), Condition(True, 9, {"g": 1, "wind": True})]
    assert [*build_condition_titles(conditions).values()] == [
        "deterministic",
        "deterministic, max 9 steps, wind=True",
    ]


@pytest.mark.parametrize(
    ("max_steps", "step_limit", "expected"),
    [
        (None, 500, NO_STEP_CAP),
        (499, 500, 499),
        (500, 500, NO_STEP_CAP),
        (900, 500, NO_STEP_CAP),
        (DEFAULT_STEP_CAP, None, NO_STEP_CAP),
        (DEFAULT_STEP_CAP, 50_000, DEFAULT_STEP_CAP),
        (50_000, None, 50_000),
    ],
)
def test_cap_that_changes_nothing_is_not_stored(max_steps, step_limit, expected):
    assert normalise_step_cap(max_steps, step_limit) == expected


@given(*[st.sampled_from([None, 20, 500, DEFAULT_STEP_CAP, 50_000])] * 3)
def test_two_caps_are_either_one_condition_or_ordered(first, second, step_limit):
    assert [
        normalise_step_cap(first, step_limit) == normalise_step_cap(second, step_limit),
        is_larger_step_cap(first, second, step_limit),
        is_larger_step_cap(second, first, step_limit),
    ].count(True) == 1


@pytest.mark.parametrize(
    ("episodes", "expected_caps"),
    [
        ([(20, True), (12, False), (20, False)], [20, 20, 20]),
        ([(20, True), (12, False), (21, False)], [20, None, None]),
        ([(20, True), (12, False), (50, True)], [20, None, 50]),
        ([(DEFAULT_STEP_CAP, True), (12, False)], [None, None]),
        ([(12, False), (30, False)], [None, None]),
    ],
)
def test_old_cap_applies_to_all_episodes_only_if_it_fits_them(episodes, expected_caps):
    assert list_step_caps(make_old_infos(*episodes)) == expected_caps


def test_old_cap_does_not_apply_to_other_episodes():
    others = [make_info(greedy=False), make_info(step_cap=NO_STEP_CAP), make_info(seed=None, capped=True)]
    conditions = list_episode_conditions(make_agent_spec(), [make_info(20, capped=True), *others])
    expected_names = ["deterministic, max 20 steps", "sampled", "deterministic", "interrupted"]
    assert [condition.name for condition in conditions] == expected_names


@given(st.lists(st.integers(1, 40), min_size=1, max_size=8), st.integers(1, 40))
def test_one_old_recording_is_one_condition(lengths, step_cap):
    infos = make_old_infos(*((min(length, step_cap), length > step_cap) for length in lengths))
    assert {*list_step_caps(infos)} == {step_cap if max(lengths) > step_cap else None}


def test_default_condition_is_that_of_record_or_else_the_largest():
    infos = [make_info(seed=seed, step_cap=cap) for seed, cap in enumerate([7, 9, 9, NO_STEP_CAP])]
    agent = AgentEntry("a", make_agent_spec(), 0.0, AgentNotes(), tuple(infos))
    assert agent.default_group.name == "deterministic"
    assert replace(agent, episodes=agent.episodes[:3]).default_group.name == "deterministic, max 9 steps"


def test_stored_format_2_workspace_has_its_mixed_episodes_separated(format_2):
    agent = format_2.get_agent("sb3")
    assert [(group.name, [info.length for info in group.episodes]) for group in agent.conditions] == [
        ("deterministic", [11, 10]),
        ("deterministic, max 4 steps", [4]),
        ("sampled", [29]),
    ]
    assert agent.mean_return == 10.5
