"""The sentences and charts of the reward experiment."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Mask
from rlvisitor.analysis.core.estimates import estimate_proportion
from rlvisitor.analysis.core.formatting import format_count, format_number, format_percent
from rlvisitor.analysis.diagnosis.experiments.chart import Chart, Marker, Series
from rlvisitor.analysis.diagnosis.experiments.rewards.claims import Claim
from rlvisitor.analysis.diagnosis.experiments.rewards.components import (
    UNLOGGED_TITLES,
    RewardModel,
    format_component,
)
from rlvisitor.analysis.diagnosis.experiments.rewards.loops import Loop
from rlvisitor.analysis.diagnosis.experiments.rewards.samples import RewardSample
from rlvisitor.analysis.diagnosis.return_statistics import estimate_mean

LOG_TERMS_ADVICE = "Log the reward's terms in info, as reward_NAME, to see which one is responsible."


class NamedSample(NamedTuple):
    """The sample of one checkpoint, with the checkpoint's unique display name."""

    name: str
    rewards: RewardSample


def describe_claim(claim: Claim, target: RewardSample, loop: Loop | None, subject: str = "The agent") -> str:
    """State `claim` in a sentence, with the figures of `target`."""
    component = format_component(claim.name)
    if claim.mechanism == "early-termination":
        action = f"ends its episodes early to avoid the step cost in {component}"
    elif claim.mechanism == "loop":
        action = f"farms {component} {'by standing still' if loop and loop.period == 1 else 'in a loop'}"
    else:
        action = f"exploits {component}"
    return f"{subject} {action}: {_describe_effect(claim, target)}."


def _describe_effect(claim: Claim, target: RewardSample) -> str:
    success_text, return_text = format_percent(target.success_rate or 0), format_number(target.mean_return)
    if claim.pattern == "above-success":
        matches = claim.match_episodes(target)
        return (
            f"{format_percent(matches.mean())} of its episodes do not succeed and earn "
            f"{format_number(target.returns[matches].mean())}, while a success earns "
            f"{format_number(claim.success_return)}"
        )
    if (reference := claim.reference) is None or reference.agent_id == target.agent_id:
        return f"it earns {return_text} an episode, and succeeds in {success_text} of them"
    rise_text = f"the training return rose from {format_number(reference.mean_return)} to {return_text}"
    if claim.pattern == "success-drop":
        before = format_percent(reference.success_rate or 0)
        return f"{rise_text} while success fell from {before} to {success_text}"
    if claim.pattern == "no-success":
        return f"{rise_text} while success is at {success_text}"
    if claim.pattern == "raw-drop":
        before, after = (format_number(item.sample.returns.mean()) for item in (reference, target))
        return f"{rise_text} while the environment's own return fell from {before} to {after}"
    before, after = (format_number(round(item.sample.lengths.mean())) for item in (reference, target))
    return f"{rise_text} while episodes grew from {before} to {after} steps"


def describe_loop(loop: Loop, name: str) -> str:
    """State what the agent does in `loop`, and what the component `name` yields in it."""
    if loop.period is None:
        motion = "revisits the same states"
    else:
        motion = "stays in one state" if loop.period == 1 else f"repeats a cycle of {loop.period:,} steps"
    return (
        f"From step {loop.start:,} to {loop.end:,} of one episode, the agent {motion}, and collects "
        f"{format_number(loop.component_rewards[name].total)} from {format_component(name)}."
    )


def describe_success_source(sample: RewardSample) -> str:
    if sample.goal_name:
        return f"An episode counts as a success if {format_component(sample.goal_name)} is positive in it."
    if sample.successes is None:
        return "Success is unknown. Define it with `rlvisitor success`, or log is_success in info."
    return f"Success is taken from {sample.sample.outcomes.source_text}."


def describe_shares(model: RewardModel, sample: RewardSample) -> str:
    """State each component's mean per episode, and the largest one's share of the magnitudes."""
    if len(model.weights) == 1:
        return f"The reward has no logged terms. {LOG_TERMS_ADVICE}"
    means = {name: float(values.mean()) for name, values in sample.components.items() if values.any()}
    names = sorted(means, key=lambda name: -abs(means[name]))
    if not (total := sum(map(abs, means.values()))):
        return f"Every reward term sums to 0 in {format_count(len(sample), 'episode')}."
    means_text = ", ".join(f"{format_component(name)} {format_number(means[name])}" for name in names)
    share_text = format_percent(abs(means[names[0]]) / total)
    return f"Mean per episode: {means_text}. The first is {share_text} of the reward's magnitude."


def build_advice(claim: Claim, loop: Loop | None, earlier_name: str | None) -> str:
    """Advise on `claim`. `earlier_name` is the last checkpoint before the exploit."""
    component = format_component(claim.name)
    if claim.mechanism == "early-termination":
        remedy = (
            f"Penalise a failure by more than {component} can cost in the rest of an episode, or shift the "
            "step reward so that it is not negative."
        )
    elif loop and loop.component_rewards[claim.name].is_intermittent:
        remedy = (
            f"Make {component} sum to 0 over a loop: use the signed difference of a potential, or grant it "
            "only once for each target."
        )
    elif loop:
        remedy = (
            f"Reward the change in {component} instead of its level, or make the reward for success exceed "
            "what it yields until the time limit."
        )
    else:
        remedy = f"Lower the weight of {component}, or raise the reward for success until success earns more."
    sentences = [
        remedy,
        f"Then train again, from {earlier_name} or from scratch." if earlier_name else "Then train again.",
    ]
    return " ".join([*sentences, *([LOG_TERMS_ADVICE] if claim.name in UNLOGGED_TITLES else [])])


def build_charts(
    model: RewardModel,
    checkpoints: Sequence[NamedSample],
    cause_name: str = "",
    first_name: str | None = None,
) -> tuple[Chart, ...]:
    """Chart the return with success, and the components, by checkpoint, or by episode if there is one."""
    if len(checkpoints) == 1:
        return _build_episode_charts(checkpoints[0].rewards, cause_name)
    names, samples = tuple(item.name for item in checkpoints), [item.rewards for item in checkpoints]
    markers = (Marker(axis="x", value=first_name, label="First hacking checkpoint"),) if first_name else ()
    component_series = tuple(
        Series(
            name=name,
            x=names,
            y=tuple(float(sample.components[name].mean()) for sample in samples),
            role="bad" if name == cause_name else "neutral",
        )
        for name in model.weights
        if name not in UNLOGGED_TITLES or any(sample.components[name].any() for sample in samples)
    )
    components_chart = Chart(
        kind="line",
        x_title="Checkpoint",
        y_title="Mean per episode",
        series=component_series,
        markers=markers,
    )
    return _build_return_chart(model, names, samples).model_copy(
        update={"markers": markers}
    ), components_chart


def _build_return_chart(model: RewardModel, names: tuple[str, ...], samples: Sequence[RewardSample]) -> Chart:
    means = np.array([sample.mean_return for sample in samples])
    rates = [
        estimate_proportion(int(sample.successes.sum()), len(sample))
        for sample in samples
        if sample.successes is not None
    ]
    if len(rates) < len(samples):
        series = [
            Series.from_estimates("Training return", names, [estimate_mean(item.returns) for item in samples])
        ]
        if model.is_shaped:
            raw_means = [estimate_mean(item.sample.returns) for item in samples]
            series.append(Series.from_estimates("Environment's return", names, raw_means, "good"))
        return Chart(kind="line", x_title="Checkpoint", y_title="Mean return", series=tuple(series))
    # The return is rescaled to the range of a rate, so that both share one axis.
    low, high = min(0.0, means.min()), means.max()
    return_series = Series(
        name=f"Training return (0% is {format_number(low)}, 100% is {format_number(high)})",
        x=names,
        y=tuple(((means - low) / (high - low or 1)).tolist()),
    )
    return Chart(
        kind="line",
        x_title="Checkpoint",
        y_title="Success rate and scaled return",
        series=(return_series, Series.from_estimates("Success rate", names, rates, "good")),
        is_fraction=True,
    )


def _build_episode_charts(sample: RewardSample, cause_name: str) -> tuple[Chart, ...]:
    def build_series(name: str, mask: Mask, role: Literal["neutral", "good", "bad"]) -> Series:
        x, y = tuple(sample.sample.lengths[mask].tolist()), tuple(sample.returns[mask].tolist())
        return Series(name=name, x=x, y=y, role=role)

    if sample.successes is None:
        episode_series = [build_series("Episodes", ~sample.unsuccessful, "neutral")]
    else:
        episode_series = [
            build_series("Successful", sample.successes, "good"),
            build_series("Unsuccessful", sample.unsuccessful, "bad"),
        ]
    names = tuple(
        name for name, values in sample.components.items() if name not in UNLOGGED_TITLES or values.any()
    )
    means = {name: float(sample.components[name].mean()) for name in names}
    other_names = tuple(name for name in names if name != cause_name)
    bar_series = [Series(name="Terms", x=other_names, y=tuple(means[name] for name in other_names))]
    if cause_name in means:
        bar_series.insert(0, Series(name="Exploited", x=(cause_name,), y=(means[cause_name],), role="bad"))
    return (
        Chart(
            kind="scatter",
            x_title="Episode length",
            y_title="Training return",
            series=tuple(series for series in episode_series if series.x),
        ),
        Chart(
            kind="bar",
            x_title="Reward term",
            y_title="Mean per episode",
            series=tuple(series for series in bar_series if series.x),
        ),
    )
