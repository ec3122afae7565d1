"""Synthetic agents whose episodes have given conditions and outcomes, and their findings."""

import numpy as np

from rlvisitor.analysis.core.catalog import AgentEntry, AgentNotes
from rlvisitor.analysis.core.episode import NO_STEP_CAP, EndingSummary, EpisodeInfo
from rlvisitor.analysis.core.steps import EpisodeSteps, StepTable
from rlvisitor.analysis.diagnosis.checks import drop_repeated_findings, run_checks
from tests.support.step_tables import make_agent_spec


def make_episode(outcome="success", length=50, reward=1.0, columns=None, **fields):
    """Return the `EpisodeInfo` fields and the columns of an episode with `reward` on every step.

    `outcome` is reported in the environment's info. "capped" is a timeout at a step cap of `length`.
    """
    is_capped, is_truncated = outcome == "capped", outcome in ("timeout", "capped")
    defaults = {
        "greedy": True,
        "length": length,
        "total_reward": length * reward,
        "rewarded_steps": length * (reward > 0),
        "terminated": not is_truncated,
        "truncated": is_truncated,
        "capped": is_capped,
        "step_cap": length if is_capped else NO_STEP_CAP,
        "ending": EndingSummary(reward, reward, reward, outcome == "success"),
    }
    default_columns = {"reward": np.full(length, float(reward)), "action": np.arange(length) // 3 % 2}
    return defaults | fields, default_columns | (columns or {})


def make_agent(name, episodes, **spec_fields):
    """Return an agent and its `EpisodeSteps`, from results of `make_episode` on seeds 0, 1 and so on."""
    infos = tuple(
        EpisodeInfo(id=f"{name}_s{seed}", agent=name, seed=seed, **fields)
        for seed, (fields, _) in enumerate(episodes)
    )
    agent = AgentEntry(name, make_agent_spec(name, **spec_fields), 0.0, AgentNotes(), infos)
    return agent, [
        EpisodeSteps(info, agent, columns) for info, (_, columns) in zip(infos, episodes, strict=True)
    ]


def compute_findings(*agents, drops_repeats=True):
    """Run the checks on results of `make_agent`. Every step of every episode has the same state."""
    table = StepTable([episode for _, episodes in agents for episode in episodes])
    findings = run_checks(table, lambda _, steps: np.zeros((len(steps), 1)), read_actions=None)
    return drop_repeated_findings(findings, table.agents) if drops_repeats else findings
