"""The registry of methods that learn from feedback, with their default hyperparameters."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from rlvisitor.analysis.feedback.coach import Coach
from rlvisitor.analysis.feedback.linear_learner import LinearLearner
from rlvisitor.analysis.feedback.tamer import Tamer
from rlvisitor.analysis.feedback.tamer_sarsa import TamerSarsa


@dataclass(frozen=True)
class FeedbackMethod:
    """A learner's factory, display text and default hyperparameters."""

    title: str
    description: str
    create_learner: Callable[..., LinearLearner]
    """Takes `feature_count`, `action_count`, `learning_rate`, `seed` and, if it has one, `influence`."""
    learning_rate: float = 0.2
    default_episodes: int = 20
    """The number of training episodes with a simulated trainer."""
    trace_decay: float = 0.0
    """λ of the eligibility trace for feedback."""
    influence: float | None = None
    """The initial β, or None if it cannot be set."""


METHODS = {
    "tamer": FeedbackMethod("TAMER", "Learns to predict your feedback, and acts greedily on it.", Tamer),
    "coach": FeedbackMethod(
        "COACH",
        "Uses your feedback as the advantage in a policy gradient.",
        Coach,
        learning_rate=0.5,
        default_episodes=100,
        trace_decay=0.35,
    ),
    "shaping": FeedbackMethod(
        "TAMER + reward: shaping",
        "Learns from the environment's reward plus your predicted feedback.",
        partial(TamerSarsa, combination="shaping"),
        influence=3,
    ),
    "biasing": FeedbackMethod(
        "TAMER + reward: action biasing",
        "Learns from the environment's reward, and selects actions by Q plus your predicted feedback.",
        partial(TamerSarsa, combination="biasing"),
        influence=100,
    ),
    "sharing": FeedbackMethod(
        "TAMER + reward: control sharing",
        "Learns from the environment's reward, and with probability β acts on your predicted feedback.",
        partial(TamerSarsa, combination="sharing"),
        influence=1,
    ),
    "augmenting": FeedbackMethod(
        "TAMER + reward: Q augmentation",
        "As action biasing, with your predicted feedback in the TD target too.",
        partial(TamerSarsa, combination="augmenting"),
        influence=3,
    ),
    "sarsa": FeedbackMethod(
        "Reward alone",
        "SARSA(λ), a baseline that ignores feedback.",
        partial(TamerSarsa, combination="biasing", influence=0),
    ),
}
