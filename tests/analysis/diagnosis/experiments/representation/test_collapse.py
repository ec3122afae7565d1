"""Layer statistics and the criteria of collapse, on synthetic activations."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from rlvisitor.analysis.agents.layer_structure import trace_layer_structure
from rlvisitor.analysis.agents.network import ForwardOutput
from rlvisitor.analysis.diagnosis.experiments.representation.collapse import (
    Collapse,
    find_collapse,
)
from rlvisitor.analysis.diagnosis.experiments.representation.layer_statistics import (
    Layer,
    LayerStatistics,
    NetworkStatistics,
    compute_layer_statistics,
    compute_srank,
)
from rlvisitor.app.workflows.diagnose.measurements.probe_states import select_diverse_rows


def make_network(*dormant_fractions, is_q_network=False):
    layers = {
        str(index): Layer("", True, True, index == 0, False, LayerStatistics(64, fraction, 20, 60, 64, 1.0))
        for index, fraction in enumerate(dormant_fractions)
    }
    return NetworkStatistics(layers, 512, is_q_network)


@pytest.mark.parametrize(("singular_values", "expected"), [([0, 0], 0), ([1, 1, 1], 3), ([70, 29.5, 0.5], 2)])
def test_srank(singular_values, expected):
    assert compute_srank(np.diag(singular_values)) == expected


def test_dead_constant_and_saturated_units_are_dormant():
    values = np.random.default_rng(0).uniform(-0.5, 0.5, (200, 1, 8))
    values[..., 0], values[..., 1], values[..., 2] = 0, 0.3, np.sign(values[..., 2])
    statistics = compute_layer_statistics(values, np.ones((8, 2)), True, (-1, 1))
    assert statistics == (8, 3 / 8, 6, 1, 2, 4)
    assert compute_layer_statistics(values, np.ones((8, 2)), True).dormant_fraction == 2 / 8


def test_channel_that_varies_only_by_position_is_dormant():
    values = np.random.default_rng(0).uniform(size=(50, 9, 4))
    values[..., 0] = np.arange(9) / 9
    statistics = compute_layer_statistics(values, np.eye(4), True)
    assert (statistics.dormant_fraction, statistics.feature_rank) == (0.25, 3)


def test_origin_is_the_earliest_collapse_then_the_first_layer():
    healthy, collapsed = make_network(0.1, 0.1), make_network(0.9, 1)
    assert find_collapse([healthy, collapsed]) == Collapse("0", "dormant-units", 1)
    assert find_collapse([healthy, make_network(0.1, 1), collapsed]) == Collapse("1", "dormant-units", 1)


def test_partial_collapse_is_the_origin_only_of_a_similar_one():
    assert find_collapse([make_network(0.7, 0.9)]).layer_name == "0"
    assert find_collapse([make_network(0.7, 1)]).layer_name == "1"


def test_sparse_q_network_is_not_collapsed():
    history = [make_network(0.6, fraction, is_q_network=True) for fraction in (0.94, 0.96)]
    assert find_collapse(history[:1]) is None
    assert find_collapse(history, reference_index=0) is None


def test_loss_of_half_the_units_is_a_collapse_only_if_the_action_is_constant():
    healthy, sparse = make_network(0.05, 0.1), make_network(0.15, 0.55)
    assert find_collapse([healthy, sparse], reference_index=0) is None
    history = [healthy, sparse._replace(has_constant_action=True)]
    assert find_collapse(history, reference_index=0) == Collapse("1", "dormant-units", 1)


def test_probe_set_skips_repeated_and_non_finite_states():
    states = np.array([*[0.0] * 100, np.nan, 1, 2])[:, None]
    assert sorted(select_diverse_rows({"": states}, 10)) == [0, 101, 102]


def test_roles_follow_the_graph_and_not_the_names():
    names = ("trunk", "value_like", "head", "other", "other_head")
    policy = torch.nn.ModuleDict({name: torch.nn.Linear(2, 2) for name in names}).requires_grad_(False)

    def forward(observations):
        features = policy.trunk(observations[""])
        value = policy.other_head(policy.other(features))
        return ForwardOutput(logits=policy["head"](policy.value_like(features)), value=value)

    layers = trace_layer_structure(
        SimpleNamespace(policy=policy, forward=forward), {"": np.ones((1, 2), "f")}
    )
    assert {name for name, layer in layers.items() if layer.is_actor} == {"trunk", "value_like", "head"}
    assert {name for name, layer in layers.items() if layer.is_hidden} == {"trunk", "value_like", "other"}
