"""The experiment on representation collapse, on networks with planted faults."""

import pytest
import torch

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.app.workflows.common.policy_loading import list_network_layers
from tests.support.cue_task import CueTask, create_network, record_run
from tests.support.experiments import run_experiment
from tests.support.held_objects import release_held_objects
from tests.support.stored_agents import add_stump


def create_dead_network(layer_index, activation=torch.nn.ReLU):
    network = create_network(activation)
    network[layer_index].bias[:] = -100
    return network


def run_representation(workspace, agent_id):
    return run_experiment(workspace.store, agent_id, "representation")["representation"]


@pytest.mark.parametrize(("layer_index", "activation"), [(0, torch.nn.ReLU), (2, torch.nn.Tanh)])
def test_names_the_layer_and_the_first_checkpoint(workspace, layer_index, activation):
    dead_network = create_dead_network(layer_index, activation)
    ids = record_run(workspace, create_network(activation), dead_network, dead_network)
    result = run_representation(workspace, ids[2])
    finding, layer_names = result.finding, [*list_network_layers(workspace.store, ids[2])]
    assert (result.status, finding.kind) == ("found", "representation-collapse")
    assert (finding.cause.name, finding.cause.first_checkpoint) == (layer_names[layer_index // 2], ids[1])
    assert finding.other == ids[0]
    assert finding.cause.p_value <= 0.01
    [series] = [series for series in result.charts[0].series if series.role == "bad"]
    assert series.y[0] < 0.5
    assert series.y[1:] == (1, 1)
    assert run_representation(workspace, ids[0]).status == "passed"


def test_single_checkpoint_is_compared_with_random_actions(workspace):
    network = create_network()
    network[0].weight[:, [0, 2]] = 0
    [agent_id] = record_run(workspace, network)
    finding = run_representation(workspace, agent_id).finding
    assert finding.cause.measurements["symptom"] == "weight-rank"
    assert "at most at the level of random actions" in finding.sentence


def test_non_finite_weights_are_a_cause(workspace):
    network = create_network()
    network[2].weight[0, 0] = torch.nan
    ids = record_run(workspace, create_network(), network)
    cause = run_representation(workspace, ids[1]).finding.cause
    assert (cause.measurements["symptom"], cause.measurements["weight_norm"]) == ("non-finite-weights", None)


def test_collapse_without_an_effect_is_no_cause(workspace):
    network = create_network()
    network[0].weight[:, 1:] = 0
    ids = record_run(workspace, create_network(), network)
    result = run_representation(workspace, ids[1])
    assert (result.status, result.finding) == ("noted", None)
    assert "rank 1 of 3" in result.sentence


def test_regression_without_a_collapse_is_no_cause(workspace):
    network = create_network()
    network[4].weight.neg_()
    ids = record_run(workspace, create_network(), network)
    assert run_representation(workspace, ids[1]).status == "passed"


def test_stored_episodes_suffice_without_a_simulator(workspace):
    ids = record_run(workspace, create_network(), create_dead_network(2), env=CueTask())
    for agent in workspace.agents():
        release_held_objects(agent.spec)
    assert not workspace.store.read_agent_spec(ids[1]).replayable
    assert run_representation(workspace, ids[1]).finding.other == ids[0]


def test_tree_has_no_network(workspace):
    with pytest.raises(VisitorError, match="no neural network"):
        run_representation(workspace, add_stump(workspace))
