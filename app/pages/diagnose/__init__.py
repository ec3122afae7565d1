"""The Diagnose page, which runs experiments on an agent and displays their results."""

from rlvisitor.app.pages.diagnose.page import build_layout, register_callbacks

__all__ = ["build_layout", "register_callbacks"]
