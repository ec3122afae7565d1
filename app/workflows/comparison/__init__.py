"""Comparisons of agents by their returns, their policies, and rollouts from recorded steps."""
