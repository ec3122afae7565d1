"""Cached findings, and cached policy outputs on recorded states."""
