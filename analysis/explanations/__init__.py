"""Explanations of single decisions: attribution methods and counterfactual states."""
