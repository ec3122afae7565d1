"""Validation, policy and simulator loading, and video output, which the other workflows share."""
