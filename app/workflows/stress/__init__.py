"""Stress tests: an agent under perturbations of increasing strength."""
