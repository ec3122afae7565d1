"""The search for effects, on synthetic returns with known effects."""

from collections import Counter
from dataclasses import replace
from itertools import cycle
from types import SimpleNamespace

import numpy as np
import pytest

from rlvisitor.analysis.core.conditions import Condition
from rlvisitor.analysis.core.perturbation import RANDOM_POLICY
from rlvisitor.analysis.core.success.outcome import Judgement
from rlvisitor.analysis.diagnosis.experiments.trial import Sample, Variant
from rlvisitor.app.workflows.diagnose.measurements.variant_comparison import VariantComparison
from rlvisitor.app.workflows.diagnose.measurements.variant_search import (
    MAX_SCREENING_SEEDS,
    confirm_effect,
    find_effects,
)

BASELINE = Variant("agent", Condition(True, None, {}))


class SyntheticContext:
    """Plays episodes from `get_episode(perturbation name, seed)`: a return, and optionally other fields."""

    baseline, seconds_left = BASELINE, 50
    agent = SimpleNamespace(spec=SimpleNamespace(uses_action_masks=False))

    def __init__(self, get_episode, step_seconds=1e-5):
        self.get_episode, self.step_seconds = get_episode, step_seconds
        self.trials, self.step_counts, self.episode_counts = {}, Counter(), Counter()

    def get_episode_seconds(self, variant):
        count = self.episode_counts[variant]
        return self.step_seconds * self.step_counts[variant] / count if count else None

    def play_variants(self, variants, seeds):
        samples = []
        for variant in variants:
            try:
                trials, judgements = zip(*(self.play_trial(variant, seed) for seed in seeds), strict=True)
                samples.append(Sample(variant, trials, judgements))
            except RuntimeError as error:
                samples.append(Sample(variant, (), (), False, str(error)))
        return samples

    def play_trial(self, variant, seed):
        if (variant, seed) not in self.trials:
            perturbation, step_cap = variant.condition.perturbation, variant.condition.step_cap
            episode = {"length": 100, "outcome": "unknown"} | self.get_episode(
                perturbation and perturbation.name, seed
            )
            length = min(episode["length"], step_cap or episode["length"])
            info = SimpleNamespace(
                seed=seed,
                length=length,
                total_reward=episode["return"] * length / episode["length"],
                capped=length < episode["length"],
                step_limit=None,
            )
            self.trials[variant, seed] = SimpleNamespace(info=info), Judgement(episode["outcome"], "task")
            self.step_counts[variant] += length
            self.episode_counts[variant] += 1
        return self.trials[variant, seed]


def search_variants(context, names, **options):
    variants = [BASELINE.with_perturbation(name, 1) for name in names]
    return find_effects(context, variants, **{"significance_level": 0.01, **options})


@pytest.mark.parametrize("offset", [0, -400, -1200])
def test_deterministic_sizes_are_relative_to_the_random_policy(offset):
    returns = {None: 400, RANDOM_POLICY: 0, "a-loss": 100, "a-gain": 800, "a-tiny": 399, "a-same": 400}
    context = SyntheticContext(lambda name, _: {"return": returns[name] + offset})
    effects = search_variants(context, ["a-loss", "a-gain", "a-tiny", "a-same"])
    assert [effect.size for effect in effects] == pytest.approx([-0.75, 0.5, -1 / 400, 0])
    assert [effect.is_confirmed for effect in effects] == [True, True, False, False]
    assert effects[0].sample.seeds == [*range(MAX_SCREENING_SEEDS, MAX_SCREENING_SEEDS + 7)]
    assert (len(effects[3].sample), effects[3].is_identical, effects[3].p_value) == (4, True, None)
    losses = search_variants(context, ["a-loss", "a-gain"], direction="loss")
    assert [effect.is_confirmed for effect in losses] == [True, False]


def test_change_in_success_is_found_at_equal_return_and_crash_is_an_error():
    def get_episode(name, seed):
        if name == "a-crash":
            raise RuntimeError("diverged")
        return {"return": -5, "outcome": "failure" if name and seed % 2 else "success"}

    loss, crash = search_variants(SyntheticContext(get_episode), ["a-loss", "a-crash"])
    assert (loss.is_confirmed, loss.metric, loss.example_seed % 2) == (True, "success", 1)
    assert loss.describe_change().endswith("and return stays at -5")
    assert (crash.error, crash.is_confirmed, crash.size) == ("diverged", False, 0)


def test_expensive_and_stuck_episodes_are_capped():
    rng = np.random.default_rng(0)

    def get_episode(name, _seed):
        if name in ("a-stuck", RANDOM_POLICY):
            return {"return": 2, "length": 27_000 if name == "a-stuck" else 200}
        return {"return": 300 * rng.lognormal(0, 0.7), "length": 2000}

    context = SyntheticContext(get_episode, step_seconds=1 / 2500)
    effects = search_variants(context, ["a-stuck", *(f"same-{index}" for index in range(7))])
    assert [effect.is_confirmed for effect in effects] == [True] + [False] * 7
    assert effects[1].is_shortened
    assert context.step_counts.total() < 30 * 2500


def test_false_positive_rate_over_candidates_and_looks_with_heavy_tails():
    rng, names = np.random.default_rng(0), [f"same-{index}" for index in range(5)]

    def has_confirmed_effect():
        context = SyntheticContext(
            lambda name, _: {"return": rng.lognormal(0, 1.5) * (name != RANDOM_POLICY)}
        )
        effects = search_variants(context, names, significance_level=0.2, max_seeds=12)
        return any(effect.is_confirmed for effect in effects)

    assert np.mean([has_confirmed_effect() for _ in range(60)]) <= 0.2


def test_outcomes_that_are_inferred_between_two_requests_are_no_effect():
    class AlternatingJudgeContext(SyntheticContext):
        outcomes = cycle(["success", "failure"])

        def play_variants(self, variants, seeds):
            judgements = (Judgement(next(self.outcomes), "reward"),) * len(seeds)
            samples = super().play_variants(variants, seeds)
            return [replace(sample, judgements=judgements) for sample in samples]

    comparison = VariantComparison(AlternatingJudgeContext(lambda name, seed: {"return": 1}))
    [effect] = comparison.measure_effects([BASELINE.with_perturbation("action-delay", 1)], range(4), None)
    assert effect.success_change == 0


@pytest.mark.parametrize("keeps_step_cap", [False, True])
def test_confirmation_shortens_expensive_episodes_unless_it_keeps_the_step_cap(keeps_step_cap):
    returns = {None: 100, RANDOM_POLICY: 0, "a-gain": 400}
    context = SyntheticContext(lambda name, _: {"return": returns[name], "length": 2000}, step_seconds=0.01)
    comparison = VariantComparison(context)
    [screened_effect] = comparison.measure_effects([BASELINE.with_perturbation("a-gain", 1)], range(2), None)
    effect = confirm_effect(
        comparison, screened_effect, significance_level=0.01, keeps_step_cap=keeps_step_cap
    )
    assert (effect.is_confirmed, effect.is_shortened) == (True, not keeps_step_cap)
