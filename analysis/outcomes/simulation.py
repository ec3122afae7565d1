"""Batched rollouts of a domain. Each equals the episode that `DomainEnv` produces with the same seed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.episode import zero_out_non_finite
from rlvisitor.analysis.core.progress import Progress, ignore_progress
from rlvisitor.analysis.outcomes.domain import DONE, Columns, Domain
from rlvisitor.analysis.outcomes.rollouts import RolloutSet

ACTION = "action"
# The size of a batch's state, chosen to fit in the CPU cache.
BATCH_BYTES = 1 << 20


@dataclass(frozen=True)
class RolloutNoise:
    """All random numbers of a batch of rollouts, sampled in advance. The first axis is the rollout."""

    start: Array
    """Uniform noise for `Domain.start`."""
    steps: Array
    """Uniform noise for `Domain.observe` and `Domain.step`, of shape (rollouts, horizon + 1, draws)."""
    gumbel: Array
    """Noise on the action scores, for Gumbel-max sampling as in recording. Zeros for a greedy policy."""

    @classmethod
    def from_seeds(cls, domain: Domain, seeds: Sequence[int], horizon: int) -> RolloutNoise:
        sample_count = domain.start_draws + (horizon + 1) * domain.draws
        samples = np.array([np.random.default_rng(seed).random(sample_count) for seed in seeds])
        gumbel_shape = (horizon + 1, len(domain.actions))
        gumbel = (
            np.array([np.random.default_rng([seed, 1]).gumbel(size=gumbel_shape) for seed in seeds])
            if domain.samples
            else np.zeros((len(seeds), horizon + 1, 1))
        )
        start, steps = np.split(samples, [domain.start_draws], axis=1)
        return cls(start, steps.reshape(len(seeds), horizon + 1, domain.draws), gumbel)

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, indices: Array) -> RolloutNoise:
        return RolloutNoise(self.start[indices], self.steps[indices], self.gumbel[indices])


class BatchStep(NamedTuple):
    """One time step of a batch of rollouts."""

    state: Columns
    noise: Array
    observations: Columns
    is_running: Mask
    """A mask of the rollouts that take this step. It is all False at the horizon."""
    actions: Array
    outputs: Columns


class StepRecord(NamedTuple):
    """The fields of a `BatchStep` that a `RolloutSet` stores."""

    observations: Columns
    outputs: Columns
    actions: Array
    is_running: Mask


def observe_domain(domain: Domain, state: Columns, noise: Array) -> Columns:
    """Call `domain.observe`, and return float32 copies of its variables."""
    return {name: np.array(values, np.float32) for name, values in domain.observe(state, noise).items()}


def step_domain(domain: Domain, state: Columns, noise: Array, actions: Array) -> tuple[Columns, Columns]:
    """Call `domain.step` on a copy of `state`, which it may modify in place. `DONE` defaults to False."""
    next_state, outputs = domain.step({name: column.copy() for name, column in state.items()}, noise, actions)
    return next_state, {DONE: np.zeros(len(noise), np.bool_), **outputs}


def iterate_steps(domain: Domain, parameters: Array, noise: RolloutNoise) -> Iterator[BatchStep]:
    """Yield the steps 0 to the horizon, inclusive. A terminated rollout keeps its final state.

    `parameters` has one row of policy parameters for each rollout in `noise`.
    """
    state, is_running = domain.start(noise.start), np.ones(len(noise), np.bool_)
    horizon = noise.steps.shape[1] - 1
    for t in range(horizon + 1):
        step_noise = noise.steps[:, t]
        observations = observe_domain(domain, state, step_noise)
        actions = (domain.scores(parameters, observations) + noise.gumbel[:, t]).argmax(axis=1)
        next_state, outputs = step_domain(domain, state, step_noise, actions)
        yield BatchStep(state, step_noise, observations, is_running & (t < horizon), actions, outputs)
        if not is_running.all():
            next_state = {
                name: np.where(is_running, column.T, state[name].T).T for name, column in next_state.items()
            }
        state, is_running = next_state, is_running & ~np.asarray(outputs[DONE], np.bool_)


def split_batches(domain: Domain, rollout_count: int) -> list[Array]:
    """Split the indices of `rollout_count` rollouts into batches with at most `BATCH_BYTES` of state."""
    state = domain.start(np.full((1, domain.start_draws), 0.5))
    batch_size = max(1, BATCH_BYTES // max(200, sum(column.nbytes for column in state.values())))
    return np.array_split(np.arange(rollout_count), -(-rollout_count // batch_size))


def compute_returns(
    domain: Domain, parameters: Array, noise: RolloutNoise, weights: Mapping[str, float]
) -> Array:
    """Return the return of each row of `parameters` on each rollout of `noise`, as (policies, rollouts)."""
    returns = np.zeros(len(parameters) * len(noise))
    for indices in split_batches(domain, len(returns)):
        for step in iterate_steps(domain, parameters[indices // len(noise)], noise[indices % len(noise)]):
            rewards = sum(
                weight * zero_out_non_finite(step.outputs[name]) for name, weight in weights.items()
            )
            returns[indices] += np.where(step.is_running, rewards, 0)
    return returns.reshape(len(parameters), len(noise))


def simulate_rollouts(
    domain: Domain,
    parameters: Sequence[float],
    seeds: Sequence[int],
    horizon: int,
    progress: Progress = ignore_progress,
) -> RolloutSet:
    """Simulate one rollout of the policy with `parameters` for each of `seeds`."""
    batches = []
    for indices in split_batches(domain, len(seeds)):
        progress("Simulating", indices[0] / len(seeds))
        noise = RolloutNoise.from_seeds(domain, seeds[indices[0] : indices[-1] + 1], horizon)
        steps = iterate_steps(domain, np.tile(parameters, (len(indices), 1)), noise)
        batches.append(
            [StepRecord(step.observations, step.outputs, step.actions, step.is_running) for step in steps]
        )
    return build_rollout_set(domain, batches)


def build_rollout_set(domain: Domain, batches: Sequence[Sequence[StepRecord]]) -> RolloutSet:
    """Combine `batches`, each with one record for every step from 0 to the horizon, into a `RolloutSet`."""

    def stack_field(get_field: Callable[[StepRecord], Array]) -> Array:
        """Return one field with shape (rollouts, times)."""
        return np.concatenate([np.array([*map(get_field, batch)]) for batch in batches], axis=1).T

    def stack_observation(name: str) -> Array:
        return stack_field(lambda record: record.observations[name])

    def stack_output(name: str) -> Array:
        return stack_field(lambda record: record.outputs[name])

    step_mask = stack_field(lambda record: record.is_running)
    lengths = step_mask.sum(axis=1)
    state_mask = np.arange(step_mask.shape[1]) <= lengths[:, None]
    first_record = batches[0][0]
    steps = {name: stack_output(name)[step_mask] for name in first_record.outputs if name != DONE}
    steps[ACTION] = stack_field(lambda record: record.actions)[step_mask]
    states = {name: stack_observation(name)[state_mask] for name in first_record.observations}
    return RolloutSet.from_flat_columns(lengths, states, steps, [reward.name for reward in domain.rewards])


def simulate_final_state(domain: Domain, parameters: Sequence[float], seed: int, horizon: int) -> Columns:
    """Simulate the rollout with `seed`, and return its final state without the batch axis."""
    noise = RolloutNoise.from_seeds(domain, [seed], horizon)
    *_, last_step = iterate_steps(domain, np.array([parameters]), noise)
    return {name: column[0] for name, column in last_step.state.items()}
