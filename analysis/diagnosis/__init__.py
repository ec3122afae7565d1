"""Diagnostic checks on recorded episodes, and statistics that compare agents."""
