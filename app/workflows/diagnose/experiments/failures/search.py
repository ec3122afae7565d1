"""The search for failures, and the selection and confirmation of rules that predict them."""

import math
from collections.abc import Sequence

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.diagnosis.experiments.failures.confirmation import (
    MAX_CONFIRMATION_COUNT,
    MAX_FAILURE_RATE,
    MIN_EXPLAINED_RATE,
    FailureCount,
    RuleTest,
    evaluate_rule,
)
from rlvisitor.analysis.diagnosis.experiments.failures.criterion import (
    FailureCriterion,
    has_lives,
    infer_criterion,
)
from rlvisitor.analysis.diagnosis.experiments.failures.features import FeatureSpace
from rlvisitor.analysis.diagnosis.experiments.failures.guidance import rank_start_states
from rlvisitor.analysis.diagnosis.experiments.failures.rules import (
    Rule,
    find_early_rule,
    find_start_rule,
)
from rlvisitor.analysis.diagnosis.experiments.trial import Trial
from rlvisitor.app.workflows.diagnose.context import RECORDED_EPISODE_COUNT, ExperimentContext
from rlvisitor.app.workflows.diagnose.experiments.failures.sampling import (
    Reproducibility,
    TrialSampler,
    list_seeds,
)
from rlvisitor.app.workflows.diagnose.experiments.failures.search_result import SearchResult, TestedRule

# The cumulative fractions of the budget at which each stage ends.
INITIAL_BUDGET = 0.13
HEALTHY_BUDGET = 0.23
SEARCH_BUDGET = 0.45
CONFIRMATION_BUDGET = 0.8
# The part of the remaining time that the replay of one game with lives may take.
REPLAY_BUDGET = 0.02

INITIAL_SAMPLE_SIZE = 100
# Without a failure, this many episodes rule out a rate of 10%.
MIN_RANDOM_SAMPLE_SIZE = 50
RANDOM_ROUND_SIZE = 50
MAX_RANDOM_SAMPLE_SIZE = 600
# The search ends with this many failures and as many other episodes.
TARGET_FAILURE_COUNT = 20
MAX_RARE_RATE = 0.08
# Below this mean episode length, a start state costs nearly as much as an episode.
MIN_SCREENED_LENGTH = 20
SCREENING_ROUND_SIZE = 300
GUIDED_ROUND_SIZE = 25
MAX_GUIDED_ROUNDS = 5
TARGET_GUIDED_FAILURE_COUNT = 10
CONFIRMATION_SAMPLE_SIZE = 120
RARE_CONFIRMATION_SAMPLE_SIZE = 40
TARGET_INSIDE_COUNT = 15
MAX_CONFIRMATION_SEEDS = 2000
# A rule with a lower phi coefficient or risk ratio on fresh seeds is not refitted and tested again.
MIN_PROMISING_CORRELATION = 0.4
MIN_PROMISING_RISK_RATIO = 4


def search_stored_episodes(context: ExperimentContext) -> SearchResult:
    """Select rules on the stored episodes with an even index, and test them on those with an odd one."""
    space, sample = FeatureSpace(context.agent.spec.observation), context.read_stored_sample(context.baseline)
    sample = sample.take(
        [index for index, item in enumerate(sample.judgements) if item.source != "unfinished"]
    )
    if (criterion := infer_criterion(sample)) is None:
        return SearchResult(space, sample, len(sample), None)
    is_failure = criterion.label_failures(sample)
    start_rule, early_rule = (
        TestedRule(rule, evaluate_rule(rule.select_trials(space, sample.trials[1::2]), is_failure[1::2]))
        if (rule := find_rule(space, sample.trials[::2], is_failure[::2]))
        else None
        for find_rule in (find_start_rule, find_early_rule)
    )
    return SearchResult(space, sample, len(sample), criterion, "untested", start_rule, early_rule)


class SeedSearch:
    """The search of an agent that can be played."""

    def __init__(self, context: ExperimentContext) -> None:
        self.sampler = TrialSampler(context)
        self._space = FeatureSpace(context.agent.spec.observation)
        self._reproducibility: Reproducibility = "untested"
        self._criterion: FailureCriterion | None = None
        self._start_rule: TestedRule | None = None
        self._early_rule: TestedRule | None = None

    def run_search(self) -> SearchResult:
        sampler = self.sampler
        # These episodes are stored, so they are read even if no time is left.
        context = sampler.context
        stored_count = min(RECORDED_EPISODE_COUNT, len(context.list_stored_episodes(context.baseline)))
        sampler.random_trials += context.play_variant(context.baseline, range(stored_count)).trials
        if not self._space.observation_keys and has_lives(sampler.judge_trials(self._trials)):
            self._update_criterion()
            if context.limit_episode_count(1, REPLAY_BUDGET):
                self._reproducibility = sampler.check_reproducibility()
        else:
            sampler.play_random_seeds(INITIAL_SAMPLE_SIZE - len(sampler.random_trials), INITIAL_BUDGET)
            sampler.play_random_seeds(MIN_RANDOM_SAMPLE_SIZE - len(sampler.random_trials), HEALTHY_BUDGET)
            self._reproducibility = sampler.check_reproducibility()
            self._collect_failures()
            self._confirm_rules()
        return SearchResult(
            self._space,
            sampler.judge_trials(self._trials),
            len(sampler.random_trials),
            self._criterion,
            self._reproducibility,
            self._start_rule,
            self._early_rule,
            len(sampler.screened_trials),
            sampler.error,
        )

    @property
    def _trials(self) -> list[Trial]:
        return self.sampler.random_trials + self.sampler.selected_trials

    @property
    def _can_screen(self) -> bool:
        trials = self.sampler.random_trials
        return (
            self._reproducibility in ("episode", "start")
            and sum(trial.info.length for trial in trials) >= MIN_SCREENED_LENGTH * len(trials)
            and bool(self._space.list_column_features(trials))
        )

    def _update_criterion(self) -> None:
        self._criterion = infer_criterion(self.sampler.judge_trials(self._trials))

    def _label_failures(self, trials: Sequence[Trial]) -> Mask:
        if self._criterion is None:
            return np.zeros(len(trials), np.bool_)
        return self._criterion.label_failures(self.sampler.judge_trials(trials))

    def _get_random_rate(self) -> float:
        return FailureCount.from_labels(self._label_failures(self.sampler.random_trials)).rate

    def _collect_failures(self) -> None:
        """Play until there are enough failures and other episodes to select a rule, or a limit is reached."""
        sampler, guided_round_count, can_screen = self.sampler, 0, self._can_screen
        max_guided_rounds = MAX_GUIDED_ROUNDS * sampler.scale
        while True:
            self._update_criterion()
            failures = FailureCount.from_labels(self._label_failures(self._trials))
            random_rate = self._get_random_rate()
            budget_fraction = SEARCH_BUDGET if failures.failure_count else HEALTHY_BUDGET
            minority_count = min(failures.failure_count, failures.episode_count - failures.failure_count)
            if (
                minority_count >= TARGET_FAILURE_COUNT
                or (random_rate >= MAX_FAILURE_RATE and failures.failure_count >= 2 * TARGET_FAILURE_COUNT)
                or not sampler.has_budget(budget_fraction)
            ):
                return
            # Without a failure to learn from, one round tries the extreme start states.
            can_guide_search = failures.failure_count or not guided_round_count
            if can_screen and can_guide_search and random_rate < MAX_RARE_RATE:
                if guided_round_count >= max_guided_rounds or minority_count >= TARGET_GUIDED_FAILURE_COUNT:
                    return
                guided_round_count += 1
                self._play_guided_round(budget_fraction)
            elif len(sampler.random_trials) < MAX_RANDOM_SAMPLE_SIZE * sampler.scale:
                sampler.play_random_seeds(RANDOM_ROUND_SIZE, budget_fraction)
            else:
                return

    def _play_guided_round(self, budget_fraction: float) -> None:
        sampler, trials = self.sampler, self._trials
        # The rest of the budget is for the selected episodes.
        sampler.screen_start_states(SCREENING_ROUND_SIZE, 0.8 * budget_fraction)
        played_seeds = {*list_seeds(trials)}
        if not (
            candidates := [item for item in sampler.screened_trials if item.info.seed not in played_seeds]
        ):
            sampler.play_random_seeds(GUIDED_ROUND_SIZE, budget_fraction)
            return
        keys = [feature.keys[0] for feature in self._space.list_column_features(trials)]

        def read_start_states(trials: Sequence[Trial]) -> Array:
            columns = self._space.read_columns(trials, keys=keys)
            return np.column_stack([columns[key] for key in keys])

        order = rank_start_states(
            read_start_states(candidates), read_start_states(trials), self._label_failures(trials)
        )
        seeds = list_seeds([candidates[index] for index in order[:GUIDED_ROUND_SIZE]])
        sampler.play_selected_seeds(seeds, budget_fraction)

    def _confirm_rules(self) -> None:
        """Select a rule on all episodes so far and test it on new ones, again while that may improve it."""
        sampler = self.sampler
        if (random_rate := self._get_random_rate()) >= MAX_FAILURE_RATE:
            return
        search_trials = self._trials
        for _ in range(MAX_CONFIRMATION_COUNT):
            if not sampler.has_budget(SEARCH_BUDGET if self._start_rule else CONFIRMATION_BUDGET):
                break
            rule = find_start_rule(self._space, self._trials, self._label_failures(self._trials))
            if rule is None or not self._should_test_rule(rule):
                break
            self._start_rule = TestedRule(rule, self._test_start_rule(rule))
        # Early steps cannot be screened, so a rule on them cannot be confirmed where failures are rare.
        if random_rate >= MAX_RARE_RATE and not (self._start_rule and self._start_rule.test.is_strong):
            self._test_early_rule(search_trials)
        # A mode of low returns must still be separate in the larger sample.
        if self._criterion and self._criterion.return_threshold is not None:
            self._update_criterion()

    def _should_test_rule(self, rule: Rule) -> bool:
        if self._start_rule is None:
            return True
        previous_rule, test = self._start_rule
        if test.is_strong:
            return rule.primary_key != previous_rule.primary_key
        if test.is_significant and test.failure_rate < MIN_EXPLAINED_RATE and self.sampler.screened_trials:
            return False
        # The estimate of a rule with few failures is rough, so twice the score also earns another test.
        has_few_failures = test.inside.failure_count + test.outside.failure_count < TARGET_FAILURE_COUNT
        has_improved = has_few_failures and rule.score >= 2 * previous_rule.score
        return has_improved or (
            test.correlation >= MIN_PROMISING_CORRELATION
            and test.inside.rate >= MIN_PROMISING_RISK_RATIO * test.outside_rate
        )

    def _test_start_rule(self, rule: Rule) -> RuleTest:
        """Test `rule` on new seeds. Their number depends on start states and time, and not on outcomes."""
        sampler, space = self.sampler, self._space

        def estimate_coverage() -> float:
            return float(rule.select_trials(space, sampler.random_trials + sampler.screened_trials).mean())

        seed_count = min(
            math.ceil(TARGET_INSIDE_COUNT / max(estimate_coverage(), 1 / MAX_CONFIRMATION_SEEDS)),
            MAX_CONFIRMATION_SEEDS,
        )
        if seed_count <= CONFIRMATION_SAMPLE_SIZE or not self._can_screen:
            trials = sampler.play_random_seeds(max(seed_count, CONFIRMATION_SAMPLE_SIZE), CONFIRMATION_BUDGET)
            return evaluate_rule(rule.select_trials(space, trials), self._label_failures(trials))
        trials = sampler.play_random_seeds(RARE_CONFIRMATION_SAMPLE_SIZE, 0.75 * CONFIRMATION_BUDGET)
        # Guidance has left the less promising of the earlier screened seeds, so those are a biased sample.
        starts = sampler.screen_start_states(seed_count, 0.9 * CONFIRMATION_BUDGET)
        matching_starts = [starts[index] for index in np.flatnonzero(rule.select_trials(space, starts))]
        trials = trials + sampler.play_selected_seeds(list_seeds(matching_starts), CONFIRMATION_BUDGET)
        is_outside = ~rule.select_trials(space, sampler.random_trials)
        outside = FailureCount.from_labels(self._label_failures(sampler.random_trials)[is_outside])
        return evaluate_rule(
            rule.select_trials(space, trials), self._label_failures(trials), estimate_coverage(), outside.rate
        )

    def _test_early_rule(self, search_trials: Sequence[Trial]) -> None:
        """Select a rule on `search_trials`, and test it on the random seeds after them."""
        sampler = self.sampler
        if rule := find_early_rule(self._space, search_trials, self._label_failures(search_trials)):
            search_seeds = {*list_seeds(search_trials)}
            trials = [trial for trial in sampler.random_trials if trial.info.seed not in search_seeds]
            trials += sampler.play_random_seeds(CONFIRMATION_SAMPLE_SIZE - len(trials), CONFIRMATION_BUDGET)
            test = evaluate_rule(rule.select_trials(self._space, trials), self._label_failures(trials))
            self._early_rule = TestedRule(rule, test)
