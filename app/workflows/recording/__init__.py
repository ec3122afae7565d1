"""Recording of checkpoints and live policies, and import of trajectory files."""
