"""The verdict on an export, from outputs with known differences."""

from types import SimpleNamespace

import numpy as np
import pytest

from rlvisitor.analysis.core.spaces import ActionSpec
from rlvisitor.analysis.core.specs import EnvConfig, WrapperConfig
from rlvisitor.analysis.diagnosis.export_agreement import ComparedPolicy, compare_export
from rlvisitor.analysis.diagnosis.policy_diff import GREEDY_ACTION, get_incompatibility_error
from tests.support.step_tables import make_agent_spec

DISCRETE = ActionSpec(kind="discrete", names=("left", "right"))
CONTINUOUS = ActionSpec(kind="continuous", names=("torque",), low=(-2,), high=(2,))


def make_policy(name, action_spec, actions, weights=b"a", **signals):
    agent = SimpleNamespace(id=name, title=name, spec=make_agent_spec(name, action=action_spec))
    outputs = {key: np.array(values) for key, values in {GREEDY_ACTION: actions, **signals}.items()}
    return ComparedPolicy(agent, outputs, frozenset([weights]), None)


@pytest.mark.parametrize(("action", "differing_count"), [(1.00001, 0), (1.01, 1), (np.nan, 1)])
def test_continuous_actions_must_be_equal_up_to_rounding(action, differing_count):
    checkpoint = make_policy("zip", CONTINUOUS, [[0.0], [1.0]])
    verdict = compare_export(make_policy("export", CONTINUOUS, [[0.0], [action]]), [checkpoint])
    assert (verdict.agree, verdict.differing_states) == (not differing_count, differing_count)


def test_only_a_tie_excuses_another_discrete_action():
    checkpoint = make_policy("zip", DISCRETE, [0, 0], q_values=[[5, 5 - 1e-6], [5, 4.9]])
    assert compare_export(make_policy("export", DISCRETE, [1, 0]), [checkpoint]).agree
    assert compare_export(make_policy("export", DISCRETE, [0, 1]), [checkpoint]).cause == "other-processing"


def test_export_is_compared_with_the_checkpoint_that_has_its_weights():
    source = make_policy("source", DISCRETE, [0, 0])
    closer = make_policy("closer", DISCRETE, [1, 0], weights=b"b")
    assert compare_export(make_policy("export", DISCRETE, [1, 1]), [source, closer]).checkpoint == "source"


def test_inferred_atari_wrapper_is_compatible_with_that_of_a_config():
    config, inferred, other = (
        make_agent_spec(
            "agent",
            env=EnvConfig(id="Pong", wrappers=(WrapperConfig(path="AtariWrapper", arguments=arguments),)),
        )
        for arguments in ({}, {"screen_size": 84}, {"frame_skip": 2})
    )
    assert get_incompatibility_error(config, inferred) is None
    assert "wrappers differ" in get_incompatibility_error(config, other)
