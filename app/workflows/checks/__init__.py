"""Behaviour tests on a workspace."""
