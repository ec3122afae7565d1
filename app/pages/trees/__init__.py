"""The Trees page, which trains, distils and displays decision-tree policies."""

from rlvisitor.app.pages.trees.page import build_layout, register_callbacks

__all__ = ["build_layout", "register_callbacks"]
