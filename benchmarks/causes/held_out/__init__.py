"""Cases and controls that were written after the experiments, without reading their code.

Workers import this package for its environments, so it imports nothing.
"""
