"""The search for the settings of the evaluation protocol that change an agent's performance."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rlvisitor.analysis.core.conditions import replace_env_args
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.diagnosis.experiments.effects import VariantEffect
from rlvisitor.analysis.diagnosis.experiments.protocol.candidate_builder import CandidateBuilder
from rlvisitor.analysis.diagnosis.experiments.protocol.candidates import (
    ACTION_SELECTION,
    ESTIMATED_STATISTICS,
    Candidate,
)
from rlvisitor.analysis.diagnosis.experiments.protocol.presentation import CandidateEffect
from rlvisitor.analysis.diagnosis.experiments.protocol.verdicts import (
    MIN_LISTED_SIZE,
    LogReference,
    TimeLimitEffect,
    find_rejection_reason,
    get_required_size,
    rank_effects,
)
from rlvisitor.analysis.diagnosis.experiments.result import CAUSE_SIGNIFICANCE_LEVEL
from rlvisitor.analysis.diagnosis.experiments.trial import Sample, Variant
from rlvisitor.app.runtime.process_pool import WorkerDiedError
from rlvisitor.app.workflows.common.policy_loading import load_cached_normaliser
from rlvisitor.app.workflows.diagnose.context import ExperimentContext
from rlvisitor.app.workflows.diagnose.experiments.protocol.probes import estimate_statistics, read_settings
from rlvisitor.app.workflows.diagnose.measurements.variant_comparison import VariantComparison
from rlvisitor.app.workflows.diagnose.measurements.variant_search import (
    MIN_SCREENING_SEEDS,
    SCREENING_BUDGET_FRACTION,
    SELECTION_FRACTION,
    confirm_effect,
    screen_variants,
)

# The budget on one worker, as a part of the diagnosis's remaining time.
BUDGET_FRACTION = 0.5
# A batch is small enough for each of its episodes to have this many steps.
MIN_SCREENING_STEPS = 500
MIN_BATCH_SIZE, MAX_BATCH_SIZE = 4, 40
MAX_CONFIRMATIONS = 3
# Unless the baseline is shortened too, a variant may play this many steps.
MIN_STALL_STEPS = 1000
BASELINE_SEED_COUNT, RANDOM_SEED_COUNT = 10, 8
MAX_OTHER_STATISTICS = 3
# Statistics are stored in each episode's header, so those of an image are too large.
MAX_STATISTICS_LENGTH = 100_000
# The estimate of statistics takes about 4,000 steps, which must fit in the budget this many times.
MIN_ESTIMATION_BUDGET_STEPS = 20_000


class _ProtocolComparison(VariantComparison):
    """A comparison for variants that may be better than the baseline, or have another time limit."""

    time_limit_variants: frozenset[Variant] = frozenset()

    def select_step_cap(self, episode_count: int, seconds: float) -> int | None:
        """Allow for a correct setting, whose episodes are many times as long as a failing baseline's."""
        step_cap, trials = super().select_step_cap(episode_count, seconds), self.pilot_sample.trials
        if step_cap is None or step_cap < self.typical_length:
            return step_cap
        step_cap, step_limit = max(step_cap, MIN_STALL_STEPS), trials[0].info.step_limit if trials else None
        return None if step_limit and step_limit <= step_cap else step_cap

    def measure_effects(
        self, variants: Sequence[Variant], seeds: Sequence[int], step_cap: int | None
    ) -> list[VariantEffect]:
        return [
            TimeLimitEffect.from_effect(effect) if effect.variant in self.time_limit_variants else effect
            for effect in super().measure_effects(variants, seeds, step_cap)
        ]


class ProtocolSearch:
    """Screens the candidates in batches by priority, and tests those that could be causes on fresh seeds.

    Attributes:
        effects: The latest effect of each candidate that was reached.
        rejection_reasons: Why the large effect of a variant is no cause.
        notes: Sentences on what could not be tested.
    """

    def __init__(self, context: ExperimentContext) -> None:
        self._context = context
        self.comparison = _ProtocolComparison(context, seconds=BUDGET_FRACTION * context.seconds_left)
        self.effects: dict[Variant, VariantEffect] = {}
        self.rejection_reasons: dict[Variant, str] = {}
        self.notes: list[str] = []
        sample = self._play_baseline()
        self.baseline_return = float(sample.returns.mean())
        logged = context.agent.spec.logged
        self.logs = LogReference(logged, self.baseline_return) if logged else None
        self.candidates = self._list_candidates(sample)
        self.comparison.time_limit_variants = frozenset(
            candidate.variant for candidate in self.candidates if candidate.changes_time_limit
        )

    @property
    def pairs(self) -> list[CandidateEffect]:
        """The candidates that have trials and no error, by priority."""
        return [
            (candidate, effect)
            for candidate in self.candidates
            if (effect := self.effects.get(candidate.variant)) and effect.sample.trials and not effect.error
        ]

    def iter_causes(self) -> Iterator[CandidateEffect]:
        """Run the search, and yield the main cause whenever it changes."""
        pending_candidates, test_count = self.candidates, 0
        causes: list[CandidateEffect] = []
        while pending_candidates and self.comparison.seconds_left and not causes:
            batch_size = self._get_batch_size()
            batch, pending_candidates = pending_candidates[:batch_size], pending_candidates[batch_size:]
            for candidate in self._screen_candidates(batch):
                if test_count == MAX_CONFIRMATIONS or (test_count and not self.comparison.seconds_left):
                    break
                effect = self.effects[candidate.variant]
                # Shortened episodes would not rank a second cause reliably.
                if any(cause.name == candidate.name or other.is_shortened for cause, other in causes):
                    continue
                if self._is_rejected(candidate, effect):
                    continue
                test_count += 1
                if self._confirm_cause(candidate, effect):
                    causes.append((candidate, self.effects[candidate.variant]))
                    if (main_cause := rank_effects(causes)[0])[0] is candidate:
                        yield main_cause

    def _get_logs(self, candidate: Candidate) -> LogReference | None:
        """Return the logs for judging `candidate`. They have no gap if training's sampling explains it."""
        logs = self.logs
        if logs and logs.has_gap and logs.logged.is_from_training and candidate.name != ACTION_SELECTION:
            for other, effect in self.pairs:
                if other.name == ACTION_SELECTION and other.old_value and logs.is_reached(effect):
                    return replace(logs, baseline_return=logs.logged.low)
        return logs

    def _screen_candidates(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Measure `candidates`, and return those that could be causes, largest first."""
        variants = [candidate.variant for candidate in candidates]
        self.effects |= screen_variants(self.comparison, dict.fromkeys(variants, "both"), MIN_LISTED_SIZE)
        pairs = [
            (candidate, effect)
            for candidate in candidates
            for effect in [self.effects[candidate.variant]]
            if (size := get_required_size(candidate, effect, self._get_logs(candidate)))
            and abs(effect.size) >= SELECTION_FRACTION * size
        ]
        return [candidate for candidate, _ in rank_effects(pairs)]

    def _confirm_cause(self, candidate: Candidate, screened_effect: VariantEffect) -> bool:
        effect = confirm_effect(
            self.comparison,
            screened_effect,
            significance_level=CAUSE_SIGNIFICANCE_LEVEL,
            candidate_count=MAX_CONFIRMATIONS,
            # Episodes with different action repeats are comparable only if the baseline's are complete.
            keeps_step_cap=candidate.changes_action_repeat and not screened_effect.is_shortened,
            min_size=get_required_size(candidate, screened_effect, self._get_logs(candidate)) or 1,
        )
        required_size = get_required_size(candidate, effect, self._get_logs(candidate))
        is_cause = (
            effect.is_confirmed
            and required_size is not None
            and abs(effect.size) >= required_size
            and not self._is_rejected(candidate, effect)
        )
        self.effects[candidate.variant] = replace(effect, is_confirmed=is_cause)
        return is_cause

    def _is_rejected(self, candidate: Candidate, effect: VariantEffect) -> bool:
        random_samples = self._play_random_actions(candidate, effect.sample.variant.condition.step_cap)
        if reason := find_rejection_reason(candidate, effect, self._get_logs(candidate), random_samples):
            self.rejection_reasons[candidate.variant] = reason
        return reason is not None

    def _play_random_actions(
        self, candidate: Candidate, step_cap: int | None
    ) -> tuple[Sample, Sample] | None:
        if self._context.agent.spec.uses_action_masks:
            return None
        before = after = self._context.baseline.with_random_actions()
        if candidate.changes_task:
            after = candidate.variant.with_random_actions()
        variants = [variant.with_settings(step_cap=step_cap) for variant in (before, after)]
        first, second = self._context.play_variants(variants, range(RANDOM_SEED_COUNT))
        return (first, second) if first.trials and second.trials else None

    def _get_batch_size(self) -> int:
        comparison = self.comparison
        step_count = SCREENING_BUDGET_FRACTION * comparison.seconds_left / comparison.step_seconds
        candidate_steps = MIN_SCREENING_SEEDS * min(comparison.typical_length, MIN_SCREENING_STEPS)
        return min(max(int(step_count / candidate_steps) - 1, MIN_BATCH_SIZE), MAX_BATCH_SIZE)

    def _play_baseline(self) -> Sample:
        """Return the stored episodes, or more if they are cheap."""
        context, comparison = self._context, self.comparison
        samples = [comparison.pilot_sample, context.read_stored_sample(context.baseline)]
        if comparison.count_episodes_within(comparison.seconds / 10) >= BASELINE_SEED_COUNT:
            samples.append(comparison.play_baseline(range(BASELINE_SEED_COUNT), None))
        if not (sample := max(samples, key=len)).trials:
            raise VisitorError("No episode finished within the time budget. Raise --seconds.")
        return sample

    def _list_candidates(self, sample: Sample) -> list[Candidate]:
        context, spec = self._context, self._context.agent.spec
        config = replace_env_args(spec.env, context.baseline.condition.env_args)
        try:
            settings = context.call_with_simulator(read_settings, config, context.trust, True)
        except WorkerDiedError as error:
            self.notes.append(f"Other versions of {config.id} were not tested. {error}")
            settings = context.call_with_simulator(read_settings, config, context.trust, False)
        return CandidateBuilder(
            spec,
            context.baseline,
            settings,
            self._list_statistics(),
            has_log_gap=self.logs.has_gap if self.logs else None,
            reaches_time_limit=any(trial.info.length == trial.info.step_limit for trial in sample.trials),
        ).list_candidates()

    def _list_statistics(self) -> dict[str, str]:
        """Return no statistics, those of the run's latest other checkpoints, and an estimate."""
        context = self._context
        statistics = {"off": ""}
        own_text = self._read_statistics(context.agent.id)
        for agent in reversed(context.checkpoints):
            text = self._read_statistics(agent.id)
            is_new = text != own_text and text not in statistics.values()
            if is_new and len(text) <= MAX_STATISTICS_LENGTH and len(statistics) <= MAX_OTHER_STATISTICS:
                statistics[agent.spec.name] = text
        if (text := self._estimate_statistics()) and len(text) <= MAX_STATISTICS_LENGTH:
            statistics[ESTIMATED_STATISTICS] = text
        return {origin: text for origin, text in statistics.items() if text != own_text}

    def _read_statistics(self, agent_id: str) -> str:
        normaliser = load_cached_normaliser(self._context.store, agent_id)
        return normaliser.to_bytes().decode() if normaliser else ""

    def _estimate_statistics(self) -> str:
        context, spec = self._context, self._context.agent.spec
        has_vectors = any(part.kind == "vector" for part in spec.observation)
        if not has_vectors or (self.logs and not self.logs.has_gap):
            return ""
        if self.comparison.seconds < MIN_ESTIMATION_BUDGET_STEPS * self.comparison.step_seconds:
            self.notes.append("Normalisation statistics were not estimated. Raise --seconds.")
            return ""
        arguments = context.store.root, context.agent.id, context.baseline.condition.env_args, context.trust
        try:
            return context.call_with_simulator(estimate_statistics, *arguments) or ""
        except (VisitorError, WorkerDiedError) as error:
            self.notes.append(f"Normalisation statistics could not be estimated: {error}")
            return ""
