"""The experiment that finds the perturbations to which an agent is brittle."""
