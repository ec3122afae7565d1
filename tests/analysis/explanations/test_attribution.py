import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO, SAC

from rlvisitor import VisitorError, Workspace
from rlvisitor.analysis.agents.loaders import load_agent
from rlvisitor.analysis.core.spaces import ObservationPart
from rlvisitor.analysis.explanations import gradients, perturbation
from rlvisitor.analysis.explanations.attribution import compute_attribution
from rlvisitor.analysis.explanations.attribution_input import AttributionInput, NetworkOutput
from rlvisitor.analysis.explanations.methods import METHODS
from rlvisitor.app.demos import DEMOS
from tests.support.envs import Corridor, Noise, move_right


def make_inputs(observation, compute_scores, action=0, convolution=None):
    observation = np.asarray(observation, np.float32)
    part = ObservationPart(kind="image" if observation.ndim == 3 else "vector", shape=observation.shape)
    return AttributionInput(
        network=lambda batch: NetworkOutput(compute_scores(batch[""]), None),
        observation={"": observation},
        parts=(part,),
        action=action,
        convolution=convolution,
    )


def test_grad_cam_on_known_feature_maps():
    feature_maps, layer = [[[1, 0], [0, 0]], [[0, 0], [0, 2]]], torch.nn.ReLU()

    def compute_scores(image):
        y = layer(image).mean(dim=(2, 3)) @ torch.tensor([1.0, -1.0])
        return torch.stack([y, -y], dim=1)

    first_action, second_action = (
        make_inputs(feature_maps, compute_scores, action, layer) for action in (0, 1)
    )
    assert gradients.compute_grad_cam(first_action)[""].tolist() == [[1, 0], [0, 0]]
    assert gradients.compute_grad_cam(second_action)[""].tolist() == [[0, 0], [0, 1]]
    # The unscaled map is [[.25, 0], [0, -.5]].
    assert gradients.compute_signed_grad_cam(first_action)[""].tolist() == [[0.5, 0], [0, -1]]


def test_perturbation_scores_on_known_q_values():
    original, perturbed = torch.tensor([[2.0, 1, 0]]), torch.tensor([[1.0, 1, 0], [1, 0, 1], [7, 6, 5]])
    sarfa_scores = perturbation.compute_sarfa_score(original, perturbed, 0)
    np.testing.assert_allclose(sarfa_scores, [0.3909, 0.3585, 0], atol=1e-4)
    np.testing.assert_allclose(perturbation.compute_greydanus_score(original, perturbed), [0.5, 1.5, 37.5])


def test_attribution_of_linear_policy_matches_its_terms():
    inputs = make_inputs([2, 5, -1], lambda x: x @ torch.tensor([[3.0, 0], [0, 0], [4, 0]]))
    np.testing.assert_allclose(gradients.compute_integrated_gradients(inputs)[""], [6, 0, -4], atol=1e-5)
    np.testing.assert_allclose(perturbation.compute_perturbation_saliency(inputs)[""], [18, 0, 8])


@pytest.mark.parametrize(
    "method",
    [
        gradients.compute_integrated_gradients,
        perturbation.compute_perturbation_saliency,
        perturbation.compute_sarfa_saliency,
    ],
)
def test_attribution_ignores_distractor_outside_receptive_field(method):
    image = np.zeros((1, 60, 80))
    image[0, 14:17, 19:22], image[0, 43:48, 58:63] = 0.3, 1

    def compute_scores(images):
        energy = (images[:, 0, :30, :40] ** 2).sum(dim=(1, 2))
        return torch.stack([energy, 0 * energy, 0 * energy], dim=1)

    heatmap = np.abs(method(make_inputs(image, compute_scores))[""])
    assert heatmap.shape == (60, 80)
    assert np.abs(np.subtract(np.unravel_index(heatmap.argmax(), heatmap.shape), (15, 20))).max() <= 1
    assert heatmap[35:, 50:].max() < 1e-3 * heatmap.max()


@pytest.fixture(scope="module")
def breakout(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("breakout"))
    [agent] = workspace.record(
        DEMOS["breakout"].directories[0] / "rl_model_7841792_steps.zip", episodes=1, max_steps=200
    )
    return workspace, agent


@pytest.mark.parametrize("method", ["grad-cam-signed", "integrated-gradients", "perturbation", "sarfa"])
def test_attribution_changes_with_randomised_weights(breakout, method):
    """The sanity check of Adebayo et al. (2018)."""
    workspace, agent = breakout
    episode = workspace.episode(agent.episodes[0].id)
    trained = load_agent(agent.spec, workspace.store.read_agent_files(agent.id), False)
    randomised = copy.deepcopy(trained)
    torch.manual_seed(0)
    for layer in randomised.policy.modules():
        if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d):
            layer.reset_parameters()
    correlations = []
    for t in (60, 120, 180):
        observation, action = {"": episode.observations[t]}, episode.actions[t]
        heatmaps = [
            compute_attribution(network, agent.spec, observation, action, method, None).parts[""].ravel()
            for network in (trained, randomised)
        ]
        correlations.append(np.corrcoef(*heatmaps)[0, 1])
    assert np.abs(correlations).mean() < 0.4


@pytest.mark.parametrize("method", METHODS)
def test_explain_saves_heatmap_of_observation_size(breakout, tmp_path, method):
    workspace, agent = breakout
    episode_id = agent.episodes[0].id
    attribution = workspace.explain(episode_id, 100, method, out=tmp_path / "map.npy")
    assert attribution.target == agent.spec.action.names[workspace.episode(episode_id).actions[100]]
    assert np.load(tmp_path / "map.npy").shape == (84, 84)
    assert np.isfinite(attribution.parts[""]).all()


def test_integrated_gradients_sum_to_value_minus_baseline(workspace):
    env = Noise(spaces.Dict(speed=spaces.Box(-1, 1, (3,)), room=spaces.Discrete(3)), spaces.Box(-1, 1, (2,)))
    model = PPO("MultiInputPolicy", env, seed=0)
    [agent] = workspace.record(model, env, episodes=1)
    episode = workspace.episode(agent.episodes[0].id)
    parts = workspace.explain(episode.info.id, 4, target="value").parts
    baseline, _ = model.policy.obs_to_tensor({"speed": np.zeros(3), "room": episode.observations["room"][4]})
    assert list(parts) == ["speed"]
    assert parts["speed"].sum() == pytest.approx(
        episode.scalars["value"][4] - model.policy.predict_values(baseline).item(), abs=1e-4
    )


def test_explain_rejects_unsupported_requests(workspace):
    [callable_agent] = workspace.record(move_right, Corridor, episodes=1)
    [sac] = workspace.record(
        SAC("MlpPolicy", "Pendulum-v1", buffer_size=10), "Pendulum-v1", episodes=1, frames=False
    )
    for agent, arguments, message in [
        (callable_agent, (0,), "only its episodes"),
        (sac, (200,), "steps 0 to 199"),
        (sac, (0, "grad-cam"), "convolutional"),
        (sac, (0, "sarfa"), "discrete actions"),
        (sac, (0, None, "jump"), "torque, or value"),
    ]:
        with pytest.raises(VisitorError, match=message):
            workspace.explain(agent.episodes[0].id, *arguments)
