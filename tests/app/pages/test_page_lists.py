"""The ordering and caching of the lists that pages display."""

from dataclasses import replace

from rlvisitor.analysis.core.catalog import Environment, sort_agents_by_return
from rlvisitor.app.workflows.embedding.fit import select_encoder
from rlvisitor.app.workflows.feedback.summary_cache import SessionSummaryCache
from rlvisitor.cache.repositories.feedback_sessions import (
    EpisodeEndEvent,
    FeedbackSessionRepository,
    FeedbackSessionSpec,
    Journal,
)
from tests.support.step_tables import make_agent_spec, make_step_table


def test_agent_without_rewards_sorts_after_negative_returns():
    poor, fair, unscored_agent = make_step_table(poor=[[-5]], fair=[[-1]], unscored=[[0]]).agents
    unscored_agent = replace(
        unscored_agent, episodes=(unscored_agent.episodes[0].model_copy(update={"total_reward": None}),)
    )
    assert [agent.id for agent in sort_agents_by_return([poor, fair, unscored_agent])] == [
        "fair",
        "poor",
        "unscored",
    ]
    sb3_agents = [replace(agent, spec=make_agent_spec(kind="sb3")) for agent in (poor, fair, unscored_agent)]
    assert select_encoder(Environment("key", "World-v0", (*sb3_agents,)), None) == "fair"


def test_session_summary_is_cached_until_an_episode_ends(workspace):
    session = FeedbackSessionSpec(title="Session", options={}, agent=make_agent_spec())
    FeedbackSessionRepository(workspace.store).add(session, {}, [EpisodeEndEvent(steps=3, episode_return=-3)])
    summary_cache = SessionSummaryCache(workspace.store)
    cached_summary = summary_cache.get_summaries([session])[session.id]
    assert summary_cache.get_summaries([session])[session.id] is cached_summary
    (journal := Journal(workspace.store, session.id)).read_new_events()
    journal.append([EpisodeEndEvent(steps=5, episode_return=-2)])
    assert summary_cache.get_summaries([session])[session.id].returns == [-3, -2]
