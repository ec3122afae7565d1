"""The Outcomes page, after MDPvis: reward weights, policy parameters and the distribution of rollouts."""

from rlvisitor.app.pages.outcomes.page import build_layout, register_callbacks

__all__ = ["build_layout", "register_callbacks"]
