"""The effects of one perturbation by strength: where to measure next, and how to report them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rlvisitor.analysis.core.estimates import Estimate
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.diagnosis.experiments.chart import Chart, Marker, Series
from rlvisitor.analysis.diagnosis.experiments.effects import VariantEffect
from rlvisitor.analysis.diagnosis.experiments.perturbations.strengths import SPECIFICITY_ORDER, StrengthSeries
from rlvisitor.analysis.diagnosis.stress_curve import Metric
from rlvisitor.analysis.envs.perturbations.registry import PERTURBATIONS

# The agent breaks at a strength at which it loses this part of its performance.
BREAKING_LOSS = 0.5
# A smaller loss leaves the agent unaffected.
NEGLIGIBLE_LOSS = 0.25
# Losses within this of each other do not tell which perturbation is the more specific.
LOSS_TOLERANCE = 0.15
PERFORMANCE_TITLE = "Performance retained"


@dataclass
class PerturbationCurve:
    """The effects that have been measured of one series, by the index of the strength."""

    series: StrengthSeries
    effects: dict[int, VariantEffect] = field(default_factory=dict)

    @property
    def losses(self) -> dict[int, float]:
        """From the mildest strength, without those at which the simulator failed."""
        return {index: -effect.size for index, effect in sorted(self.effects.items()) if not effect.error}

    @property
    def breaking_index(self) -> int | None:
        return next((index for index, loss in self.losses.items() if loss >= BREAKING_LOSS), None)

    @property
    def stronger_index(self) -> int | None:
        """The next index to measure if no strength so far breaks the agent or the simulator."""
        if not self.effects or self.breaking_index is not None:
            return None
        index = max(self.effects)
        return index + 1 if index + 1 < len(self.series.strengths) and index in self.losses else None

    def get_milder_index(self, min_loss: float) -> int | None:
        """Return the next index to measure if the mildest strength so far loses `min_loss`, or fails."""
        index = min(self.effects, default=0)
        return index - 1 if index and self.losses.get(index, 1) >= min_loss else None

    def format_point(self, index: int) -> str:
        return f"{self.series.name}={self.series.strengths[index]:g}"

    def describe(self) -> str:
        """Return a line with the breaking point, the strongest strength before it, and simulator failures."""
        clauses, strengths, breaking_index = [], self.series.strengths, self.breaking_index
        tolerated_indices = [
            index for index in self.losses if breaking_index is None or index < breaking_index
        ]
        for index in (*tolerated_indices[-1:], *([] if breaking_index is None else [breaking_index])):
            effect = self.effects[index]
            verb = (
                "breaks"
                if index == breaking_index
                else "degrades"
                if -effect.size >= NEGLIGIBLE_LOSS
                else "holds"
            )
            episodes_text = format_count(len(effect.sample), "episode")
            clauses.append(f"{verb} at {strengths[index]:g} ({effect.describe_change()}, {episodes_text})")
        clauses += (
            f"the simulator failed at {strengths[index]:g} ({effect.error})"
            for index, effect in sorted(self.effects.items())
            if effect.error
        )
        return f"{self.series.name}: {'; '.join(clauses) or 'not tested, for lack of time'}."

    def build_chart(self, unit: str) -> Chart:
        series = self.series
        labels = [f"{PERTURBATIONS[series.name].neutral_strength:g}"]
        labels += (f"{series.strengths[index]:g}" for index in self.losses)
        estimates = [Estimate(value=1), *(estimate_retained(self.effects[index]) for index in self.losses)]
        return Chart(
            kind="line",
            x_title=f"{series.name} ({unit})",
            y_title=PERFORMANCE_TITLE,
            series=(Series.from_estimates(PERFORMANCE_TITLE, labels, estimates, "bad"),),
            markers=(Marker(axis="y", value=1 - BREAKING_LOSS, label="Breaking point"),),
            is_fraction=True,
        )


def select_cause_metric(effect: VariantEffect) -> Metric:
    """Return the metric in which a cause is measured. Success counts if the user or `info` defines it.

    Otherwise it follows from how an episode ends, so a fall at the last step would be a total loss.
    """
    is_explicit = all(item.source in ("definition", "info") for item in effect.baseline_sample.judgements)
    return effect.metric if is_explicit else "return"


def get_cause_loss(effect: VariantEffect) -> float:
    return -effect.get_size(select_cause_metric(effect))


def estimate_retained(effect: VariantEffect) -> Estimate:
    """Estimate the part of the baseline's performance that remains. A gain counts as all of it."""
    value, low, high = (min(max(1 + effect.size + sign * effect.size_margin, 0), 1) for sign in (0, -1, 1))
    return Estimate(value=value, low=low, high=high)


def rank_broken_curves(curves: Sequence[PerturbationCurve]) -> list[PerturbationCurve]:
    """Sort the curves with a breaking point by its mildness, then by loss, then by specificity."""

    def get_level(curve: PerturbationCurve) -> int:
        """Return 0 for a break at the mild strength, and 1 for one at the next."""
        return (curve.breaking_index or 0) - curve.series.mild_count + 1

    remaining_curves, ranked_curves = [curve for curve in curves if curve.breaking_index is not None], []
    remaining_curves.sort(key=lambda curve: SPECIFICITY_ORDER.index(curve.series.name))
    while remaining_curves:
        level = min(map(get_level, remaining_curves))
        losses = {
            index: curve.losses[curve.breaking_index or 0]
            for index, curve in enumerate(remaining_curves)
            if get_level(curve) == level
        }
        index = next(index for index, loss in losses.items() if loss >= max(losses.values()) - LOSS_TOLERANCE)
        ranked_curves.append(remaining_curves.pop(index))
    return ranked_curves


def build_summary_chart(curves: Sequence[PerturbationCurve]) -> Chart:
    """Chart each perturbation at its moderate strength."""
    effects = {
        curve.format_point(index): curve.effects[index]
        for curve in curves
        if (index := curve.series.moderate_index) in curve.losses
    }
    estimates = [*map(estimate_retained, effects.values())]
    return Chart(
        kind="bar",
        x_title="Perturbation",
        y_title=PERFORMANCE_TITLE,
        series=(Series.from_estimates(PERFORMANCE_TITLE, [*effects], estimates),),
        is_fraction=True,
    )
