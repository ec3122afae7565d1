"""Episode outcomes: whether each episode was a success, a failure or a timeout, and the source of that."""
