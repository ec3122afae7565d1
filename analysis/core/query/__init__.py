"""Queries: expressions in Python syntax over the step table. They are parsed, never executed as Python."""
