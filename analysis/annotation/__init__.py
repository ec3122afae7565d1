"""Clustering, label masks and effect sizes for annotating groups of steps."""
