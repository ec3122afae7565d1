"""Behaviour tests: the check file and its evaluation."""
