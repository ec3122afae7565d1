"""The choice among the candidate settings of a network, and its description."""

from collections.abc import Sequence
from functools import partial
from statistics import fmean
from typing import NamedTuple

from rlvisitor.analysis.agents.checkpoint import ConvertedAgent
from rlvisitor.analysis.agents.loaders import load_agent
from rlvisitor.analysis.agents.policy_files.trial import TrialResult, run_trial
from rlvisitor.analysis.core.agent_protocol import Agent
from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.analysis.core.network_options import NetworkOptions
from rlvisitor.analysis.envs.normaliser import Normaliser
from rlvisitor.analysis.envs.rollout import iter_time_steps, seed_global_rngs
from rlvisitor.analysis.envs.simulator import Simulator

MAX_TRIAL_EPISODE_STEPS = 2000


class Choice(NamedTuple):
    options: NetworkOptions
    alternatives: tuple[NetworkOptions, ...]
    """The other candidates that the trial did not reject."""
    notes: tuple[str, ...]
    """Pipeline lines with every candidate's return."""


def choose_candidate(
    candidates: Sequence[NetworkOptions], agents: Sequence[ConvertedAgent], checkpoint_name: str, trust: bool
) -> Choice:
    """Play each candidate's agent, and return the first candidate that the trial does not reject."""
    spec, files = agents[0]
    normaliser = Normaliser.from_files(files)
    with Simulator.from_config(spec.env, normaliser, trust, spec.has_image_observations) as simulator:
        result = run_trial(
            [
                partial(_play_episode, load_agent(*agent, trust=False), simulator, spec.is_greedy_by_default)
                for agent in agents
            ]
        )
    names = _list_varying_fields(candidates)
    labels = format_candidate_labels(candidates)
    subject = " and ".join(name.replace("_max", " range").replace("_", " ") for name in names)
    returns = _format_returns(labels, result)
    chosen_index, *other_indices = result.remaining
    notes = [
        f"The file does not hold its {subject}. A trial of {checkpoint_name} on separate seeds chose "
        f"{labels[chosen_index]}. Mean returns: {returns}"
    ]
    if other_indices:
        notes.append(
            f"The trial could not tell {labels[chosen_index]}, which is more common, from "
            f"{' or '.join(labels[index] for index in other_indices)}. Values and attributions depend on "
            "the choice. To be sure, pass "
            f"{format_open_options([candidates[index] for index in result.remaining])}"
        )
    return Choice(candidates[chosen_index], tuple(candidates[index] for index in other_indices), tuple(notes))


def format_candidate_labels(candidates: Sequence[NetworkOptions]) -> list[str]:
    """Return the values in which each candidate differs from the others, such as "relu + tanh"."""
    names = _list_varying_fields(candidates)
    return [" + ".join(_format_label(candidate, name) for name in names) for candidate in candidates]


def format_open_options(candidates: Sequence[NetworkOptions]) -> str:
    """Return the options in which `candidates` differ, such as "--activation relu|tanh"."""
    return " and ".join(
        f"--{name.replace('_', '-')} "
        + "|".join(dict.fromkeys(_format_value(candidate, name) for candidate in candidates))
        for name in _list_varying_fields(candidates)
    )


def _list_varying_fields(candidates: Sequence[NetworkOptions]) -> list[str]:
    return [
        name
        for name in NetworkOptions.model_fields
        if len({getattr(candidate, name) for candidate in candidates}) > 1
    ]


def _format_label(options: NetworkOptions, name: str) -> str:
    return f"pixels in [0, {options.pixel_max}]" if name == "pixel_max" else _format_value(options, name)


def _format_value(options: NetworkOptions, name: str) -> str:
    value = getattr(options, name)
    return ",".join(value) if isinstance(value, tuple) else str(value)


def _format_returns(labels: Sequence[str], result: TrialResult) -> str:
    rows = sorted(zip(labels, result.returns, strict=True), key=lambda row: (-len(row[1]), -fmean(row[1])))
    return ", ".join(
        f"{label} {format_number(fmean(returns))} ({len(returns)} episodes)" for label, returns in rows
    )


def _play_episode(agent: Agent, simulator: Simulator, greedy: bool, seed: int) -> tuple[float, int]:
    max_steps = min(simulator.step_limit or MAX_TRIAL_EPISODE_STEPS, MAX_TRIAL_EPISODE_STEPS)
    with seed_global_rngs(seed):
        time_steps = iter_time_steps(
            agent, simulator, None, seed=seed, greedy=greedy, max_steps=max_steps, frames="none"
        )
        rewards = [time_step.reward for time_step in time_steps]
    return sum(rewards), len(rewards) - 1
