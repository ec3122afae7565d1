"""The Runs page, which displays training curves, ranks run groups and evaluates checks."""

from rlvisitor.app.pages.runs.page import build_layout, register_callbacks

__all__ = ["build_layout", "register_callbacks"]
