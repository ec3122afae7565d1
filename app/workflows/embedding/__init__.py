"""Fit, update and look up 2-D embeddings of states."""
