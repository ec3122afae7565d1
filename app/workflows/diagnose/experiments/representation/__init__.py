"""The experiment that detects representation collapse."""
