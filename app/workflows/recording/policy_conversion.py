"""Conversion of an in-process SB3 model, torch module or callable to an agent with its spec and files."""

import io
import pickle
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from rlvisitor.analysis.agents.function_agent import FunctionAgent
from rlvisitor.analysis.agents.loaders import load_agent
from rlvisitor.analysis.agents.sb3.archive import CheckpointArchive
from rlvisitor.analysis.agents.sb3.vec_normalize import (
    MISSING_STATISTICS_ERROR,
    VecNormalizeStatistics,
    parse_statistics,
    read_statistics,
)
from rlvisitor.analysis.core.agent_protocol import Agent
from rlvisitor.analysis.core.arrays import Observation
from rlvisitor.analysis.core.errors import VisitorError, format_error
from rlvisitor.analysis.core.specs import AgentSpec, CriticUnits
from rlvisitor.analysis.envs.simulator import Simulator
from rlvisitor.analysis.envs.space_specs import describe_actions
from rlvisitor.analysis.envs.wrapper_state import is_untrained

LoadedPolicy = tuple[AgentSpec, dict[str, bytes], Agent]
EXAMPLE_STEPS = 12


def is_sb3_model(policy: Any) -> bool:
    return any(cls.__name__ == "BaseAlgorithm" for cls in type(policy).__mro__)


def build_archive(model: Any) -> CheckpointArchive:
    """Save an SB3 `model` to memory, and open it as a checkpoint."""
    buffer = io.BytesIO()
    model.save(buffer)
    return CheckpointArchive(buffer)


def find_statistics(
    model: Any, archive: CheckpointArchive, statistics_path: str | Path | None, env_vec_normalize: Any
) -> VecNormalizeStatistics | None:
    """Return the VecNormalize statistics for `model`, or None if it needs none.

    Args:
        model: The SB3 model. Its own `VecNormalize` is used unless `statistics_path` is given.
        archive: The saved `model`.
        statistics_path: A saved `VecNormalize`, or "none" for no statistics.
        env_vec_normalize: The recording environment's `VecNormalize`, if any. It is the last resort, because
            it may be stale.

    Raises:
        VisitorError: If `model` was trained on normalised observations and no statistics are available.
    """
    if statistics_path:
        return None if statistics_path == "none" else read_statistics(Path(statistics_path))
    if vec_normalize := model.get_vec_normalize_env() or env_vec_normalize:
        return _read_vec_normalize(vec_normalize, has_trained=model.num_timesteps > 0)
    if archive.was_normalised():
        raise VisitorError(MISSING_STATISTICS_ERROR)
    return None


def _read_vec_normalize(wrapper: Any, has_trained: bool) -> VecNormalizeStatistics:
    """Read a live `VecNormalize`. A new one around a trained model holds only initial values."""
    statistics = parse_statistics(pickle.dumps(wrapper))
    if has_trained and wrapper.norm_obs:
        parts = wrapper.obs_rms.values() if isinstance(wrapper.obs_rms, dict) else [wrapper.obs_rms]
        if any(map(is_untrained, parts)):
            raise VisitorError(
                "the VecNormalize has no statistics yet, so the policy's inputs would differ from those in "
                "training. Load them with VecNormalize.load, or pass the file as `statistics`."
            )
    is_scale_unknown = has_trained and is_untrained(wrapper.ret_rms)
    return replace(statistics, scales_rewards=False) if is_scale_unknown else statistics


def convert_sb3_model(
    model: Any, archive: CheckpointArchive, statistics: VecNormalizeStatistics | None, simulator: Simulator
) -> LoadedPolicy:
    """Convert an SB3 `model`, and verify the result against `model.predict`."""
    from rlvisitor.analysis.agents.sb3.agent import Sb3Agent
    from rlvisitor.analysis.agents.sb3.conversion import convert_live_model
    from rlvisitor.analysis.agents.sb3.predict_check import check_matches_predict

    spec, files = convert_live_model(archive, statistics, simulator)
    agent = load_agent(spec, files, trust=True)
    check_matches_predict(model, cast(Sb3Agent, agent), files, spec.action)
    return spec, files, agent


def convert_function(policy: Any, simulator: Simulator, discount: float | None) -> LoadedPolicy:
    """Wrap a callable `policy` as an agent. It has no files, so it cannot be reloaded."""
    agent = FunctionAgent(
        policy, simulator.preprocessor.to_raw_observation, simulator.env.action_space.shape or ()
    )
    return _build_function_spec(simulator, discount), {}, agent


def convert_module(
    module: Any, simulator: Simulator, outputs: Sequence[str], discount: float | None
) -> LoadedPolicy:
    """Convert a torch `module`, whose returned tensors are named by `outputs`.

    A module that cannot be traced is recorded without its network, with a warning. One that fails on a batch
    but maps one raw observation to an action is treated as a callable.
    """
    from rlvisitor.analysis.agents.modules.adapter import ActionMismatchError, ModuleAdapter
    from rlvisitor.analysis.agents.modules.agent import ModuleAgent, serialise_module
    from rlvisitor.analysis.agents.network import compute_fingerprint, load_weights, to_tensors

    spec = _build_function_spec(simulator, discount)
    shapes = {part: simulator.preprocessor.raw_shapes[part.key] for part in spec.observation}
    examples = _collect_examples(simulator)
    try:
        if spec.action.kind == "multi-discrete" and np.any(getattr(simulator.env.action_space, "start", 0)):
            raise VisitorError(
                "a MultiDiscrete action space must have start=0 for a torch module. "
                "Wrap the module in a function that returns the action."
            )
        adapter = ModuleAdapter(module, shapes, spec.action, outputs, to_tensors(examples))
        agent = ModuleAgent(adapter, spec.action, adapter.takes_noise)
        agent.act({key: part[:1] for key, part in examples.items()})
    except ActionMismatchError:
        raise
    except Exception as error:
        # The module may be written as a plain callable, from one raw observation to one action.
        with suppress(Exception):
            loaded_policy = convert_function(module, simulator, discount)
            loaded_policy[2].act({key: part[:1] for key, part in examples.items()})
            return loaded_policy
        if isinstance(error, VisitorError):
            raise
        raise VisitorError(
            f"calling the module on a batch of observations failed ({format_error(error)}). "
            "Wrap the module in a function that calls it."
        ) from error
    try:
        files = serialise_module(adapter, examples, spec.action)
    except Exception as error:
        message = (
            f"The network was not stored, so there is no attribution or activations: {format_error(error)}"
        )
        warnings.warn(message, stacklevel=7)
        return spec.model_copy(update={"pipeline": (*spec.pipeline, message)}), {}, agent
    spec = spec.model_copy(
        update={"kind": "module", "fingerprint": compute_fingerprint(load_weights(files), files)}
    )
    return spec, files, load_agent(spec, files, trust=False)


def _build_function_spec(simulator: Simulator, discount: float | None) -> AgentSpec:
    return AgentSpec(
        kind="function",
        name="",
        run="",
        env=simulator.config,
        observation=simulator.preprocessor.parts,
        action=describe_actions(simulator.env.action_space, simulator.env),
        critic=None
        if discount is None
        else CriticUnits(discount=discount, **simulator.training_reward_settings),
        pipeline=(*simulator.pipeline,),
    )


def _collect_examples(simulator: Simulator) -> Observation:
    """Collect a batch of up to `EXAMPLE_STEPS` observations with random actions."""
    time_steps = [simulator.reset(0)]
    while len(time_steps) < EXAMPLE_STEPS and not (time_steps[-1].terminated or time_steps[-1].truncated):
        time_steps.append(simulator.step(np.asarray(simulator.env.action_space.sample())))
    return {
        key: np.stack([time_step.observation[key] for time_step in time_steps])
        for key in time_steps[0].observation
    }
