"""Rules of one or two conditions that predict failure, and their selection by penalised likelihood."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.diagnosis.experiments.failures.features import Columns, Feature, FeatureSpace
from rlvisitor.analysis.diagnosis.experiments.trial import Trial

MIN_FAILURE_COUNT = 2
MAX_CUT_COUNT = 64
# In nats of log-likelihood. Each condition also costs the logarithm of the number of columns.
THRESHOLD_PENALTY = 2.5
SECOND_CONDITION_PENALTY = 2.0
FIRST_CONDITION_CANDIDATES = 3
SECOND_CONDITION_CANDIDATES = 24
EARLY_STEPS = (1, 3, 10, 20)
# An earlier step is preferred if its rule has this fraction of the best score.
MIN_EARLY_SCORE_FRACTION = 0.8

Operator = Literal["and", "or"]


class RuleCondition(NamedTuple):
    """`low < feature < high`, or the values outside those bounds if `is_inverted`. NaN satisfies neither."""

    feature: Feature
    low: float
    high: float
    is_inverted: bool = False

    @property
    def thresholds(self) -> list[float]:
        return [bound for bound in (self.low, self.high) if math.isfinite(bound)]

    @property
    def text(self) -> str:
        name, low, high = self.feature.expression, f"{self.low:.12g}", f"{self.high:.12g}"
        if self.is_inverted:
            return f"({name} < {low} or {name} > {high})"
        if math.isinf(self.low):
            return f"{name} < {high}"
        return f"{name} > {low}" if math.isinf(self.high) else f"{low} < {name} < {high}"

    def select_rows(self, columns: Columns) -> Mask:
        values = self.feature.compute_values(columns)
        if self.is_inverted:
            return (values < self.low) | (values > self.high)
        return (values > self.low) & (values < self.high)


class Rule(NamedTuple):
    """One or two conditions on the state at `step`, which is 0 for the start state."""

    conditions: tuple[RuleCondition, ...]
    operator: Operator = "and"
    score: float = 0
    """The penalised log-likelihood ratio on the sample that selected it."""
    primary_key: str = ""
    """The column among `keys` that best predicts failure on its own."""
    step: int = 0

    @property
    def keys(self) -> list[str]:
        return [*dict.fromkeys(key for item in self.conditions for key in item.feature.all_keys)]

    @property
    def text(self) -> str:
        first, *others = self.conditions
        if first.is_inverted and not others:
            return first.text[1:-1]
        return f" {self.operator} ".join(item.text for item in self.conditions)

    @property
    def query(self) -> str:
        """The query that selects the step `step` of the matching episodes."""
        text = f" {self.operator} ".join(item.text for item in self.conditions)
        return f"t == {self.step} and " + (f"({text})" if self.operator == "or" else text)

    def select_trials(self, space: FeatureSpace, trials: Sequence[Trial]) -> Mask:
        columns = space.read_columns(trials, self.step, self.keys)
        masks = np.array([item.select_rows(columns) for item in self.conditions])
        return np.asarray(masks.all(axis=0) if self.operator == "and" else masks.any(axis=0))


class _Candidate(NamedTuple):
    gain: float
    """The log-likelihood ratio of the whole rule."""
    penalty: float
    """That of `condition` alone."""
    condition: RuleCondition

    @property
    def score(self) -> float:
        return self.gain - self.penalty


def find_start_rule(space: FeatureSpace, trials: Sequence[Trial], is_failure: Mask) -> Rule | None:
    return find_rule(*space.list_features(trials), is_failure)


def find_early_rule(space: FeatureSpace, trials: Sequence[Trial], is_failure: Mask) -> Rule | None:
    """Return a rule on one of `EARLY_STEPS` in the first half of the median failed episode."""
    if not is_failure.any():
        return None
    max_step = np.median([trials[index].info.length for index in np.flatnonzero(is_failure).tolist()]) / 2
    rules = [
        rule._replace(step=step)
        for step in EARLY_STEPS
        if step <= max_step and (rule := find_rule(*space.list_features(trials, step), is_failure))
    ]
    min_score = MIN_EARLY_SCORE_FRACTION * max((rule.score for rule in rules), default=0)
    return next((rule for rule in rules if rule.score >= min_score), None)


def find_rule(features: Sequence[Feature], columns: Columns, is_failure: Mask) -> Rule | None:
    """Return the rule with the highest score, or None if no score is positive."""
    if not features or is_failure.sum() < MIN_FAILURE_COUNT or is_failure.all():
        return None
    fitter = _ConditionFitter(columns, is_failure, math.log(len(columns)))
    singles = sorted(filter(None, map(fitter.fit_condition, features)), key=lambda item: -item.score)
    if not singles:
        return None
    rule = Rule((singles[0].condition,), score=singles[0].score)
    second_features = [item.condition.feature for item in singles[:SECOND_CONDITION_CANDIDATES]]
    operators: tuple[Operator, ...] = ("and", "or")
    for first in singles[:FIRST_CONDITION_CANDIDATES]:
        if fitter.max_gain - first.penalty - THRESHOLD_PENALTY - SECOND_CONDITION_PENALTY > rule.score:
            pairs = (fitter.fit_pair(first, second_features, operator) for operator in operators)
            rule = max((rule, *filter(None, pairs)), key=lambda item: item.score)
    if rule.score <= 0:
        return None
    ranked_keys = (item.condition.feature.all_keys for item in singles)
    primary_key = next((keys[0] for keys in ranked_keys if len(keys) == 1 and keys[0] in rule.keys), None)
    return rule._replace(primary_key=primary_key or rule.keys[0])


def round_threshold(low: float, high: float) -> float:
    """Return the number with the fewest digits in the middle half of the gap from `low` to `high`."""
    middle, tolerance = (low + high) / 2, (high - low) / 4
    first_digits = -math.ceil(math.log10(high - low)) - 1
    candidates = (round(middle, digits) + 0.0 for digits in range(first_digits, first_digits + 4))
    return next((value for value in candidates if abs(value - middle) <= tolerance), middle)


class _ConditionFitter:
    """Maximises the likelihood of one failure rate for the rows that a rule selects, and one for the rest."""

    def __init__(self, columns: Columns, is_failure: Mask, condition_penalty: float) -> None:
        self._columns, self._is_failure, self._condition_penalty = columns, is_failure, condition_penalty
        self._row_count, self._failure_count = len(is_failure), int(is_failure.sum())
        counts = np.arange(self._row_count + 1)
        self._x_log_x = counts * np.log(np.maximum(counts, 1))
        self.max_gain = -float(self._compute_likelihood(self._row_count, self._failure_count))

    def fit_pair(self, first: _Candidate, features: Sequence[Feature], operator: Operator) -> Rule | None:
        """Add the best second condition to `first`, and then refit the thresholds of `first`."""
        candidates = (
            self.fit_condition(feature, first.condition, operator)
            for feature in features
            if feature.all_keys != first.condition.feature.all_keys or operator == "or"
        )
        if not (second := max(filter(None, candidates), key=lambda item: item.score, default=None)):
            return None
        if not (refitted := self.fit_condition(first.condition.feature, second.condition, operator)):
            return None
        score = refitted.score - second.penalty - SECOND_CONDITION_PENALTY
        return Rule((refitted.condition, second.condition), operator, score)

    def fit_condition(
        self, feature: Feature, other: RuleCondition | None = None, operator: Operator = "and"
    ) -> _Candidate | None:
        """Return the best condition on `feature`, when it is joined to `other` by `operator`."""
        values = feature.compute_values(self._columns)
        is_undecided, is_selected = np.isfinite(values), np.zeros(self._row_count, np.bool_)
        if other and operator == "and":
            is_undecided &= other.select_rows(self._columns)
        elif other:
            is_selected = other.select_rows(self._columns)
            is_undecided &= ~is_selected
        levels, indices, counts = np.unique(values[is_undecided], return_inverse=True, return_counts=True)
        failure_counts = np.bincount(indices[self._is_failure[is_undecided]], minlength=len(levels))
        # An optimal cut never lies between two levels with the same failure rate.
        cuts = 1 + np.flatnonzero(np.diff(failure_counts / counts))
        if not len(cuts):
            return None
        if len(cuts) > MAX_CUT_COUNT:
            cuts = cuts[np.linspace(0, len(cuts) - 1, MAX_CUT_COUNT).round().astype(int)]
        edges = np.concatenate([[0], cuts, [len(levels)]])
        starts, ends = np.triu_indices(len(edges), 1)
        threshold_counts = (starts > 0).astype(int) + (ends < len(edges) - 1)
        # Each table has the counts inside each interval in row 0, and those outside it in row 1.
        tables = []
        for level_counts, offset in ((counts, is_selected), (failure_counts, is_selected & self._is_failure)):
            totals = np.append(0, level_counts.cumsum())[edges]
            inside_counts = totals[ends] - totals[starts]
            tables.append(offset.sum() + np.array([inside_counts, totals[-1] - inside_counts]))
        gains = self._compute_gains(*tables)
        gains[0, threshold_counts == 0] = gains[1, threshold_counts < 2] = -np.inf
        penalties = self._condition_penalty + feature.penalty + THRESHOLD_PENALTY * threshold_counts
        row, index = np.unravel_index((gains - penalties).argmax(), gains.shape)
        if gains[row, index] <= 0:
            return None
        low, high = (
            round_threshold(float(levels[edge - 1]), float(levels[edge])) if 0 < edge < len(levels) else limit
            for edge, limit in ((edges[starts[index]], -math.inf), (edges[ends[index]], math.inf))
        )
        condition = RuleCondition(feature, low, high, bool(row))
        return _Candidate(float(gains[row, index]), float(penalties[index]), condition)

    def _compute_gains(self, counts: Array, failure_counts: Array) -> Array:
        """Return the log-likelihood ratio of each selection, or -inf unless its failure rate is higher."""
        gains = (
            self.max_gain
            + self._compute_likelihood(counts, failure_counts)
            + self._compute_likelihood(self._row_count - counts, self._failure_count - failure_counts)
        )
        return np.where(failure_counts * self._row_count > self._failure_count * counts, gains, -np.inf)

    def _compute_likelihood(self, counts: Array | int, failure_counts: Array | int) -> Array:
        get_terms = self._x_log_x.take
        return np.asarray(
            get_terms(failure_counts) + get_terms(np.subtract(counts, failure_counts)) - get_terms(counts)
        )
