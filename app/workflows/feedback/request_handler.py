"""The handler of the Teach page's requests. It runs in a worker process that caches open sessions."""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import Field

from rlvisitor.analysis.core.arrays import DEFAULT_OBSERVATION_KEY, add_batch_axis
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_count, format_number
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.envs.builtin_ids import GRIDWORLD_ENV_ID
from rlvisitor.cache.repositories.feedback_sessions import FeedbackEvent
from rlvisitor.cache.store import Store
from rlvisitor.components.common.images import encode_data_uri, encode_png

if TYPE_CHECKING:
    from rlvisitor.analysis.envs.renderer import FrameRenderer
    from rlvisitor.app.workflows.feedback.session import FeedbackSession

SESSION_CACHE_SIZE = 32


class KeyPress(FrozenModel):
    """Feedback or an undo, as the browser sends it."""

    key: str = Field(pattern=r"^[a-z][a-z0-9-]{0,63}$")
    """The idempotency key."""
    value: Literal[-1, 0, 1]
    """The feedback, or 0 to undo the latest feedback."""
    shown: tuple[tuple[int, float, float], ...] = Field((), max_length=1000)
    """The `DisplayInterval` of each recently displayed step, in seconds before the key press."""


class SessionRequest(FrozenModel):
    """The body of a request from the Teach page."""

    presses: tuple[KeyPress, ...] = Field((), max_length=50)
    step_count: int | None = None
    """The page's step count. If the session's differs, another client has advanced it."""
    frames: int = Field(0, ge=0, le=30)
    """The number of new frames to return."""
    stride: int = Field(1, ge=1, le=100)
    """The number of steps per frame."""
    displayed_step: int | None = None
    """The index of a step whose action preferences are to be recomputed."""


# In least-recently-used order. An entry is removed while in use, so `functools.lru_cache` does not fit.
_session_cache: dict[tuple[Store, str], tuple[FeedbackSession, FrameRenderer]] = {}


def handle_request(
    store: Store, session_id: str, request: SessionRequest, author: str = ""
) -> dict[str, Any]:
    """Apply the request's key presses, advance the session, and return the JSON response for the page.

    If the response has no new "frames", it holds the current frame under "current_frame".
    """
    from rlvisitor.analysis.feedback.online_learner import DisplayInterval

    # A session that raises is not cached again, since its state may be ahead of its journal.
    cache_key = store, session_id
    session, renderer = (
        _session_cache.pop(cache_key) if cache_key in _session_cache else _open_session(store, session_id)
    )
    with session.transaction():
        for press in request.presses:
            if press.value:
                session.add_feedback(press.key, press.value, map(DisplayInterval._make, press.shown), author)
            else:
                session.undo(press.key)
        is_stale = request.step_count not in (None, session.online_learner.step_count)
        frame_count = 0 if is_stale else request.frames
        frames = [_advance_frame(session, renderer, request.stride) for _ in range(frame_count)]
        current_frame = None if frames else _build_frame(session, renderer)
    _session_cache[cache_key] = session, renderer
    if len(_session_cache) > SESSION_CACHE_SIZE:
        del _session_cache[next(iter(_session_cache))]
    return {
        "step_count": session.online_learner.step_count,
        "is_stale": is_stale,
        "frames": frames,
        "current_frame": current_frame,
        "preferences": None
        if request.displayed_step is None
        else _build_preferences(session, request.displayed_step),
        "feedback_summary": _summarise_feedback(session),
        "last_feedback": _serialise_feedback(session, session.last_human_feedback),
    }


def _open_session(store: Store, session_id: str) -> tuple[FeedbackSession, FrameRenderer]:
    from rlvisitor.analysis.envs.renderer import FrameRenderer
    from rlvisitor.app.workflows.feedback.session import FeedbackSession

    session = FeedbackSession(store, session_id, render_frames=True)
    return session, FrameRenderer(session.simulator.env, enabled=True)


def _summarise_feedback(session: FeedbackSession) -> str:
    summary = f"{session.feedback_counts[1]:,} good, {session.feedback_counts[-1]:,} bad"
    if session.gap_count:
        summary += f", {format_count(session.gap_count, 'corrupt line')} skipped"
    return summary


def _advance_frame(session: FeedbackSession, renderer: FrameRenderer, stride: int) -> dict[str, Any]:
    """Advance by `stride` steps and return the frame. An episode's last step is never skipped."""
    for _ in range(stride):
        simulated_feedback = session.advance()
        if session.is_episode_over:
            break
    return _build_frame(session, renderer) | {
        "simulated_feedback": _serialise_feedback(session, simulated_feedback)
    }


def _build_frame(session: FeedbackSession, renderer: FrameRenderer) -> dict[str, Any]:
    from rlvisitor.analysis.envs.gridworld import GOAL_CELL, draw_policy_arrows

    env_id, online_learner = session.spec.agent.env.id, session.online_learner
    if (image := renderer.render_frame()) is None:
        raise VisitorError(f"{env_id} cannot be rendered. {renderer.no_frames_reason}")
    if env_id == GRIDWORLD_ENV_ID:
        states, _ = online_learner.extract_features({DEFAULT_OBSERVATION_KEY: np.arange(GOAL_CELL)})
        preferences = np.array([*map(online_learner.learner.compute_preferences, states)])
        agent_cell = int(session.time_step.observation[DEFAULT_OBSERVATION_KEY])
        image = draw_policy_arrows(image, preferences, agent_cell)
    step_index = online_learner.step_count - 1 if session.t else None
    episode_return = format_number(session.episode_return)
    return {
        "image_url": encode_data_uri(encode_png(image), "png"),
        "step": step_index,
        "episode": session.episode,
        "is_episode_over": session.is_episode_over,
        "caption": f"Episode {session.episode + 1}, step {session.t:,} · return {episode_return}",
        "preferences": _build_preferences(session, step_index),
    }


def _build_preferences(session: FeedbackSession, step_index: int | None) -> dict[str, Any]:
    """Return the bars of action preferences at `step_index` if it is buffered, else in the current state.

    Each bar is (start, end, label), with its ends as fractions of the chart's width.
    """
    online_learner = session.online_learner
    step = None if step_index is None else online_learner.get_step(step_index)
    if step:
        state = step.state
    else:
        [state], _ = online_learner.extract_features(add_batch_axis(session.time_step.observation))
    values = online_learner.learner.compute_preferences(state)
    if session.options.method == "coach":
        bars = [(0.0, value, f"{value:.0%}") for value in values.tolist()]
    else:
        ends = 0.5 + values / (2 * max(1, np.abs(values).max()))
        bars = [(0.5, end, f"{value:+.2f}") for end, value in zip(ends.tolist(), values, strict=True)]
    return {"bars": bars, "action": step.action if step else None}


def _serialise_feedback(session: FeedbackSession, feedback: FeedbackEvent | None) -> dict[str, Any] | None:
    if feedback is None:
        return None
    action_names = session.spec.agent.action.names
    steps = [
        (entry.step, action_names[entry.action], entry.credit, f"{entry.credit:.0%}")
        for entry in feedback.credits
    ]
    return {"key": feedback.id, "value": feedback.value, "steps": steps}
