"""Agents that wrap a torch module, which is stored as a graph of operations without its code."""
