"""The judgement of episodes' outcomes from their headers, without reading their steps."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rlvisitor.analysis.core.conditions import format_env_args, get_env_args
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.specs import AgentSpec
from rlvisitor.analysis.core.success.end_flags import EndFlagModel, EndKind, infer_end_flag_model
from rlvisitor.analysis.core.success.ending_rule import NO_RULE, EndingRule
from rlvisitor.analysis.core.success.gymnasium_tasks import TASKS, Task, find_task
from rlvisitor.analysis.core.success.outcome import (
    OUTCOMES,
    SOURCE_DESCRIPTIONS,
    Judgement,
    Outcome,
    OutcomeSource,
)
from rlvisitor.analysis.core.success.reward_heuristic import infer_ending_rule

# Shared instances, since a workspace may have tens of thousands of episodes.
_JUDGEMENTS = {
    source: {outcome: Judgement(outcome, source) for outcome in OUTCOMES} for source in SOURCE_DESCRIPTIONS
}
_UNKNOWN = Judgement("unknown", "none")
_UNFINISHED = Judgement("unknown", "unfinished")


class DefinitionResults(NamedTuple):
    """A success definition, evaluated on one agent's episodes."""

    expression: str
    matches: Mapping[str, bool]
    """By episode id, whether it selects any step. An episode that it cannot be evaluated on is absent."""


@dataclass(frozen=True)
class OutcomeJudge:
    """The rules that apply to one agent's episodes. `infer_judge` builds it."""

    end_flags: EndFlagModel = field(default_factory=EndFlagModel)
    has_success_flag: bool = False
    """Whether the environment reports success in `info`. An episode without the flag then did not succeed."""
    task: Task | None = None
    inferred_rules: Mapping[str, EndingRule] = field(default_factory=dict)
    """The reward heuristic's rules, by the `repr` of an episode's environment arguments."""
    definition: DefinitionResults | None = None

    def judge_episode(self, spec: AgentSpec, info: EpisodeInfo) -> Judgement:
        """Return the outcome from the first source that the episode's environment has."""
        if spec.is_off_policy:
            return _UNKNOWN
        if info.capped and info.seed is None:
            return _UNFINISHED
        end_kind = self.end_flags.classify_end(info)
        source: OutcomeSource
        if self.definition or self.has_success_flag:
            if self.definition:
                source, is_success = "definition", self.definition.matches.get(info.id)
            else:
                source, is_success = "info", bool(info.ending and info.ending.reported_success)
            if is_success is None:
                return _UNKNOWN
            is_timeout = (info.truncated and not info.terminated) or (
                spec.is_imported and end_kind == "time-limit"
            )
            return _JUDGEMENTS[source]["success" if is_success else "timeout" if is_timeout else "failure"]
        if end_kind == "fragment":
            return _UNFINISHED
        outcome = _apply_rule(self.get_rule(spec, info), info, end_kind)
        return _UNKNOWN if outcome == "unknown" else _JUDGEMENTS["task" if self.task else "reward"][outcome]

    def get_rule(self, spec: AgentSpec, info: EpisodeInfo) -> EndingRule:
        """Return the rule of the task, or the inferred one, for the episode's environment arguments."""
        env_args = get_env_args(spec, info)
        if self.task:
            return self.task.get_rule(env_args) if env_args else self.task.rule
        return self.inferred_rules.get(repr(env_args), NO_RULE)


def make_simulator_key(spec: AgentSpec) -> Hashable:
    """Return a key that is equal for agents whose episodes are evidence about the same simulator.

    An import may have other rewards and flags than its environment, so each imported run has its own key.
    So does each run that stepped a known task in the user's code, where an unlisted wrapper may add a flag.
    """
    has_unknown_pipeline = spec.is_imported or (not spec.has_registered_env and spec.env.id in TASKS)
    return (
        spec.env.id,
        *(part.unstacked_shape for part in spec.observation),
        *(wrapper.path for wrapper in spec.env.wrappers),
        spec.wrapper_classes,
        (spec.is_imported, spec.run) if has_unknown_pipeline else None,
    )


def infer_judge(agents: Sequence[tuple[AgentSpec, Sequence[EpisodeInfo]]]) -> OutcomeJudge:
    """Build the judge of `agents`, the (spec, episodes) pairs with one `make_simulator_key`."""
    spec = agents[0][0]
    episodes = [info for _, agent_episodes in agents for info in agent_episodes]
    # Each agent's own spec holds its environment arguments.
    tasks = {find_task(*agent) for agent in agents}
    task = None if None in tasks else tasks.pop()
    end_flags = EndFlagModel()
    if spec.is_imported or task is None:
        end_flags = infer_end_flag_model(
            episodes,
            is_imported=spec.is_imported,
            registered_limit=task.step_limit if task else None,
            agent_count=len(agents),
        )
    if any(info.ending and info.ending.reported_success is not None for info in episodes):
        return OutcomeJudge(end_flags, has_success_flag=True)
    if task:
        return OutcomeJudge(end_flags, task=task)
    return OutcomeJudge(end_flags, inferred_rules=_infer_rules(agents, end_flags))


def _infer_rules(
    agents: Sequence[tuple[AgentSpec, Sequence[EpisodeInfo]]], end_flags: EndFlagModel
) -> dict[str, EndingRule]:
    """Infer a rule for each set of environment arguments, since those may change the rewards."""
    # Equivalent arguments may have several reprs. `format_env_args` is too slow to call for each episode.
    parts_by_repr: dict[str, tuple[str, ...]] = {}
    episodes_by_parts: dict[tuple[str, ...], list[EpisodeInfo]] = defaultdict(list)
    for spec, episodes in agents:
        for info in episodes:
            if (text := repr(env_args := get_env_args(spec, info))) not in parts_by_repr:
                parts_by_repr[text] = format_env_args(env_args)
            episodes_by_parts[parts_by_repr[text]].append(info)
    rules = {parts: infer_ending_rule(episodes, end_flags) for parts, episodes in episodes_by_parts.items()}
    return {text: rules[parts] for text, parts in parts_by_repr.items()}


def _apply_rule(rule: EndingRule, info: EpisodeInfo, end_kind: EndKind) -> Outcome:
    if end_kind == "step-cap":
        # Surviving until the recorder's cap does not imply surviving until the time limit.
        return "timeout" if rule.truncation == "timeout" else "unknown"
    if end_kind == "unflagged":
        return "unknown"
    final_reward = info.ending.final_reward if info.ending else None
    if end_kind == "termination":
        return rule.judge_termination(final_reward)
    # A bonus or a penalty shows that a `done` flag at the time limit was a termination.
    is_ordinary = final_reward is None or rule.penalty_threshold <= final_reward <= rule.bonus_threshold
    if info.terminated and not is_ordinary:
        return rule.judge_termination(final_reward)
    if end_kind == "time-limit":
        return rule.truncation
    # A termination without the bonus is no success, whether or not a time limit caused it.
    return "failure" if rule.termination == "failure" and rule.truncation == "timeout" else "unknown"
