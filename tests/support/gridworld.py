"""The gridworld feedback experiment, shared by the tests and the benchmarks."""

import numpy as np

from rlvisitor.analysis.envs.builtin_ids import GRIDWORLD_ENV_ID
from rlvisitor.analysis.envs.gridworld import GOAL_CELL, is_optimal_move
from rlvisitor.app.workflows.feedback.session import FeedbackSession
from rlvisitor.app.workflows.feedback.session_setup import (
    SHORTEST_PATH,
    FeedbackSessionOptions,
    create_session,
)

CONDITIONS = {"delay modelled": {}, "delay ignored": {"ignore_delay": True}, "inverted": {"invert": True}}


def compute_optimal_action_fraction(store, method, seed, **options):
    """Train for 2,000 steps, and return the fraction of cells whose greedy action is optimal."""
    options = FeedbackSessionOptions(
        env=GRIDWORLD_ENV_ID, method=method, trainer=SHORTEST_PATH, seed=seed, **options
    )
    session = FeedbackSession(store, create_session(store, options, render_frames=False), render_frames=False)
    while session.online_learner.step_count < 2000:
        session.advance()
    greedy_actions = session.online_learner.learner.get_head_weights().argmax(axis=0)
    return np.mean([is_optimal_move(cell, greedy_actions[cell]) for cell in range(GOAL_CELL)])
