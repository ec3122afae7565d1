"""The detection of reward hacking."""
