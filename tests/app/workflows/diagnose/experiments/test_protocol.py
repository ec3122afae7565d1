"""The experiment on the evaluation protocol, on a task with planted settings."""

import shlex
import sys

import numpy as np
import pytest

from rlvisitor.analysis.core.agent_protocol import PolicyOutput
from rlvisitor.analysis.core.conditions import Condition
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.perturbation import NO_PERTURBATION, Perturbation
from rlvisitor.analysis.core.setting_change import SettingChange
from rlvisitor.analysis.core.specs import EnvConfig, WrapperConfig
from rlvisitor.analysis.diagnosis.experiments.protocol.candidate_builder import CandidateBuilder
from rlvisitor.analysis.diagnosis.experiments.protocol.parameter_values import list_values
from rlvisitor.analysis.diagnosis.experiments.trial import Variant
from rlvisitor.analysis.envs.argument_parsing import parse_wrappers
from rlvisitor.analysis.envs.replay import FrameReplayer
from rlvisitor.analysis.envs.setting_inspection import inspect_settings
from rlvisitor.analysis.envs.simulator import Simulator
from rlvisitor.analysis.trees.agent import TreeAgent
from rlvisitor.app.workflows.common.policy_loading import create_observation_reader
from tests.support.experiments import run_experiment, run_in_context
from tests.support.match_task import (
    STEP_COUNT,
    add_match_agent,
    make_wrapper,
    reverse_after_noops,
    reverse_first_actions,
    shift_observation,
)
from tests.support.step_tables import make_agent_spec
from tests.support.stored_agents import add_stump


@pytest.fixture
def diagnose_match_agent(workspace):
    def diagnose_agent(**options):
        agent_id = add_match_agent(workspace.store, **options)
        return run_experiment(workspace.store, agent_id, "protocol")["protocol"]

    return diagnose_agent


def test_healthy_agent_passes_although_removing_its_normaliser_breaks_it(diagnose_match_agent):
    result = diagnose_match_agent(offset=5.0, mean=5.0, logged=STEP_COUNT)
    assert (result.status, result.finding) == ("passed", None)
    assert any(line.startswith("Without normalisation, return falls from 20") for line in result.details)


def test_setting_under_which_the_simulator_fails_is_counted_in_the_sentence(diagnose_match_agent):
    assert diagnose_match_agent(env_id="FaultyMatchTask-v1").sentence.endswith(
        "failed under 1 other setting."
    )


def test_agent_without_a_margin_over_random_actions_does_not_pass(diagnose_match_agent):
    result = diagnose_match_agent(env_id="UnrewardedMatchTask-v0")
    assert result.status == "noted"
    assert "no higher than that of random actions" in result.sentence


def test_wrong_wrapper_parameter_is_named_with_the_command_that_corrects_it(diagnose_match_agent, workspace):
    wrappers = [make_wrapper(shift_observation, shift=5.0)]
    add_match_agent(workspace.store, wrappers=wrappers, step=1, threshold=100.0)
    first_id = add_match_agent(workspace.store, wrappers=wrappers, step=2)
    result = diagnose_match_agent(wrappers=wrappers, logged=STEP_COUNT, step=3)
    cause, measurements = result.finding.cause, result.finding.cause.measurements
    assert (result.finding.kind, cause.name, cause.first_checkpoint) == (
        "protocol-sensitivity",
        "shift",
        first_id,
    )
    assert [measurements[key] for key in ("wrapper", "value", "return", "closes_gap")] == [
        "shift_observation",
        0,
        STEP_COUNT,
        True,
    ]
    words = shlex.split(result.finding.advice.split("`")[1])
    assert parse_wrappers(words[words.index("--wrapper") + 1]) == [make_wrapper(shift_observation, shift=0.0)]
    assert [marker.label for marker in result.charts[0].markers] == ["Unchanged", "Logged"]
    agent = workspace.store.load_catalog().get_agent(result.finding.agent)
    condition = agent.condition_by_episode[measurements["changed_episode"]]
    assert condition.name == "deterministic, shift_observation.shift=0.0, example"


@pytest.mark.parametrize(
    ("options", "expected_name", "expected_option"),
    [
        ({"is_reversed": True}, "is_reversed", "--env-arg is_reversed=False"),
        ({"mean": 5.0}, "norm_obs", "--statistics none"),
        ({"env_id": "VersionedMatchTask-v1"}, "version", "--env VersionedMatchTask-v0"),
        ({"wrappers": [make_wrapper(reverse_after_noops)]}, "noop_max", "noop_max=30"),
    ],
)
def test_cause_is_found_without_logs(diagnose_match_agent, options, expected_name, expected_option):
    finding = diagnose_match_agent(**options).finding
    assert finding.cause.name == expected_name
    assert expected_option in finding.advice


def test_short_time_limit_is_found_by_success(diagnose_match_agent):
    finding = diagnose_match_agent(env_id="JudgedMatchTask-v0", max_episode_steps=18).finding
    assert finding.cause.name == "max_episode_steps"
    assert "success rises from 0% to 100%" in finding.sentence


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"unit": 0.1}, id="rescaled-reward"),
        pytest.param({"is_reversed": True, "logged": -STEP_COUNT}, id="logs-agree"),
        pytest.param({"max_episode_steps": 5}, id="longer-episodes"),
        pytest.param({"max_episode_steps": 4, "logged": 8}, id="doubled-limit-reaches-logs"),
        pytest.param({"is_reversed": True, "threshold": 100.0}, id="untrained"),
    ],
)
def test_gain_that_explains_nothing_is_no_cause(diagnose_match_agent, options):
    assert diagnose_match_agent(**options).finding is None


@pytest.mark.parametrize(("logged", "expected_name"), [(STEP_COUNT, "reversed_count"), (None, None)])
def test_small_gain_is_a_cause_only_if_it_closes_the_gap_to_the_logs(
    diagnose_match_agent, logged, expected_name
):
    wrappers = [make_wrapper(reverse_first_actions, reversed_count=2)]
    finding = diagnose_match_agent(wrappers=wrappers, logged=logged).finding
    assert (finding and finding.cause.name) == expected_name


@pytest.mark.parametrize(
    ("env_id", "match_probability", "expected_name"),
    [
        ("MatchTask-v0", 1, "deterministic"),
        ("MatchTask-v0", 0.5, None),
        ("EasyMatchTask-v0", 0.5, "deterministic"),
    ],
)
def test_sampling_is_a_cause_only_if_it_beats_random_actions_or_restores_success(
    diagnose_match_agent, monkeypatch, env_id, match_probability, expected_name
):
    def select_action(self, observations, hidden_state=None, rngs=None, masks=None):
        is_match = bool(rngs) and rngs[0].random() < match_probability
        return PolicyOutput(((observations[""][:, 0] > 0) == is_match).astype(int), {})

    monkeypatch.setattr(TreeAgent, "act", select_action)
    finding = diagnose_match_agent(env_id=env_id, logged=STEP_COUNT * (2 * match_probability - 1)).finding
    assert (finding and finding.cause.name) == expected_name


@pytest.mark.parametrize("has_other_checkpoint", [True, False])
def test_replaced_statistics_are_stored_with_the_episode(workspace, has_other_checkpoint):
    store = workspace.store
    if has_other_checkpoint:
        add_match_agent(store, "VersionedMatchTask-v1", mean=5.0, step=1)
    agent_id = add_match_agent(store, "VersionedMatchTask-v1", mean=-5.0, step=2)
    cause = run_experiment(store, agent_id, "protocol")["protocol"].finding.cause
    assert (cause.name, cause.measurements["value"]) == (
        "norm_obs",
        "1 steps" if has_other_checkpoint else "estimated",
    )
    episode = store.open_episode(cause.measurements["changed_episode"])
    [observations] = create_observation_reader(store, agent_id, episode)(np.arange(STEP_COUNT)).values()
    np.testing.assert_allclose(np.abs(observations), 1, atol=0.1)


def test_episode_with_a_changed_setting_replays(workspace):
    agent_id = add_stump(workspace)
    setting = SettingChange(
        kind="sticky-actions", name="repeat_action_probability", value=0.5, wrapper_label="StickyAction"
    )
    perturbation = Perturbation(name=NO_PERTURBATION, strength=0, setting=setting)
    info, _ = run_in_context(
        workspace.store,
        agent_id,
        lambda context: context.store_example(context.baseline.with_settings(perturbation=perturbation), 3),
    )
    episode = workspace.store.open_episode(info.id)
    states = episode.read_states(np.arange(info.length + 1))
    replayer = FrameReplayer(
        EnvConfig(id="CartPole-v1"), 3, episode.actions, states, episode.info.perturbation
    )
    assert [*replayer.render_frames(info.length, info.length + 1)] == [info.length]
    workspace.what_if(info.id, info.length - 1, action=0, rollouts=1, horizon=2)


def test_stored_version_cannot_name_a_module_to_import(tmp_path, monkeypatch):
    (tmp_path / "planted_module.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    setting = SettingChange(kind="version", name="version", value="planted_module:CartPole-v1")
    perturbation = Perturbation(name=NO_PERTURBATION, strength=0, setting=setting)
    with pytest.raises(VisitorError, match="cannot be created"):
        Simulator.from_config(EnvConfig(id="CartPole-v1"), perturbation=perturbation)
    assert "planted_module" not in sys.modules


def test_atari_candidates_start_with_the_double_frame_skip():
    config = EnvConfig(id="ALE/Breakout-v5", wrappers=(WrapperConfig(path="AtariWrapper"),))
    spec, baseline = make_agent_spec(env=config, atari=True), Variant("agent", Condition(False, None, {}))
    candidates = CandidateBuilder(
        spec, baseline, inspect_settings(config, False), {}, None, False
    ).list_candidates()
    labels = [candidate.label for candidate in candidates]
    assert {*labels[:3]} == {
        "deterministic actions",
        "AtariWrapper.frame_skip=1",
        "version BreakoutNoFrameskip-v4",
    }
    assert {
        "AtariWrapper.terminal_on_life_loss=False",
        "AtariWrapper.noop_max=0",
        "repeat_action_probability=0",
    } <= {*labels}
    assert not [label for label in labels if "screen_size" in label or "frame_skip=0" in label]


@pytest.mark.parametrize(
    ("name", "value", "default", "expected_values"),
    [
        ("flip", False, False, {True}),
        ("delay", 3, 0, {0, 1, 2, 4, 6}),
        ("scale", 10.0, None, {0, 1, 5, 20}),
        ("num_repeats", 1, None, {2, 4}),
        ("stack_size", 4, None, set()),
        ("mode", "fast", "slow", set()),
    ],
)
def test_values_are_the_default_and_the_neighbours(name, value, default, expected_values):
    assert {*list_values(name, value, default)} == expected_values
