"""The advice for a setting that is a cause, with the `record` command that applies it."""

import shlex
from collections.abc import Mapping

from rlvisitor.analysis.core.specs import AgentSpec, WrapperConfig
from rlvisitor.analysis.diagnosis.experiments.commands import format_assignment, list_condition_options
from rlvisitor.analysis.diagnosis.experiments.protocol.candidates import (
    ACTION_SELECTION,
    ESTIMATED_STATISTICS,
    VERSION,
    Candidate,
)

# `--wrapper` replaces the config's wrappers, and this one is skipped.
EMPTY_WRAPPER_LIST = (WrapperConfig(path="Monitor"),)
STATISTICS_NOTE_PREFIX, STATISTICS_NOTE_SUFFIX = "Statistics from ", ", frozen"


def build_advice(
    candidate: Candidate, spec: AgentSpec, is_gain: bool, trust: bool, run_specs: Mapping[str, AgentSpec]
) -> str:
    """Return what to do about a gain or a collapse under `candidate`.

    Args:
        run_specs: The run's checkpoints by name.
    """
    command = f"`{format_record_command(candidate, spec, trust, run_specs)}`"
    if candidate.value == ESTIMATED_STATISTICS:
        return (
            "The policy expects normalised observations, and its VecNormalize statistics are missing or "
            f"wrong. Save them with each checkpoint (`save_vecnormalize=True`), and run {command}."
        )
    if is_gain:
        advice = f"Evaluate with this setting: {command}."
        if candidate.name != ACTION_SELECTION:
            return f"{advice} If training had it, correct the evaluation's config. If not, train in this one."
        if candidate.value:
            return f"{advice} Exploration costs this policy much of its return."
        return f"{advice} To deploy it deterministically, train longer with less exploration."
    if candidate.name == ACTION_SELECTION:
        fix = f"Keep its actions {'sampled' if candidate.value else 'deterministic'}, or train it further"
    elif candidate.name == VERSION:
        fix = f"Pin the environment to {spec.env.id}, or fine-tune on {candidate.value}"
    else:
        fix = "Train with sticky actions and randomised starts, so that the policy cannot memorise a sequence"
    return f"{fix}. To reproduce the collapse: {command}."


def format_record_command(
    candidate: Candidate, spec: AgentSpec, trust: bool, run_specs: Mapping[str, AgentSpec]
) -> str:
    """Return the command that records the condition of `candidate`. PATH stands for the checkpoint."""
    condition, setting = candidate.variant.condition, candidate.setting
    words = ["rlvisitor", "record", "PATH" if setting else candidate.variant.agent_id]
    words += list_condition_options(condition, spec, includes_default=candidate.name == ACTION_SELECTION)
    if setting and setting.kind == "statistics":
        file_name = _get_statistics_file(run_specs.get(str(setting.value))) if setting.statistics else "none"
        words += ["--statistics", file_name]
    elif setting and setting.kind == "version":
        words += ["--env", str(setting.value)]
    elif setting:
        for wrapper in setting.apply_to(spec.env).wrappers or EMPTY_WRAPPER_LIST:
            arguments = ", ".join(format_assignment(*item) for item in wrapper.arguments.items())
            words += ["--wrapper", f"{wrapper.path}({arguments})" if arguments else wrapper.path]
    return shlex.join([*words, *(["--trust"] if trust else [])])


def _get_statistics_file(spec: AgentSpec | None) -> str:
    notes = (line for line in (spec.pipeline if spec else ()) if line.startswith(STATISTICS_NOTE_PREFIX))
    return next(notes, "FILE").removeprefix(STATISTICS_NOTE_PREFIX).removesuffix(STATISTICS_NOTE_SUFFIX)
