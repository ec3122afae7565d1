"""The experiment that detects reward hacking."""
