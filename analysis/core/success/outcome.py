"""An episode's outcome, and the rates of outcomes in a group of episodes."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple, get_args

from rlvisitor.analysis.core.estimates import Estimate, estimate_proportion
from rlvisitor.analysis.core.formatting import format_percent

Outcome = Literal["success", "failure", "timeout", "unknown"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)

OutcomeSource = Literal["definition", "info", "task", "reward", "unfinished", "none"]
SOURCE_DESCRIPTIONS: dict[OutcomeSource, str] = {
    "definition": "your success definition",
    "info": "the success flag in the environment's info",
    "task": "the rules of this Gymnasium task",
    "reward": "a heuristic on the final reward",
    "unfinished": "an episode that was stored before it ended",
    "none": "no signal of success",
}
# Most agents of a workspace have the same few counts.
_estimate_rate = lru_cache(1024)(estimate_proportion)


class Judgement(NamedTuple):
    """One episode's outcome, and the source of it."""

    outcome: Outcome
    source: OutcomeSource


@dataclass(frozen=True)
class OutcomeSummary:
    """The outcomes of the episodes of one agent and condition. Unfinished episodes count toward no rate."""

    counts: Mapping[Outcome, int]
    """The number of finished episodes with each of `OUTCOMES`."""
    sources: tuple[OutcomeSource, ...]
    """The sources of the known outcomes."""

    @classmethod
    def from_judgements(cls, judgements: Iterable[Judgement]) -> OutcomeSummary:
        counts = dict.fromkeys(OUTCOMES, 0)
        sources: dict[OutcomeSource, None] = {}
        for (outcome, source), count in Counter(judgements).items():
            if source != "unfinished":
                counts[outcome] += count
            if outcome != "unknown":
                sources[source] = None
        return cls(counts, tuple(sources))

    @property
    def episode_count(self) -> int:
        return sum(self.counts.values())

    @property
    def is_known(self) -> bool:
        """Whether every finished episode has an outcome. A rate over only some would be biased."""
        return self.episode_count > 0 and not self.counts["unknown"]

    @property
    def success_rate(self) -> float | None:
        return self.counts["success"] / self.episode_count if self.is_known else None

    @property
    def source_text(self) -> str:
        return " and ".join(SOURCE_DESCRIPTIONS[source] for source in self.sources or ("none",))

    def estimate_rate(self, outcome: Outcome) -> Estimate | None:
        """Return the rate of `outcome` with its 95% interval, or None unless `is_known`."""
        return _estimate_rate(self.counts[outcome], self.episode_count) if self.is_known else None

    def format_rate(self, outcome: Outcome) -> str:
        """Format the rate of `outcome` as "80% (44% to 96%)", or as "unknown"."""
        rate = self.estimate_rate(outcome)
        return rate.to_text(format_percent) if rate else "unknown"

    def describe(self) -> str:
        """State the counts, the rates and their source in a sentence."""
        if not self.sources:
            return "The outcome is unknown: the episodes have no signal of success."
        parts = (
            f"{outcome} {count:,} of {self.episode_count:,}"
            + (f", {self.format_rate(outcome)}" if self.is_known else "")
            for outcome, count in self.counts.items()
            if count or (outcome == "success" and self.is_known)
        )
        return f"{'; '.join(parts).capitalize()}. From {self.source_text}."
