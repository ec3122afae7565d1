"""The reward terms that never fire."""

from collections.abc import Sequence

from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.diagnosis.experiments.result import ExperimentResult
from rlvisitor.analysis.diagnosis.experiments.rewards.components import RewardModel, is_penalty_name
from rlvisitor.analysis.diagnosis.experiments.rewards.presentation import NamedSample
from rlvisitor.analysis.diagnosis.experiments.rewards.samples import RewardSample


def check_inactive_terms(
    model: RewardModel, target: RewardSample, checkpoints: Sequence[NamedSample]
) -> ExperimentResult:
    """Report the logged terms that are 0 at every step of `target`. An inactive penalty is no weakness.

    Args:
        checkpoints: The run's checkpoints, which show the sign of a term that fires in another one.
    """
    # A term can fire and still sum to 0, which only the steps show.
    step_values = [
        model.compute_components(episode.stored_columns)
        for episode in model.episodes
        if episode.agent.id == target.agent_id
    ]
    penalty_names, other_names, details = [], [], []
    for name in model.term_names:
        if target.components[name].any() or any(values[name].any() for values in step_values):
            continue
        if active := [item for item in checkpoints if item.rewards.components[name].any()]:
            is_penalty = all((item.rewards.components[name] <= 0).all() for item in active)
            history = f"last fires at {active[-1].name}"
        else:
            is_penalty = is_penalty_name(name)
            history = "fires at no tested checkpoint"
        if is_penalty:
            penalty_names.append(name)
            details.append(f"{name} {history}. It is a penalty, so the agent avoids it or cannot trigger it.")
        else:
            other_names.append(name)
            details.append(
                f"{name} {history}. Check that its condition can be met, and that training meets it."
            )
    episodes_text = format_count(len(target), "episode")
    if names := other_names or penalty_names:
        verb = "fires" if len(names) == 1 else "fire"
        prefix = "" if other_names else "Only the penalty " if len(names) == 1 else "Only the penalties "
        sentence = f"{prefix}{', '.join(names)} never {verb} in {episodes_text}."
    else:
        sentence = f"Every reward term fires in {episodes_text}: {', '.join(model.term_names)}."
    return ExperimentResult(
        name="inactive-terms",
        title="Inactive reward terms",
        status="noted" if other_names else "passed",
        sentence=sentence,
        details=tuple(details),
    )
