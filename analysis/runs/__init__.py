"""Methods on training runs and their groups."""
