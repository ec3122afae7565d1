"""Attributions and counterfactual states for recorded steps."""
