"""Training runs with given hyperparameters, returns and logged scalars, stored without training."""

import numpy as np

from rlvisitor.analysis.core.episode_batch import EpisodeBatch
from rlvisitor.analysis.core.scalar_series import ScalarSeries
from rlvisitor.cache.io.ids import make_run_id
from rlvisitor.cache.repositories.run_scalars import RunScalarRepository
from tests.support.step_tables import make_agent_spec

ENV_ID = make_agent_spec().env.id


def make_episode_batch(returns):
    """Return one episode for each of the integer `returns`, on seeds 0, 1, ..., with a reward of 1 a step."""
    step_count = sum(returns)
    return EpisodeBatch(
        lengths=np.array(returns),
        observations={"": np.arange(2 * step_count, dtype=np.float32).reshape(-1, 2)},
        actions=np.arange(step_count) % 2,
        scalars={"reward": np.ones(step_count)},
        terminated=np.ones(len(returns), np.bool_),
        truncated=np.zeros(len(returns), np.bool_),
        seeds=[*range(len(returns))],
    )


def add_logs(store, run, scalars, env_id=ENV_ID):
    """Replace the logs of `run` with `scalars`, which maps each name to (steps, values)."""
    series = {name: ScalarSeries(*map(np.asarray, arrays)) for name, arrays in scalars.items()}
    RunScalarRepository(store).add_series(make_run_id(env_id, run), "logs", series)


def add_run(store, run, returns_by_step, seed=None, **hyperparameters):
    """Store a checkpoint for each training step of `returns_by_step`, and return their ids by step."""
    agent_ids = store.add_agents(
        (make_agent_spec(f"step {step}", run=run, training_step=step), {}, [make_episode_batch(returns)])
        for step, returns in returns_by_step.items()
    )
    store.run_records.set_fields(ENV_ID, run, hyperparameters=hyperparameters, seed=seed)
    return dict(zip(returns_by_step, agent_ids, strict=True))
