"""The Teach page, for feedback on a running policy, and the page that corrects recorded steps."""

from rlvisitor.app.pages.feedback.page import build_layout, register_callbacks

__all__ = ["build_layout", "register_callbacks"]
