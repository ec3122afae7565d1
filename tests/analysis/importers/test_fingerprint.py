"""The fingerprint is part of stored agent ids, so its values must never change."""

from rlvisitor.analysis.core.spaces import ActionSpec, ObservationPart
from rlvisitor.analysis.importers.base import Trajectories
from rlvisitor.analysis.importers.fingerprint import compute_fingerprint


def test_fingerprint_of_single_observation_part():
    part = ObservationPart(kind="vector", shape=(2,), names=("x", "y"))
    action = ActionSpec(kind="discrete", names=("left", "right"), start=-1)
    trajectories = Trajectories("a table", (part,), action, [], columns=(("episode", "lap"),))
    expected = "de0d5c42ccd8f20f7d3078181ea167677e4ff9d5ead2c00e65a12eb67bbaacb1"
    assert compute_fingerprint("abc", [trajectories], None) == expected


def test_fingerprint_of_several_parts_and_agents_with_boundary_key():
    parts = (
        ObservationPart(key="camera", kind="image", shape=(4, 84, 84), stack=4),
        ObservationPart(key="room", kind="discrete", shape=(), categories=(6,), factors=(2, 3)),
    )
    action = ActionSpec(kind="continuous", names=("torque",), low=(-2,), high=(2,))
    results = [
        Trajectories("a table", parts, action, [], agent="ann"),
        Trajectories("a table", parts, action, [], agent="bob's", boundary_key="time_axis=0"),
    ]
    expected = "5a1082bc203e3c8bb314fddf58bc3aa18d158a30c420a048c6177087dc796305"
    assert compute_fingerprint("abc", results, "Pendulum-v1") == expected
