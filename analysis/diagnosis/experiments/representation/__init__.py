"""The statistics of layers, and the criteria of representation collapse."""
