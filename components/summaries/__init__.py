"""Highlight and demonstration views."""
