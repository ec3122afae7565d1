"""The sentences that state what a comparison of groups shows, and what it cannot."""

from collections.abc import Sequence

from rlvisitor.analysis.core.formatting import format_count, format_number, format_percent
from rlvisitor.analysis.runs.ranking.comparison import SIGNIFICANCE_LEVEL, GroupComparison, GroupStatistics
from rlvisitor.analysis.runs.ranking.rank_test import count_minimum_runs

MAX_LISTED_NAMES = 3
# Under this many runs in a group, even the widened interval often misses the true IQM of bimodal scores.
MIN_RELIABLE_RUNS = 10


def state_verdict(comparison: GroupComparison, score_title: str, difference_text: str = "") -> str:
    """Return one sentence that names the winner, or else the direction and the runs that would decide.

    Args:
        comparison: The statistics.
        score_title: The noun for the score, such as "return".
        difference_text: What makes the scores incomparable, if anything does.
    """
    leader, *others = comparison.groups
    if not others:
        return (
            f"{leader.name} is the only group, with an IQM {score_title} of {leader.iqm.to_text()} over "
            f"{format_count(sum(leader.run_counts), 'run')}."
        )
    values_text = f"IQM {score_title} {_format_values(leader, others[0])}"
    if difference_text:
        return (
            f"These groups cannot be ranked, because {difference_text}, although {leader.name} "
            f"{'is level with' if leader.iqm.value == others[0].iqm.value else 'leads'} {others[0].name} "
            f"({values_text})."
        )
    leader_pairs = comparison.pairs[: len(others)]
    if comparison.winner:
        probability = min(pair.probability_of_improvement.value for pair in leader_pairs)
        if len(others) == 1:
            return (
                f"{leader.name} is better than {others[0].name}: {values_text}, and its run is the better "
                f"one in {format_percent(probability)} of pairs."
            )
        return (
            f"{leader.name} is better than each of the other {len(others)} groups: {values_text} for the "
            f"next, {others[0].name}."
        )
    # The pairs that keep the leader from winning.
    open_pairs = [
        pair
        for pair in leader_pairs
        if pair.p_value >= SIGNIFICANCE_LEVEL or pair.probability_of_improvement.value <= 0.5
    ]
    rivals = [group for group in others if group.name in {pair.second for pair in open_pairs}]
    rival_names = format_names([group.name for group in rivals])
    if leader.iqm.value == rivals[0].iqm.value:
        tied_names = [group.name for group in (leader, *rivals) if group.iqm.value == leader.iqm.value]
        return (
            f"No group is shown to be best: {format_names(tied_names)} have the same IQM {score_title}, "
            f"{format_number(leader.iqm.value)}."
        )
    direction = (
        f"{leader.name} leads {rival_names} (IQM {score_title} {_format_values(leader, rivals[0])}"
        f"{' for the next' if len(rivals) > 1 else ''})"
    )
    runs_text = _format_run_counts([leader, *rivals])
    if any(sum(group.run_counts) == 1 for group in (leader, *rivals)):
        return (
            f"Too few seeds to tell: {direction}, but with {runs_text} the variation between seeds is "
            "unknown."
        )
    required_counts = [pair.required_runs for pair in open_pairs if pair.required_runs]
    if len(required_counts) < len(open_pairs):
        return (
            f"No group is shown to be best: {direction}, but with {runs_text} its runs are not the better "
            "ones clearly more often, so the number of seeds that would settle it cannot be estimated."
        )
    unit = "per group" if len(leader.run_counts) == 1 else "per group and environment"
    return (
        f"Too few seeds to tell: {direction}, but with {runs_text} that could be chance, and about "
        f"{max(required_counts):,} {unit} would settle a lead of this size."
    )


def describe_sample_size(comparison: GroupComparison) -> str | None:
    """Return a warning about the intervals and the test if a group has few runs."""
    smallest = min(comparison.groups, key=lambda group: sum(group.run_counts))
    if any(min(group.run_counts) == 1 for group in comparison.groups):
        names = [group.name for group in comparison.groups if min(group.run_counts) == 1]
        text = f"One run shows no variation between seeds, so there is no interval for {format_names(names)}."
    elif (run_count := sum(smallest.run_counts)) < MIN_RELIABLE_RUNS:
        text = f"With {run_count} runs, an interval cannot allow for a rare seed that fails or excels."
    else:
        return None
    minimum = count_minimum_runs(SIGNIFICANCE_LEVEL, len(smallest.run_counts))
    if comparison.pairs and max(max(group.run_counts) for group in comparison.groups) < minimum:
        text += f" No difference, however large, is significant with fewer than {minimum} runs per group."
    return text


def format_names(names: Sequence[str]) -> str:
    """Format as "a, b and c", or as "a, b and 5 more"."""
    if len(names) > MAX_LISTED_NAMES:
        names = [*names[: MAX_LISTED_NAMES - 1], f"{len(names) - MAX_LISTED_NAMES + 1} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def _format_values(first: GroupStatistics, second: GroupStatistics) -> str:
    return f"{format_number(first.iqm.value)} against {format_number(second.iqm.value)}"


def _format_run_counts(groups: Sequence[GroupStatistics]) -> str:
    counts = [count for group in groups for count in group.run_counts]
    prefix = f"{min(counts)} to " if min(counts) < max(counts) else ""
    return f"{prefix}{format_count(max(counts), 'run')} each"
