"""Readers of training logs: event files, progress.csv, monitor files and evaluations.npz."""
