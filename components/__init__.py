"""Functions that build figures and layouts from data, without callbacks or file access."""
