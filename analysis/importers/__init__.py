"""Readers that convert trajectory files to episode batches, without executing code from the file."""
