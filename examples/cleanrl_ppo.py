"""Single-file PPO on CartPole in CleanRL's style. Comments mark the lines that use rlvisitor.

python examples/cleanrl_ppo.py runs/analysis
rlvisitor --workspace runs/analysis
"""

import argparse
from typing import Any

import gymnasium as gym
import torch
from torch import Tensor, nn
from torch.distributions import Categorical

import rlvisitor

ENV_ID = "CartPole-v1"
NUM_ENVS, NUM_STEPS, UPDATE_EPOCHS, NUM_MINIBATCHES = 4, 128, 4, 4
GAMMA, GAE_LAMBDA, CLIP_COEF = 0.99, 0.95, 0.2
NUM_CHECKPOINTS = 4


def build_mlp(output_size: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, output_size)
    )


class Agent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.actor, self.critic = build_mlp(2), build_mlp(1)

    def get_action_and_value(self, x: Tensor, action: Tensor | None = None) -> tuple[Tensor, ...]:
        distribution = Categorical(logits=self.actor(x))
        action = distribution.sample() if action is None else action
        return action, distribution.log_prob(action), distribution.entropy(), self.critic(x)


def collect_rollout(agent: Agent, envs: Any, observation: Tensor) -> tuple[list[Tensor], Tensor]:
    """Return (observations, actions, log-probabilities, advantages, returns) and the next observation."""
    transitions = []
    for _ in range(NUM_STEPS):
        action, log_probability, entropy, value = agent.get_action_and_value(observation)
        envs.note(value=value, entropy=entropy)  # rlvisitor: optional signals for this step
        next_observation, reward, terminated, truncated, _ = envs.step(action.numpy())
        not_done = torch.tensor(~(terminated | truncated))
        transitions.append(
            (observation, action, log_probability, value[:, 0], torch.tensor(reward).float(), not_done)
        )
        observation = torch.tensor(next_observation)
    observations, actions, log_probabilities, values, rewards, not_done = map(
        torch.stack, zip(*transitions, strict=True)
    )
    td_errors = rewards + GAMMA * not_done * torch.cat([values[1:], agent.critic(observation).T]) - values
    advantages = td_errors.clone()
    for t in reversed(range(NUM_STEPS - 1)):
        advantages[t] += GAMMA * GAE_LAMBDA * not_done[t] * advantages[t + 1]
    batch = observations, actions, log_probabilities, advantages, advantages + values
    return [part.flatten(0, 1) for part in batch], observation


def update_policy(agent: Agent, optimiser: torch.optim.Optimizer, batch: list[Tensor]) -> None:
    for _ in range(UPDATE_EPOCHS):
        for indices in torch.randperm(NUM_ENVS * NUM_STEPS).chunk(NUM_MINIBATCHES):
            observations, actions, old_log_probabilities, advantages, returns = (
                part[indices] for part in batch
            )
            _, new_log_probabilities, entropy, values = agent.get_action_and_value(observations, actions)
            ratio = (new_log_probabilities - old_log_probabilities).exp()
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
            surrogate = torch.min(ratio * advantages, ratio.clamp(1 - CLIP_COEF, 1 + CLIP_COEF) * advantages)
            loss = (0.25 * (values[:, 0] - returns) ** 2 - surrogate - 0.01 * entropy).mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()


def train(workspace_directory: str, total_timesteps: int) -> None:
    torch.manual_seed(0)
    agent = Agent()
    optimiser = torch.optim.Adam(agent.parameters(), 1e-3)
    workspace = rlvisitor.Workspace(workspace_directory)
    envs = gym.make_vec(ENV_ID, NUM_ENVS, "sync", {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP})
    envs = rlvisitor.RecordEpisodes(envs, workspace, every=10)  # rlvisitor: record training episodes
    observation = torch.tensor(envs.reset(seed=0)[0])
    num_iterations = total_timesteps // (NUM_ENVS * NUM_STEPS)
    for iteration in range(1, num_iterations + 1):
        with torch.no_grad():
            batch, observation = collect_rollout(agent, envs, observation)
        update_policy(agent, optimiser, batch)
        if (
            iteration * NUM_CHECKPOINTS // num_iterations
            > (iteration - 1) * NUM_CHECKPOINTS // num_iterations
        ):
            # rlvisitor: store and evaluate a checkpoint
            workspace.record(agent, ENV_ID, name="PPO", step=iteration * NUM_ENVS * NUM_STEPS, discount=GAMMA)
    envs.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace")
    parser.add_argument("--steps", type=int, default=60_000)
    args = parser.parse_args()
    train(args.workspace, args.steps)
