"""Conversion of networks for imported observations, without a simulator."""
