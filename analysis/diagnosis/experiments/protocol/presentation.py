"""The text and the chart of the effects of changed settings."""

from collections.abc import Sequence
from typing import Any

from pydantic import JsonValue

from rlvisitor.analysis.core.conditions import format_argument
from rlvisitor.analysis.core.episode import DEFAULT_STEP_CAP
from rlvisitor.analysis.core.formatting import format_count, format_number, format_percent
from rlvisitor.analysis.diagnosis.experiments.chart import Chart, Marker, Series
from rlvisitor.analysis.diagnosis.experiments.effects import VariantEffect
from rlvisitor.analysis.diagnosis.experiments.protocol.candidates import Candidate
from rlvisitor.analysis.diagnosis.experiments.protocol.verdicts import MIN_LISTED_SIZE, LogReference
from rlvisitor.analysis.diagnosis.experiments.trial import Sample
from rlvisitor.analysis.diagnosis.return_statistics import estimate_mean

MIN_BAR_COUNT, MAX_BAR_COUNT = 4, 10

CandidateEffect = tuple[Candidate, VariantEffect]


def has_listed_change(candidate: Candidate, effect: VariantEffect) -> bool:
    """Return whether the change in performance is worth listing. A time limit's is that of success."""
    size = (effect.success_change or 0) if candidate.changes_time_limit else effect.size
    return not effect.error and (abs(size) >= max(MIN_LISTED_SIZE, effect.size_margin) or effect.is_confirmed)


def format_change(candidate: Candidate) -> str:
    """Return the start of a sentence, such as "With sampled actions"."""
    label = candidate.label
    return f"W{label[1:]}" if label.startswith("without ") else f"With {label}"


def describe_effect(candidate: Candidate, effect: VariantEffect) -> str:
    """Return a sentence without its full stop, with the seeds that it rests on."""
    text = f"{format_change(candidate)}, {effect.describe_change()}"
    if candidate.changes_time_limit and not effect.is_identical:
        before, after = map(_format_reward_rate, (effect.baseline_sample, effect.sample))
        text += f", with a reward per step of {after} against {before}"
    elif effect.is_shortened and candidate.changes_action_repeat:
        text += ", which cover a different number of frames"
    elif not effect.is_shortened and any(trial.info.capped for trial in effect.sample.trials):
        text += f" within {effect.sample.variant.condition.step_cap or DEFAULT_STEP_CAP:,} steps"
    noun = "screening seed" if effect.p_value is None else "fresh seed"
    return f"{text} ({format_count(len(effect.sample), noun)})"


def describe_log_gap(effect: VariantEffect, logs: LogReference | None) -> str:
    """Return a sentence on whether a gain closes the gap to the run's logs."""
    if logs is None:
        return "The run has no logs to compare with."
    if not logs.has_gap:
        return f"The run logged {logs.logged.description}."
    if logs.is_reached(effect):
        return f"That closes the gap to the logged {logs.logged.description}."
    if effect.is_shortened or any(trial.info.capped for trial in effect.sample.trials):
        return f"A step cap prevents a comparison with the logged {logs.logged.description}."
    fraction = min(max(effect.return_change / logs.shortfall, 0), 1)
    return f"That closes {format_percent(fraction)} of the gap to the logged {logs.logged.description}."


def build_measurements(candidate: Candidate, effect: VariantEffect) -> dict[str, JsonValue]:
    setting = candidate.setting
    return {
        "name": candidate.name,
        "condition": candidate.variant.condition.name,
        "wrapper": (setting.wrapper_label or None) if setting else None,
        "baseline_value": _redact_value(candidate.name, candidate.old_value),
        "value": _redact_value(candidate.name, candidate.value),
        "baseline_return": float(effect.baseline_sample.returns.mean()),
        "return": float(effect.sample.returns.mean()),
        "baseline_success_rate": effect.baseline_sample.outcomes.success_rate,
        "success_rate": effect.sample.outcomes.success_rate,
        "episodes": len(effect.sample),
        "step_cap": effect.sample.variant.condition.step_cap,
        "size": effect.size,
    }


def build_chart(pairs: Sequence[CandidateEffect], baseline_return: float, logs: LogReference | None) -> Chart:
    """Plot the return under the settings that move it most. `pairs` must have trials."""
    # A time limit changes the return trivially, and its bars would dwarf the others.
    pairs = [pair for pair in pairs if not pair[0].changes_time_limit or has_listed_change(*pair)] or pairs
    ordered_pairs = sorted(
        pairs, key=lambda pair: (not pair[1].is_confirmed, not has_listed_change(*pair), -abs(pair[1].size))
    )
    bar_count = min(max(sum(has_listed_change(*pair) for pair in pairs), MIN_BAR_COUNT), MAX_BAR_COUNT)
    plotted_pairs = ordered_pairs[:bar_count]
    effects = [effect for _, effect in plotted_pairs]
    labels = [
        f"{candidate.label} (first {effect.sample.variant.condition.step_cap:,} steps)"
        if effect.is_shortened
        else candidate.label
        for candidate, effect in plotted_pairs
    ]
    series = [
        Series.from_estimates("Changed", labels, [estimate_mean(effect.sample.returns) for effect in effects])
    ]
    markers = []
    # A shortened episode is comparable only with a baseline that has the same step cap.
    if any(effect.is_shortened for effect in effects):
        estimates = [estimate_mean(effect.baseline_sample.returns) for effect in effects]
        series.insert(0, Series.from_estimates("Unchanged", labels, estimates))
    if not all(effect.is_shortened for effect in effects):
        markers.append(Marker(axis="y", value=baseline_return, label="Unchanged"))
        markers += [Marker(axis="y", value=logs.logged.low, label="Logged")] if logs else []
    return Chart(
        kind="bar", x_title="Setting", y_title="Mean return", series=tuple(series), markers=tuple(markers)
    )


def _format_reward_rate(sample: Sample) -> str:
    return format_number(float(sample.returns.sum() / sample.lengths.sum()))


def _redact_value(name: str, value: Any) -> JsonValue:
    """Return a scalar as it is, and a value that may be private as in a condition's name."""
    text = format_argument(name, value)
    is_public = name in ("version", "norm_obs") or not text.startswith("#")
    return value if isinstance(value, bool | int | float | str | None) and is_public else text
