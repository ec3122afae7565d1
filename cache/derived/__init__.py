"""Cached data that can be recomputed, in the workspace's `derived/` directory."""
