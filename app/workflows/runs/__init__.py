"""Training runs, their groups and their curves."""
