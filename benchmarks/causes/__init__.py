"""The benchmark of known causes. Workers import it for its environments, so it imports nothing."""
