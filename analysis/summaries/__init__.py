"""Policy summaries: highlight clips, decision rules and demonstrations of an objective."""
