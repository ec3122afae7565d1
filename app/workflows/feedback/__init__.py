"""Train policies from human or simulated feedback."""
