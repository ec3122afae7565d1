"""Perturbations of observations, actions and physics, for stress tests."""
