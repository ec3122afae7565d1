"""Summaries of a recorded policy: highlights, rules and demonstrations."""
