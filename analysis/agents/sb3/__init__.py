"""Loading of Stable-Baselines3 checkpoints and RL Zoo runs without executing their pickles."""
