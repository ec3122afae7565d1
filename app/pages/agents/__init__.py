"""The Agents page."""

from rlvisitor.app.pages.agents.page import build_layout, register_callbacks

__all__ = ["build_layout", "register_callbacks"]
